"""Reduces and accumulates gradients for the distributed optimizers and tapes."""

import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import tensorflow as tf

from collective_strategy.cross_device.ordering import keeps_program_order
from collective_strategy.cross_device.values import on_values
from collective_strategy.gradients.accumulate import Accumulator
from collective_strategy.gradients.codec import GradientCodec
from collective_strategy.gradients.reduce import Gradient, reduce_gradients
from collective_strategy.horovod import _world
from collective_strategy.horovod._ops import Adasum, Average, launcher_for, reduction_of
from collective_strategy.horovod._sharing import tf_variable
from collective_strategy.horovod._types import (
    CompressorLike,
    Layer,
    Layers,
    Packs,
    Source,
    Variable,
)

_Result = TypeVar("_Result")


def key_of(source: Source) -> Hashable:
    """Returns a key that identifies a variable or a tensor. Names cannot: Keras 3 repeats them."""
    return tf_variable(source).ref()


def weights_of(local_layers: Layers | None) -> list[Variable]:
    """Returns the layers' trainable weights, or raises a ValueError if they are not layers."""
    layers = tf.nest.flatten([] if local_layers is None else local_layers)
    if not all(
        inspect.getattr_static(layer, "trainable_weights", None) is not None for layer in layers
    ):
        raise ValueError(f"`local_layers` must be Keras layers, not {local_layers!r}.")
    return [
        weight for layer in layers if shows_weights(layer) for weight in layer.trainable_weights
    ]


def shows_weights(layer: Layer) -> bool:
    """Returns False for a model of tf_keras that refuses to list its weights before it is built."""
    try:
        return layer.weights is not None
    except ValueError:
        return False


class Reducer:
    """Combines gradients over a process set, except those of variables that are local to a rank.

    `DistributedOptimizer` describes the arguments, which are checked here.
    """

    def __init__(
        self,
        compression: CompressorLike,
        sparse_as_dense: bool,
        op: int,
        gradient_predivide_factor: float,
        num_groups: int,
        groups: Packs | None,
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
        self.local_layers: Layers | None = None  # Not their weights, which may not exist yet.
        self._local: set[Hashable] = set()
        self._groups = groups
        self._scale_local = scale_local_gradients
        form, factor = "dense" if sparse_as_dense else "gather", gradient_predivide_factor
        self._codec = GradientCodec(compression, op == Adasum, form, 1 / factor, factor)

    def register_local(self, source: Source) -> None:
        self._local.add(key_of(source))

    def local_keys(self) -> set[Hashable]:
        """Returns `key_of` each source whose gradient stays on this rank."""
        return self._local | set(map(key_of, weights_of(self.local_layers)))

    @property
    def communicates(self) -> bool:
        """Whether gradients are sent. A rank outside the process set keeps its own.

        So does a rank that is alone, unless the job is elastic and may gain others.
        """
        several = len(self.process_set.ranks) > 1 or _world.member is not None
        return self.process_set.included() and several

    def __call__(self, grads: Sequence[Gradient], sources: Sequence[Source]) -> list[Gradient]:
        """Returns the reduced gradient for each source. None stays None."""
        results = list(grads)
        if not self.communicates:
            dense = tf.convert_to_tensor if self.sparse_as_dense else lambda grad: grad
            return [None if grad is None else dense(grad) for grad in results]
        launcher, local = launcher_for(self.process_set), self.local_keys()
        present = [i for i, grad in enumerate(results) if grad is not None]
        shared = [i for i in present if not local or key_of(sources[i]) not in local]
        kept = set(present).difference(shared)
        reduction = reduction_of(
            self.op, [] if self.sparse_as_dense else [results[i] for i in shared]
        )
        packs = self._packs(shared, sources)
        results = reduce_gradients(
            launcher, results, self._codec, reduction, kept=kept, packs=packs
        )
        for index in kept if self._scale_local else ():
            results[index] = on_values(launcher.divide_by_replicas, results[index])
        return results

    def _packs(self, indices: list[int], sources: Sequence[Source]) -> list[list[int]]:
        """Returns the places of the gradients in each of the user's `groups`."""
        if isinstance(self._groups, int):
            size, extra = divmod(len(indices), self._groups)
            ends = [part * size + min(part, extra) for part in range(self._groups + 1)]
            return [indices[begin:end] for begin, end in itertools.pairwise(ends)]
        places = {key_of(sources[i]): i for i in indices} if self._groups else {}
        return [
            [places.pop(key) for key in map(key_of, group) if key in places]
            for group in self._groups or ()
        ]


class Stepper:
    """Carries out an optimizer's step: adds gradients up over some passes, reduces and applies.

    With Adasum, each rank applies its own gradients, and the weights' changes are combined instead.

    Args:
        passes: How many backward passes make one step.
        average: Whether their sum is divided by `passes`.
    """

    def __init__(self, reducer: Reducer, passes: int, average: bool) -> None:
        if not (isinstance(passes, int) and passes > 0):
            raise ValueError(f"`backward_passes_per_step` is {passes!r}, not a positive number.")
        if reducer.op == Adasum and average:
            raise ValueError("Adasum does not take `average_aggregated_gradients=True`.")
        self.reducer = reducer
        self._passes = passes
        self._average = average
        self._accumulator = Accumulator(passes)  # With Adasum, its slots hold the old weights.

    def maker(self) -> Callable[[], "Stepper"]:
        """Returns a function that makes steppers like this one, without its sums so far."""
        return functools.partial(Stepper, self.reducer, self._passes, self._average)

    def reduce(self, grads: Sequence[Gradient], variables: Sequence[Variable]) -> list[Gradient]:
        """Returns the gradients to give to `apply`.

        They are the reduced ones after a step's last pass, and this rank's sums so far after the
        other passes. With Adasum they are returned unchanged.
        """
        if self.reducer.op == Adasum:
            return list(grads)
        if self._passes == 1:
            return self.reducer(grads, variables)
        if not self.reducer.sparse_as_dense and any(isinstance(g, tf.IndexedSlices) for g in grads):
            raise ValueError(
                "`backward_passes_per_step` needs `sparse_as_dense=True` for IndexedSlices."
            )
        used = [each for grad, each in zip(grads, variables, strict=True) if grad is not None]
        present = [tf.convert_to_tensor(grad) for grad in grads if grad is not None]

        def reduce_sums(sums: list[tf.Tensor]) -> list[tf.Tensor]:
            totals: list[tf.Tensor] = self.reducer(sums, used)  # No sum is None.
            return [x / self._passes if self._average else x for x in totals]

        results = iter(self._accumulator.add(present, list(map(tf_variable, used)), reduce_sums))
        return [None if grad is None else next(results) for grad in grads]

    def apply(
        self,
        grads: Sequence[Gradient],
        variables: Sequence[Variable],
        update: Callable[[], _Result],
        skip: Callable[[], object],
    ) -> _Result | tf.Tensor:
        """Calls `update` if this pass completes a step, else `skip`. With Adasum, always `update`.

        Args:
            grads: What `reduce` returned.

        Returns:
            The result of `update` if every pass is a plain step, else a tensor that depends on the
            work.
        """
        if self.reducer.op == Adasum:
            used = [each for grad, each in zip(grads, variables, strict=True) if grad is not None]
            return self._combine_changes(used, update)
        if self._passes == 1:
            return update()
        # In a v1 graph, nothing else makes this run after the pass has been counted.
        with tf.control_dependencies([grad for grad in grads if grad is not None]):
            return tf.cond(
                self._accumulator.is_between_steps(), _as_branch(update), _as_branch(skip)
            )

    def reset(self) -> list[tf.Variable]:
        """Forgets the passes since the last reduction. Returns the assignments, for a v1 graph."""
        return self._accumulator.reset()

    def _combine_changes(
        self, variables: Sequence[Variable], update: Callable[[], object]
    ) -> tf.Tensor:
        """Updates the weights locally, and at a step's end combines the ranks' changes."""
        local = self.reducer.local_keys()
        weights = [tf_variable(each) for each in variables if key_of(each) not in local]
        starts = self._accumulator.slots_for(weights)

        def remember() -> list[tf.Variable]:
            return [
                start.assign(each.read_value()) for start, each in zip(starts, weights, strict=True)
            ]

        def combine() -> list[tf.Variable]:
            changes = [
                each.read_value() - start for start, each in zip(starts, weights, strict=True)
            ]
            combined = zip(weights, starts, self.reducer(changes, weights), strict=True)
            return [each.assign(start + change) for each, start, change in combined]

        nothing = _as_branch(list)
        remembered = tf.cond(self._accumulator.is_between_steps(), _as_branch(remember), nothing)
        with tf.control_dependencies([remembered]):
            updated = _as_branch(update)()
        with tf.control_dependencies([updated]):
            return tf.cond(self._accumulator.count_pass(), _as_branch(combine), nothing)


def _as_branch(act: Callable[[], object]) -> Callable[[], tf.Tensor]:
    """Wraps `act` as a branch of tf.cond, which returns True once all that `act` returned has run.

    Both branches must return alike, and a v1 graph runs only what their results depend on.
    """

    def branch() -> tf.Tensor:
        done = [tf_variable(each) for each in tf.nest.flatten(act()) if each is not None]
        with tf.control_dependencies([] if keeps_program_order() else done):
            return tf.identity(tf.constant(True))

    return branch
