"""DistributedOptimizer, for each family of optimizers."""

import functools
import sys
import weakref
from typing import Any

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Hook, Original, install
from collective_strategy.gradients.compression import Compression
from collective_strategy.horovod._gradients import Reducer, Stepper
from collective_strategy.horovod._ops import Average, Sum, allreduce
from collective_strategy.horovod._world import ProcessSet, global_process_set

# Not attributes, which Keras would track and save.
_steppers: "weakref.WeakKeyDictionary[Any, Stepper]" = weakref.WeakKeyDictionary()
_already_reduced: "weakref.WeakSet[Any]" = weakref.WeakSet()


def stepper_of(optimizer: Any) -> Stepper | None:
    """Also looks inside a LossScaleOptimizer."""
    if optimizer is None:
        return None
    return _steppers.get(optimizer) or stepper_of(getattr(optimizer, "inner_optimizer", None))


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """An optimizer like the one given, that averages gradients over the ranks.

    It takes those of Keras 3, tf_keras and tf.compat.v1.train.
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


def distribute_in_place(optimizer: Any, stepper: Stepper) -> Any:
    if isinstance(optimizer, keras.Optimizer):
        install(_HOOKS)
    base: type = type(optimizer)
    object.__setattr__(optimizer, "__class__", _subclass(_family_of(optimizer), base))
    _steppers[optimizer] = stepper
    return optimizer


def _family_of(optimizer: Any) -> type:
    if isinstance(optimizer, keras.Optimizer):
        return _Keras3
    tf_keras = sys.modules.get("tf_keras")
    if tf_keras and isinstance(
        optimizer, tf_keras.optimizers.Optimizer | tf_keras.optimizers.legacy.Optimizer
    ):
        return _TFKeras
    raise ValueError(f"{optimizer!r} is no optimizer of Keras, tf_keras or tf.compat.v1.train.")


@functools.cache
def _subclass(family: type, base: type) -> type:
    """It is saved under its base's name, so the file opens without this package."""
    return type(base.__name__, (family, base), {"__module__": base.__module__})


class _Distributed:
    def register_local_var(self, var: Any) -> None:
        """Its gradient stays on this rank."""
        _steppers[self].reducer.register_local(var)


class _CallableList(list[Any]):
    """Scripts written for Keras 2 call `optimizer.variables()`."""

    def __call__(self) -> list[Any]:
        return self


class _Keras3(_Distributed):
    @property
    def variables(self: Any) -> _CallableList:
        return _CallableList(super().variables)  # type: ignore[misc]

    def apply(self: Any, grads: Any, trainable_variables: Any = None) -> None:
        update = super().apply  # type: ignore[misc]
        stepper = _steppers.get(self)  # A copy made from the config is a plain optimizer.
        if stepper is None or not len(grads) or (trainable_variables is None and not self.built):
            return update(grads, trainable_variables)
        variables = list(
            self._trainable_variables if trainable_variables is None else trainable_variables
        )
        if not self.built:  # Not inside a cond.
            with keras.name_scope(self.name, caller=self):
                self.build(variables)
            self.built = True
        reduced = stepper.reduce(grads, variables)
        counted = getattr(self, "inner_optimizer", self)._iterations
        stepper.apply(
            reduced, variables, lambda: update(reduced, variables), lambda: counted.assign_add(1)
        )


class _TFKeras(_Distributed):
    """Gradients are reduced as it computes them, or else as it applies them."""

    def _reduced(self, pairs: Any) -> list[tuple[Any, Any]]:
        grads, variables = zip(*pairs, strict=True)
        if self in _steppers:
            grads = tuple(_steppers[self].reduce(grads, variables))
            _already_reduced.add(self)
        return list(zip(grads, variables, strict=True))

    def compute_gradients(self, loss: Any, var_list: Any, tape: Any = None) -> Any:
        if not hasattr(super(), "compute_gradients"):
            return self._compute_gradients(loss, var_list, tape=tape)
        return self._reduced(super().compute_gradients(loss, var_list, tape))  # type: ignore[misc]

    def _compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._reduced(super()._compute_gradients(*args, **kwargs))  # type: ignore[misc]

    def get_gradients(self, loss: Any, params: Any) -> list[Any]:
        grads = super().get_gradients(loss, params)  # type: ignore[misc]
        return [grad for grad, _ in self._reduced(zip(grads, params, strict=True))]

    def apply_gradients(self: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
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
    def __init__(self, optimizer: Any, name: str | None, use_locking: bool) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        grads, variables = zip(*self._optimizer.compute_gradients(*args, **kwargs), strict=True)
        return list(zip(_steppers[self].reduce(grads, variables), variables, strict=True))

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> Any:
        pairs = list(grads_and_vars)
        grads, variables = zip(*pairs, strict=True)
        done = _steppers[self].apply(
            grads,
            variables,
            lambda: self._optimizer.apply_gradients(pairs, global_step, name),
            lambda: None if global_step is None else global_step.assign_add(1),
        )
        return tf.group(done) if isinstance(done, tf.Tensor) else done

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> list[str]:
        return list(self._optimizer.get_slot_names())

    def variables(self) -> list[tf.Variable]:
        return list(self._optimizer.variables())


def _agree_on_overflow(original: Original, scaler: Any, grads: Any) -> Any:
    """A rank that skipped a step alone would also skip its allreduce."""
    finite, stepper = original(scaler, grads), stepper_of(scaler.inner_optimizer)
    if not (stepper and stepper.reducer.communicates):
        return finite
    # Counting overflows lets a rank that has joined, and sends zeros, agree to the step.
    overflow = tf.cast(tf.logical_not(finite), tf.int32)
    return tf.equal(allreduce(overflow, op=Sum, process_set=stepper.reducer.process_set), 0)


def _no_xla_by_default(original: Original, model: Any) -> bool:
    stepper = stepper_of(getattr(model, "optimizer", None))
    return False if stepper and stepper.reducer.communicates else original(model)


_HOOKS = (
    Hook("keras.optimizers", "LossScaleOptimizer.check_finite", _agree_on_overflow),
    Hook(
        "keras.src.trainers.trainer",
        "BaseTrainer|Trainer._resolve_auto_jit_compile",
        _no_xla_by_default,
    ),
)
