"""Makes an Embedding's table, and its optimizer slots, sharded."""

import functools
import weakref
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.embedding import penalties, scope
from collective_strategy.embedding.creation import create_table
from collective_strategy.embedding.lookups import look_up, table_of
from collective_strategy.embedding.table import (
    ALL_OWN_ROWS,
    ShardedTable,
    Snapshot,
    numpy_gives,
    seen_as,
)

_sharded_layers: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def tables_of(model: Any) -> list[ShardedTable]:
    """With those of its optimizer."""
    optimizer = getattr(model, "optimizer", None)
    variables = [*model.variables, *getattr(optimizer, "variables", ())]
    found = [table for each in variables if (table := table_of(each)) is not None]
    return list({id(table): table for table in found}.values())


def is_sharded(model: Any) -> bool:
    """Whether it has a sharded table, or will when it is built."""
    return any(each in _sharded_layers for each in model._flatten_layers()) or bool(
        tables_of(model)
    )


class _Sharded(keras.Initializer):
    """Marks a variable as a table, also if Keras puts off making it."""

    def __init__(self, initializer: Any, strategy: Any) -> None:
        self.initializer, self.strategy = keras.initializers.get(initializer), strategy

    def __call__(self, shape: Any, dtype: Any = None) -> Any:
        return self.initializer(shape, dtype=dtype)


class _Regularizer(keras.Regularizer):
    def __init__(self, regularizer: Any, shape: Any) -> None:
        self._regularizer = keras.regularizers.get(regularizer)
        penalties.require_sum_over_rows(self._regularizer, shape)

    def __call__(self, variable: Any) -> tf.Tensor:
        table = table_of(variable)
        return (
            self._regularizer(variable)
            if table is None
            else penalties.penalty(table, self._regularizer)
        )


class _Constraint(keras.constraints.Constraint):
    def __init__(self, constraint: Any, shape: Any) -> None:
        self._constrain = penalties.over_all_rows(keras.constraints.get(constraint), shape)

    def __call__(self, variable: Any) -> tf.Tensor:
        return self._constrain(variable)


def note_scope(original: Original, layer: Any, *args: Any, **kwargs: Any) -> None:
    if strategy := scope.strategy_in_scope():
        _sharded_layers[layer] = strategy
    original(layer, *args, **kwargs)


def add_table(original: Original, layer: Any, *args: Any, **kwargs: Any) -> Any:
    strategy = _sharded_layers.get(layer)
    if not strategy or kwargs.get("name") != "embeddings":
        return original(layer, *args, **kwargs)
    if layer.lora_rank or layer.quantization_mode:
        raise NotImplementedError("A sharded Embedding takes neither LoRA nor quantization.")
    kwargs["initializer"] = _Sharded(kwargs["initializer"], strategy)
    for name, adapt in (("regularizer", _Regularizer), ("constraint", _Constraint)):
        if kwargs.get(name) is not None:
            kwargs[name] = adapt(kwargs[name], kwargs["shape"])
    return original(layer, *args, **kwargs)


def add_slot(
    original: Original,
    optimizer: Any,
    reference_variable: Any,
    name: Any = None,
    initializer: Any = "zeros",
) -> Any:
    table = table_of(reference_variable)
    if table is not None:
        initializer = _Sharded(initializer, table.distribute_strategy)
    return original(optimizer, reference_variable, name, initializer)


def initialize_table(original: Original, variable: Any, marked: Any) -> None:
    if not isinstance(marked, _Sharded):
        return original(variable, marked)
    shape, dtype, initializer = tuple(variable.shape), variable.dtype, marked.initializer
    value: Any = functools.partial(initializer, shape, dtype=dtype)
    if type(initializer) is keras.initializers.Constant and np.shape(initializer.value) == shape:
        value = initializer.value  # It may be a memory-mapped array.
    with scope.unsharded():
        variable._value = create_table(
            marked.strategy, value, variable.path, shape, dtype, variable.trainable
        )


def stay_mirrored(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Other layers may be built in an embedding scope too."""
    with scope.unsharded():
        return original(*args, **kwargs)


def assign(original: Original, variable: Any, value: Any) -> Any:
    """Keras would make a tensor of the whole value."""
    table, source = table_of(variable), table_of(value)
    if table is None:
        return original(variable, value)
    table.assign(value if source is None else source)
    return value


def take(original: Original, x: Any, indices: Any, axis: int | None = None) -> Any:
    table = table_of(x)
    if table is None or axis != 0:
        return original(x, indices, axis)
    ids = tf.sparse.to_dense(indices) if isinstance(indices, tf.SparseTensor) else indices
    ids = tf.cast(ids, tf.int64)
    # Keras counts negative ids from the end.
    rows = table.shape[0]
    return look_up(table, ids + rows * tf.cast((ids < 0) & (ids >= -rows), tf.int64))


def keep_own_rows(original: Original, *args: Any, **kwargs: Any) -> Any:
    """For EarlyStopping's copy of the best weights."""
    with numpy_gives(Snapshot.of):
        return original(*args, **kwargs)


def summarize_own_rows(original: Original, *args: Any, **kwargs: Any) -> Any:
    """For TensorBoard's histograms, which one worker writes."""
    with seen_as(ALL_OWN_ROWS):
        return original(*args, **kwargs)


def refuse_projector(original: Original, callback: Any, model: Any) -> None:
    if callback.embeddings_freq and is_sharded(model):
        raise ValueError("TensorBoard's `embeddings_freq` does not work with sharded tables.")
    original(callback, model)
