"""Decides which new variables are sharded."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from collective_strategy.compat.patching import install
from collective_strategy.embedding import checkpoint, lookups
from collective_strategy.embedding.creation import create_table, takes_partitions
from collective_strategy.embedding.penalties import over_all_rows
from collective_strategy.embedding.piecewise import Piecewise
from collective_strategy.embedding.table import setting

_strategy: contextvars.ContextVar[Any] = contextvars.ContextVar("embedding_scope", default=None)


def strategy_in_scope() -> Any:
    """The strategy whose embedding scope the caller is in, or None."""
    return _strategy.get()


def unsharded() -> contextlib.AbstractContextManager[None]:
    return setting(_strategy, None)


@contextlib.contextmanager
def embedding_scope(strategy: Any) -> Iterator[None]:
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise NotImplementedError(
            "Sharded tables need eager execution or tf.function, not v1 graphs."
        )
    install(lookups.HOOKS)
    checkpoint.install_hooks()
    inside = tf.distribute.get_strategy() is strategy
    with (
        contextlib.nullcontext() if inside else strategy.scope(),
        tf.variable_creator_scope(_create),
        setting(_strategy, strategy),
    ):
        yield


def _create(next_creator: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
    strategy, value = strategy_in_scope(), kwargs.get("initial_value")
    on_read = kwargs.get("synchronization") == tf.VariableSynchronization.ON_READ
    if strategy is None or on_read or value is None:
        return next_creator(**kwargs)
    with unsharded():
        value, shape, dtype = _describe(value, kwargs.get("shape"), kwargs.get("dtype"))
        if not (dtype.is_floating and shape.rank and shape.num_elements()):
            value = value.whole() if isinstance(value, Piecewise) else value
            return next_creator(**{**kwargs, "initial_value": value})
        name, trainable = kwargs.get("name") or "Variable", kwargs.get("trainable") is not False
        table = create_table(strategy, value, name, shape, dtype, trainable)
    if constraint := kwargs.get("constraint"):
        table.row_constraint = over_all_rows(constraint, table.layout.shape)
    return table


def _describe(value: Any, shape: Any, dtype: Any) -> tuple[Any, tf.TensorShape, tf.DType]:
    """Finds the shape and dtype without making the value."""
    if shape is not None and dtype is not None:
        return value, tf.TensorShape(shape), tf.as_dtype(dtype)
    if takes_partitions(value):
        raise ValueError("A variable that is made by partitions needs its `shape` and `dtype`.")
    if callable(value):
        try:
            pieces = Piecewise(value, dtype)
        except (AttributeError, NotImplementedError, TypeError):
            value = value()  # It needs its tensors' values, and so makes the whole anyway.
        else:
            if pieces.is_traced and pieces.result.shape.is_fully_defined():
                return pieces, pieces.result.shape, pieces.result.dtype
            value = pieces.whole()
    if tf.is_symbolic_tensor(value):
        raise ValueError(
            "Inside a tf.function, give a sharded variable a function as its initial value."
        )
    if not hasattr(value, "dtype"):
        value = tf.convert_to_tensor(value, dtype)
    return value, tf.TensorShape(value.shape), tf.as_dtype(dtype or value.dtype)
