"""What the optimizers and the tape do with gradients."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.cross_device.ordering import keeps_program_order
from collective_strategy.gradients.codec import Recipe, on_values
from collective_strategy.horovod import _world
from collective_strategy.horovod._ops import Adasum, Average, reduction_of
from collective_strategy.horovod._sharing import tf_variable

_ONE_PACK = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=1 << 62)


def key_of(source: Any) -> Any:
    """Names will not do: Keras 3 repeats them."""
    return tf_variable(source).ref()


def weights_of(local_layers: Any) -> list[Any]:
    layers = tf.nest.flatten([] if local_layers is None else local_layers)
    if not all(hasattr(layer, "trainable_weights") for layer in layers):
        raise ValueError(f"`local_layers` must be Keras layers, not {local_layers!r}.")
    return [weight for layer in layers for weight in layer.trainable_weights]


class Reducer:
    def __init__(
        self,
        compression: Any,
        sparse_as_dense: bool,
        op: int,
        gradient_predivide_factor: float,
        num_groups: int,
        groups: Any,
        process_set: _world.ProcessSet,
        scale_local_gradients: bool,
    ) -> None:
        reduction_of(op)
        if gradient_predivide_factor != 1 and op != Average:
            raise ValueError("`gradient_predivide_factor` needs op=hvd.Average.")
        if not gradient_predivide_factor > 0:
            raise ValueError(
                f"`gradient_predivide_factor` is {gradient_predivide_factor}, not positive."
            )
        if num_groups:
            warnings.warn(
                "`num_groups` is deprecated; use `groups`.", DeprecationWarning, stacklevel=3
            )
            groups = num_groups if groups is None else groups
        if not (
            groups is None or isinstance(groups, list) or (isinstance(groups, int) and groups > 0)
        ):
            raise ValueError(
                f"`groups` must be a positive number or lists of variables, not {groups!r}."
            )
        self.op = op
        self.process_set = process_set
        self.sparse_as_dense = sparse_as_dense
        self.local_layers: Any = None  # Their weights may not exist yet.
        self._local: set[Any] = set()
        self._groups = groups
        self._scale_local = scale_local_gradients
        form, factor = "dense" if sparse_as_dense else "gather", gradient_predivide_factor
        self._recipe = Recipe(compression, op == Adasum, form, 1 / factor, factor)

    def register_local(self, source: Any) -> None:
        self._local.add(key_of(source))

    def local_keys(self) -> set[Any]:
        return self._local | set(map(key_of, weights_of(self.local_layers)))

    @property
    def communicates(self) -> bool:
        """A rank outside the process set keeps its own gradients, as does one that is alone."""
        several = len(self.process_set.ranks) > 1 or _world.member is not None
        return self.process_set.included() and several

    def __call__(self, grads: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        results = list(grads)
        if not self.communicates:
            dense = tf.convert_to_tensor if self.sparse_as_dense else lambda grad: grad
            return [None if grad is None else dense(grad) for grad in results]
        launcher, local = _world.launcher_for(self.process_set), self.local_keys()
        present = [i for i, grad in enumerate(results) if grad is not None]
        shared = [i for i in present if not local or key_of(sources[i]) not in local]
        for group, options in self._plan(shared, sources):
            own = [results[i] for i in group]
            reduction = reduction_of(self.op, [] if self.sparse_as_dense else own)
            for index, grad in zip(
                group, self._recipe.reduce(launcher, own, reduction, options), strict=True
            ):
                results[index] = grad
        for index in set(present).difference(shared) if self._scale_local else ():
            results[index] = on_values(launcher.divide, results[index])
        return results

    def _plan(self, indices: list[int], sources: Sequence[Any]) -> list[tuple[list[int], Any]]:
        """Each of the user's groups is one message. The rest are packed by size."""
        if self._groups is None:
            return [(indices, None)]
        if isinstance(self._groups, int):
            size, extra = divmod(len(indices), self._groups)
            ends = [part * size + min(part, extra) for part in range(self._groups + 1)]
            groups = [indices[begin:end] for begin, end in itertools.pairwise(ends)]
        else:
            places = {key_of(sources[i]): i for i in indices}
            groups = [
                sorted(places.pop(key) for key in map(key_of, group) if key in places)
                for group in self._groups
            ]
        rest = sorted(set(indices).difference(*groups))
        plan = [(group, _ONE_PACK) for group in groups] + [(rest, None)]
        # Backpropagation yields the last gradients first.
        return sorted((each for each in plan if each[0]), key=lambda each: -each[0][0])


class Stepper:
    """An optimizer's step: gradients are added up over some passes, reduced and applied. With
    Adasum, each rank applies its own, and the changes of the weights are combined instead."""

    def __init__(self, reducer: Reducer, passes: int, average: bool) -> None:
        if not (isinstance(passes, int) and passes > 0):
            raise ValueError(f"`backward_passes_per_step` is {passes!r}, not a positive number.")
        if reducer.op == Adasum and average:
            raise ValueError("Adasum does not take `average_aggregated_gradients=True`.")
        self.reducer = reducer
        self._passes = passes
        self._average = average
        self._counter: Any = None  # The passes since the last reduction.
        self._slots: dict[Any, tf.Variable] = {}  # Sums of gradients, or with Adasum old weights.

    def reduce(self, grads: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        if self.reducer.op == Adasum:
            return list(grads)
        if self._passes == 1:
            return self.reducer(grads, variables)
        if not self.reducer.sparse_as_dense and any(isinstance(g, tf.IndexedSlices) for g in grads):
            raise ValueError(
                "`backward_passes_per_step` needs `sparse_as_dense=True` for IndexedSlices."
            )
        used = [each for grad, each in zip(grads, variables, strict=True) if grad is not None]
        slots = self._slots_for(used)
        present = [tf.convert_to_tensor(grad) for grad in grads if grad is not None]
        sums = [slot + grad for slot, grad in zip(slots, present, strict=True)]

        def finish() -> list[tf.Tensor]:
            totals = self.reducer(sums, used)
            with tf.control_dependencies(totals):  # A v1 graph might clear them before it reads.
                cleared = [slot.assign(tf.zeros(slot.shape, slot.dtype)) for slot in slots]
            with tf.control_dependencies(cleared):
                return [
                    each / self._passes if self._average else tf.identity(each) for each in totals
                ]

        def keep() -> list[tf.Tensor]:
            return [
                tf.identity(slot.assign(total)) for slot, total in zip(slots, sums, strict=True)
            ]

        results = iter(tf.cond(self._count_pass(), finish, keep))
        return [None if grad is None else next(results) for grad in grads]

    def apply(
        self,
        grads: Sequence[Any],
        variables: Sequence[Any],
        update: Callable[[], Any],
        skip: Callable[[], Any],
    ) -> Any:
        """`grads` come from `reduce`. `skip` takes the place of `update` between reductions."""
        if self.reducer.op == Adasum:
            used = [each for grad, each in zip(grads, variables, strict=True) if grad is not None]
            return self._combine_changes(used, update)
        if self._passes == 1:
            return update()
        # In a v1 graph, nothing else puts this after the count.
        with tf.control_dependencies([grad for grad in grads if grad is not None]):
            return tf.cond(
                tf.equal(self._counter.read_value(), 0), _as_branch(update), _as_branch(skip)
            )

    def reset(self) -> list[Any]:
        """Forgets the passes since the last reduction."""
        variables = [self._counter, *self._slots.values()] if self._slots else []
        return [each.assign(tf.zeros(each.shape, each.dtype)) for each in variables]

    def _combine_changes(self, variables: list[Any], update: Callable[[], Any]) -> Any:
        local = self.reducer.local_keys()
        weights = [tf_variable(each) for each in variables if key_of(each) not in local]
        starts = self._slots_for(weights)

        def remember() -> Any:
            return [
                start.assign(each.read_value()) for start, each in zip(starts, weights, strict=True)
            ]

        def combine() -> Any:
            changes = [
                each.read_value() - start for start, each in zip(starts, weights, strict=True)
            ]
            combined = zip(weights, starts, self.reducer(changes, weights), strict=True)
            return [each.assign(start + change) for each, start, change in combined]

        nothing = _as_branch(list)
        remembered = tf.cond(tf.equal(self._counter, 0), _as_branch(remember), nothing)
        with tf.control_dependencies([remembered]):
            updated = _as_branch(update)()
        with tf.control_dependencies([updated]):
            return tf.cond(self._count_pass(), _as_branch(combine), nothing)

    def _count_pass(self) -> tf.Tensor:
        """Whether this one completes a step."""
        return tf.equal(self._counter.assign((self._counter + 1) % self._passes), 0)

    def _slots_for(self, variables: Sequence[Any]) -> list[tf.Variable]:
        with tf.init_scope():
            if self._counter is None:
                self._counter = _local_variable([], tf.int32)
            for each in map(tf_variable, variables):
                if each.ref() not in self._slots:
                    self._slots[each.ref()] = _local_variable(each.shape, each.dtype.base_dtype)
        return [self._slots[key_of(each)] for each in variables]


def _local_variable(shape: Any, dtype: tf.DType) -> tf.Variable:
    """It is neither broadcast nor saved."""
    return tf.compat.v1.Variable(
        lambda: tf.zeros(shape, dtype),
        trainable=False,
        collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
        name="aggregation",
        use_resource=True,
    )


def _as_branch(act: Callable[[], Any]) -> Callable[[], tf.Tensor]:
    """Branches must return alike, and a v1 graph runs only what their results depend on."""

    def branch() -> tf.Tensor:
        done = [tf_variable(each) for each in tf.nest.flatten(act()) if each is not None]
        with tf.control_dependencies([] if keeps_program_order() else done):
            return tf.identity(tf.constant(True))

    return branch
