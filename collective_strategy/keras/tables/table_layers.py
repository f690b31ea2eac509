"""Makes an Embedding's table, and its optimizer slots, sharded."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding import penalties, scope
from collective_strategy.embedding.creation import create_table
from collective_strategy.embedding.lookups import look_up, table_of
from collective_strategy.embedding.table import ShardedTable
from collective_strategy.embedding.views import ALL_OWN_ROWS, Snapshot, seen_as
from collective_strategy.sharding.variable import numpy_gives

_Shape: TypeAlias = tuple[int, ...]
_Initializer: TypeAlias = keras.Initializer | str

# The Embedding layers that were made in an embedding scope, and that scope's strategy.
_sharded_layers: "weakref.WeakKeyDictionary[keras.Layer, GroupStrategy]" = (
    weakref.WeakKeyDictionary()
)


def tables_of(model: keras.Model) -> list[ShardedTable]:
    """Returns the sharded tables of a model and of its optimizer, each once."""
    optimizer = getattr(model, "optimizer", None)
    variables = [*model.variables, *getattr(optimizer, "variables", ())]
    found = [table for each in variables if (table := table_of(each)) is not None]
    return list({id(table): table for table in found}.values())


def is_sharded(model: keras.Model) -> bool:
    """Returns whether the model has a sharded table, or will when it is built."""
    return any(each in _sharded_layers for each in model._flatten_layers()) or bool(
        tables_of(model)
    )


class TableInitializer(keras.Initializer):
    """Marks a variable as a table, also if Keras puts off making it."""

    def __init__(self, initializer: _Initializer, strategy: GroupStrategy) -> None:
        self.initializer, self.strategy = keras.initializers.get(initializer), strategy

    def __call__(self, shape: _Shape, dtype: str | None = None) -> tf.Tensor:
        return self.initializer(shape, dtype=dtype)


class _Regularizer(keras.Regularizer):
    """Wraps a regularizer so that its penalty is over the rows of all shards."""

    def __init__(self, regularizer: keras.Regularizer | str, shape: _Shape) -> None:
        self._regularizer = keras.regularizers.get(regularizer)
        penalties.require_sum_over_rows(self._regularizer, shape)

    def __call__(self, variable: keras.Variable) -> tf.Tensor:
        table = table_of(variable)
        return (
            self._regularizer(variable)
            if table is None
            else penalties.penalty(table, self._regularizer)
        )


class _Constraint(keras.constraints.Constraint):
    """Wraps a constraint so that it acts on one shard as it would on the whole table."""

    def __init__(self, constraint: keras.constraints.Constraint | str, shape: _Shape) -> None:
        self._constrain = penalties.over_all_rows(keras.constraints.get(constraint), shape)

    def __call__(self, variable: keras.Variable) -> tf.Tensor:
        return self._constrain(variable)


def note_scope(
    original: Original, layer: keras.layers.Embedding, *args: object, **kwargs: object
) -> None:
    """Makes an Embedding record that it was made in an embedding scope, as it is built later."""
    if strategy := scope.strategy_in_scope():
        _sharded_layers[layer] = strategy
    original(layer, *args, **kwargs)


def add_table(
    original: Original, layer: keras.layers.Embedding, *args: object, **kwargs: Any
) -> keras.Variable:
    """Makes an Embedding from an embedding scope mark its `embeddings` weight as a table."""
    strategy = _sharded_layers.get(layer)
    if not strategy or kwargs.get("name") != "embeddings":
        return original(layer, *args, **kwargs)
    if layer.lora_rank or layer.quantization_mode:
        raise NotImplementedError("A sharded Embedding takes neither LoRA nor quantization.")
    kwargs["initializer"] = TableInitializer(kwargs["initializer"], strategy)
    for name, adapt in (("regularizer", _Regularizer), ("constraint", _Constraint)):
        if kwargs.get(name) is not None:
            kwargs[name] = adapt(kwargs[name], kwargs["shape"])
    return original(layer, *args, **kwargs)


def add_slot(
    original: Original,
    optimizer: keras.Optimizer,
    reference_variable: keras.Variable,
    name: str | None = None,
    initializer: _Initializer = "zeros",
) -> keras.Variable:
    """Makes an optimizer shard each slot of a sharded table as the table is."""
    table = table_of(reference_variable)
    if table is not None:
        initializer = TableInitializer(initializer, table.distribute_strategy)
    return original(optimizer, reference_variable, name, initializer)


def initialize_table(
    original: Original, variable: keras.Variable, marked: keras.Initializer
) -> None:
    """Makes a Keras variable hold a `ShardedTable` if it has a `TableInitializer`."""
    if not isinstance(marked, TableInitializer):
        return original(variable, marked)
    shape, dtype, initializer = tuple(variable.shape), variable.dtype, marked.initializer
    value: Callable[[], tf.Tensor] | TensorLike = functools.partial(initializer, shape, dtype=dtype)
    if type(initializer) is keras.initializers.Constant and np.shape(initializer.value) == shape:
        value = initializer.value  # It may be a memory-mapped array.
    with scope.unsharded():
        variable._value = create_table(
            marked.strategy, value, variable.path, shape, dtype, variable.trainable
        )


def stay_mirrored(original: Original, *args: object, **kwargs: object) -> object:
    """Keeps other Keras variables mirrored, as other layers are built in embedding scopes too."""
    with scope.unsharded():
        return original(*args, **kwargs)


def take(
    original: Original,
    x: TensorLike | keras.Variable,
    indices: TensorLike | tf.SparseTensor,
    axis: int | None = None,
) -> tf.Tensor:
    """Makes `keras.ops.take` of a sharded table's rows fetch them from their owners."""
    table = table_of(x)
    if table is None or axis != 0:
        return original(x, indices, axis)
    ids = tf.sparse.to_dense(indices) if isinstance(indices, tf.SparseTensor) else indices
    ids = tf.cast(ids, tf.int64)
    # Keras counts negative ids from the end.
    rows = table.shape[0]
    return look_up(table, ids + rows * tf.cast((ids < 0) & (ids >= -rows), tf.int64))


def keep_own_rows(original: Original, *args: object, **kwargs: object) -> object:
    """Makes EarlyStopping copy only this worker's rows of a table, among the best weights."""
    with numpy_gives(Snapshot.of):
        return original(*args, **kwargs)


def summarize_own_rows(original: Original, *args: object, **kwargs: object) -> object:
    """Makes TensorBoard's histograms, which one worker writes, show only its rows of a table."""
    with seen_as(ALL_OWN_ROWS):
        return original(*args, **kwargs)


def refuse_projector(
    original: Original, callback: keras.callbacks.TensorBoard, model: keras.Model
) -> None:
    """Makes TensorBoard raise a ValueError if asked to show the embeddings of a sharded model."""
    if callback.embeddings_freq and is_sharded(model):
        raise ValueError("TensorBoard's `embeddings_freq` does not work with sharded tables.")
    original(callback, model)
