"""Makes optimizers of Keras 3, tf_keras and tf.compat.v1.train reduce their gradients."""

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from collective_strategy.compat.patches import Occasion
from collective_strategy.compat.patching import Original, install
from collective_strategy.gradients.compression import Compression
from collective_strategy.gradients.reduce import Gradient, are_finite_everywhere
from collective_strategy.horovod._gradients import Reducer, Stepper
from collective_strategy.horovod._ops import Average
from collective_strategy.horovod._types import (
    CompressorLike,
    KerasOptimizer,
    Optimizer,
    Packs,
    Variable,
)
from collective_strategy.horovod._world import ProcessSet, global_process_set, group_of

_Pair: TypeAlias = tuple[Gradient, tf.Variable]
_Loss: TypeAlias = tf.Tensor | Callable[[], tf.Tensor]
_Variables: TypeAlias = Sequence[tf.Variable] | Callable[[], Sequence[tf.Variable]]

# These are kept beside the optimizers, because Keras would track and save attributes.
_steppers: "weakref.WeakKeyDictionary[Optimizer, Stepper]" = weakref.WeakKeyDictionary()
_already_reduced: "weakref.WeakSet[KerasOptimizer]" = weakref.WeakSet()


def stepper_of(optimizer: Optimizer | None) -> Stepper | None:
    """Returns the stepper of a distributed optimizer, also inside a LossScaleOptimizer, or None."""
    if optimizer is None:
        return None
    return _steppers.get(optimizer) or stepper_of(getattr(optimizer, "inner_optimizer", None))


def DistributedOptimizer(
    optimizer: Optimizer,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Packs | None = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Optimizer:
    """Makes an optimizer like the one given, that averages gradients over the ranks.

    Args:
        optimizer: One of Keras 3, tf_keras or tf.compat.v1.train.
        name, use_locking: Used only for an optimizer of tf.compat.v1.train.
        device_dense, device_sparse: Ignored.
        compression, op, process_set: As for `allreduce`. A rank outside the process set keeps its
            own gradients.
        sparse_as_dense: Whether `tf.IndexedSlices` are made dense before they are reduced.
        backward_passes_per_step: How many passes' gradients are added up for one reduction and
            update. With Adasum, every pass updates, and the changes are combined this often.
        gradient_predivide_factor: Gradients are divided by it before they are averaged, and
            multiplied by it afterwards.
        average_aggregated_gradients: Whether the sum over the passes is divided by their number.
        num_groups: Deprecated. It stands for a number as `groups`.
        groups: How gradients are packed: a number of packs, or a list of variables for each pack.
            By default they are packed by size.
        scale_local_gradients: Whether the gradients that stay on their rank are divided by the
            number of ranks.

    Returns:
        A copy of a Keras optimizer, or a wrapper around one of tf.compat.v1.train. Its
        `register_local_var(var)` keeps a variable's gradient on this rank.

    Raises:
        ValueError: If `optimizer` is of another kind or is a Keras optimizer that is distributed
            already, or if an argument is out of range or does not suit `op`.
    """
    how = compression, sparse_as_dense, op, gradient_predivide_factor, num_groups, groups
    reducer = Reducer(*how, process_set, scale_local_gradients)
    stepper = Stepper(reducer, backward_passes_per_step, average_aggregated_gradients)
    if isinstance(optimizer, tf.compat.v1.train.Optimizer):
        wrapper = _V1Optimizer(optimizer, name, use_locking)
        _steppers[wrapper] = stepper
        return wrapper
    _family_of(optimizer)
    if stepper_of(optimizer):
        raise ValueError(f"{optimizer!r} is distributed already.")
    copy = type(optimizer).from_config(optimizer.get_config())
    for setting in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if isinstance(optimizer, keras.Optimizer) and hasattr(optimizer, setting):
            setattr(copy, setting, getattr(optimizer, setting))
    if isinstance(optimizer, keras.Optimizer) and optimizer.built:
        copy.build(optimizer._trainable_variables)
        copy.set_weights(optimizer.variables)
    return distribute_in_place(copy, stepper)


def distribute_in_place(optimizer: KerasOptimizer, stepper: Stepper) -> KerasOptimizer:
    """Makes a Keras optimizer step through `stepper`, by changing its class. Its state is kept."""
    if isinstance(optimizer, keras.Optimizer):
        install(Occasion.HOROVOD_OPTIMIZER)
    base: type = type(optimizer)
    object.__setattr__(optimizer, "__class__", _subclass(_family_of(optimizer), base, stepper))
    _steppers[optimizer] = stepper
    return optimizer


def _family_of(optimizer: Optimizer) -> type:
    """Returns the mixin for an optimizer's version of Keras, or raises a ValueError."""
    if isinstance(optimizer, keras.Optimizer):
        return _Keras3
    tf_keras = sys.modules.get("tf_keras")
    if tf_keras and isinstance(
        optimizer, tf_keras.optimizers.Optimizer | tf_keras.optimizers.legacy.Optimizer
    ):
        return _TFKeras
    raise ValueError(f"{optimizer!r} is no optimizer of Keras, tf_keras or tf.compat.v1.train.")


def _subclass(family: type, base: type, stepper: Stepper) -> type:
    """Mixes `family` into `base` under `base`'s name, so saved files open without this package.

    As in Horovod, the class's `from_config` makes optimizers that are distributed in the same way.
    """
    new_stepper = stepper.maker()

    def from_config(cls: type, *args: object, **kwargs: object) -> KerasOptimizer:
        optimizer = super(subclass, cls).from_config(*args, **kwargs)  # type: ignore[arg-type]
        _steppers[optimizer] = new_stepper()
        return optimizer

    members = {"__module__": base.__module__, "from_config": classmethod(from_config)}
    subclass = type(base.__name__, (base,) if issubclass(base, family) else (family, base), members)
    return subclass


class _Distributed:
    """Adds the method that all distributed optimizers have."""

    def register_local_var(self, var: Variable) -> None:
        """Keeps a variable's gradient on this rank."""
        _steppers[self].reducer.register_local(var)


class _CallableList(list[keras.Variable]):
    """Returns itself when called, as scripts written for Keras 2 call `optimizer.variables()`."""

    def __call__(self) -> list[keras.Variable]:
        return self


class _Keras3(_Distributed):
    """Makes a Keras 3 optimizer reduce gradients as it applies them."""

    @property
    def variables(self: keras.Optimizer) -> _CallableList:
        return _CallableList(super().variables)  # type: ignore[misc]

    def apply(
        self: keras.Optimizer,
        grads: Sequence[Gradient],
        trainable_variables: Sequence[Variable] | None = None,
    ) -> None:
        update = super().apply  # type: ignore[misc]
        stepper = _steppers.get(self)  # One made by calling the class is a plain optimizer.
        if stepper is None or not len(grads) or (trainable_variables is None and not self.built):
            return update(grads, trainable_variables)
        variables = list(
            self._trainable_variables if trainable_variables is None else trainable_variables
        )
        if not self.built:  # Now, because `update` may run inside a cond.
            with keras.name_scope(self.name, caller=self):
                self.build(variables)
            self.built = True
        reduced = stepper.reduce(grads, variables)
        counted = getattr(self, "inner_optimizer", self)._iterations
        stepper.apply(
            reduced, variables, lambda: update(reduced, variables), lambda: counted.assign_add(1)
        )


def _weighted(loss: _Loss, weights: tf.Tensor, tape: tf.GradientTape | None) -> _Loss:
    """Returns a loss whose gradient is that of `loss` with `weights` coming from upstream."""
    if callable(loss):
        return lambda: loss() * tf.stop_gradient(weights)
    if tape is None:
        return loss  # The optimizer says that a tensor needs its tape.
    with tape:
        return loss * tf.stop_gradient(weights)


class _TFKeras(_Distributed):
    """Makes a tf_keras optimizer reduce gradients when they are computed, or else when applied.

    As in Horovod, it has the methods of both the current optimizers and the `legacy` ones.
    """

    def _reduced(self, pairs: Iterable[_Pair]) -> list[_Pair]:
        """Reduces the gradients, and notes that `apply_gradients` must not do so again."""
        grads, variables = zip(*pairs, strict=True)
        if self in _steppers:
            grads = tuple(_steppers[self].reduce(grads, variables))
            _already_reduced.add(self)
        return list(zip(grads, variables, strict=True))

    def compute_gradients(
        self, loss: _Loss, var_list: _Variables, tape: tf.GradientTape | None = None
    ) -> list[_Pair]:
        base: KerasOptimizer = super()
        if not hasattr(base, "compute_gradients"):
            return self._compute_gradients(loss, var_list, tape=tape)
        return self._reduced(base.compute_gradients(loss, var_list, tape))

    def _compute_gradients(
        self,
        loss: _Loss,
        var_list: _Variables,
        grad_loss: tf.Tensor | None = None,
        tape: tf.GradientTape | None = None,
    ) -> list[_Pair]:
        base: KerasOptimizer = super()
        if hasattr(base, "_compute_gradients"):
            return self._reduced(base._compute_gradients(loss, var_list, grad_loss, tape))
        if grad_loss is not None:
            loss = _weighted(loss, grad_loss, tape)
        return self._reduced(base.compute_gradients(loss, var_list, tape))

    def get_gradients(self, loss: tf.Tensor, params: Sequence[tf.Variable]) -> list[Gradient]:
        base: KerasOptimizer = super()
        grads = getattr(base, "get_gradients", tf.gradients)(loss, params)
        return [grad for grad, _ in self._reduced(zip(grads, params, strict=True))]

    def apply_gradients(
        self: KerasOptimizer, grads_and_vars: Iterable[_Pair], *args: object, **kwargs: object
    ) -> tf.Operation | tf.Tensor | tf.Variable | None:
        update, pairs = super().apply_gradients, list(grads_and_vars)  # type: ignore[misc]
        if self not in _steppers or not pairs:
            return update(pairs, *args, **kwargs)
        pairs = pairs if self in _already_reduced else self._reduced(pairs)
        _already_reduced.discard(self)
        grads, variables = zip(*pairs, strict=True)
        return _steppers[self].apply(
            grads,
            variables,
            lambda: update(pairs, *args, **kwargs),
            lambda: self.iterations.assign_add(1),
        )


class _V1Optimizer(_Distributed, tf.compat.v1.train.Optimizer):
    """Wraps an optimizer of tf.compat.v1.train, and reduces gradients as it computes them."""

    def __init__(
        self, optimizer: tf.compat.v1.train.Optimizer, name: str | None, use_locking: bool
    ) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer

    def compute_gradients(self, *args: object, **kwargs: object) -> list[_Pair]:
        grads, variables = zip(*self._optimizer.compute_gradients(*args, **kwargs), strict=True)
        return list(zip(_steppers[self].reduce(grads, variables), variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[_Pair],
        global_step: tf.Variable | None = None,
        name: str | None = None,
    ) -> tf.Operation | None:
        pairs = list(grads_and_vars)
        grads, variables = zip(*pairs, strict=True)
        done = _steppers[self].apply(
            grads,
            variables,
            lambda: self._optimizer.apply_gradients(pairs, global_step, name),
            lambda: None if global_step is None else global_step.assign_add(1),
        )
        return tf.group(done) if isinstance(done, tf.Tensor) else done

    def get_slot(self, *args: object, **kwargs: object) -> tf.Variable | None:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> list[str]:
        return list(self._optimizer.get_slot_names())

    def variables(self) -> list[tf.Variable]:
        return list(self._optimizer.variables())


def agree_on_overflow(
    original: Original, scaler: keras.optimizers.LossScaleOptimizer, grads: Sequence[Gradient]
) -> tf.Tensor:
    """Patches `check_finite` so that all ranks skip a step if the gradients overflow on any.

    A rank that skipped a step alone would also skip its allreduce.
    """
    finite, stepper = original(scaler, grads), stepper_of(scaler.inner_optimizer)
    if not (stepper and stepper.reducer.communicates):
        return finite
    return are_finite_everywhere(group_of(stepper.reducer.process_set), finite)


def no_xla_by_default(original: Original, model: keras.Model) -> bool:
    """Patches `jit_compile="auto"` to mean off for a model whose optimizer sends its gradients."""
    stepper = stepper_of(getattr(model, "optimizer", None))
    return False if stepper and stepper.reducer.communicates else original(model)
