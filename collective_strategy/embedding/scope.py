"""Decides which new variables are sharded."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from collective_strategy.compat.patches import Occasion
from collective_strategy.compat.patching import install
from collective_strategy.context_variables import setting
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding import lookups
from collective_strategy.embedding.creation import InitialValue, create_table, takes_partitions
from collective_strategy.embedding.penalties import over_all_rows
from collective_strategy.embedding.piecewise import Piecewise

_strategy: contextvars.ContextVar[GroupStrategy | None] = contextvars.ContextVar(
    "embedding_scope", default=None
)


def strategy_in_scope() -> GroupStrategy | None:
    """Returns the strategy whose embedding scope the caller is in, or None."""
    return _strategy.get()


def unsharded() -> contextlib.AbstractContextManager[None]:
    """Suspends the embedding scope, so that variables made in the block are not sharded."""
    return setting(_strategy, None)


@contextlib.contextmanager
def embedding_scope(strategy: GroupStrategy) -> Iterator[None]:
    """Shards the variables that are made in the block. See `CollectiveStrategy.embedding_scope`."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise NotImplementedError(
            "Sharded tables need eager execution or tf.function, not v1 graphs."
        )
    install(Occasion.SHARDS)
    install(Occasion.TABLES)
    lookups.register_dense_lookup()
    inside = tf.distribute.get_strategy() is strategy
    with (
        contextlib.nullcontext() if inside else strategy.scope(),
        tf.variable_creator_scope(_create),
        setting(_strategy, strategy),
    ):
        yield


def _create(next_creator: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
    """Makes a table of a floating-point variable that has rows, and passes any other on."""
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


def _describe(
    value: InitialValue, shape: tf.TensorShape | None, dtype: tf.DType | None
) -> tuple[InitialValue, tf.TensorShape, tf.DType]:
    """Returns an initial value with its shape and dtype, if possible without computing it."""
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
    array: TensorLike = value if hasattr(value, "dtype") else tf.convert_to_tensor(value, dtype)
    return array, tf.TensorShape(array.shape), tf.as_dtype(dtype or array.dtype)
