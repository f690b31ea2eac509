"""Patches tf_keras, whose `fit` runs each replica's step as it is written."""

from typing import TypeAlias

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import Nest, Nested
from collective_strategy.keras.context import is_collective

_Output: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor | None


def combine_outputs(
    original: Original, values: Nest, strategy: tf.distribute.Strategy, reduction: str
) -> Nest:
    """Makes `predict` concatenate the outputs of all replicas, not only of this worker's."""
    if reduction != "concat" or not is_collective(strategy):
        return original(values, strategy, reduction)
    values = strategy.run(lambda own: keras.tree.map_structure(_gather_rows, own), (values,))
    return keras.tree.map_structure(
        lambda value: strategy.experimental_local_results(value)[0], values
    )


def _gather_rows(own: _Output) -> _Output:
    """Concatenates all replicas' rows of a dense, ragged or sparse output. A scalar is one row."""

    def gather(tensor: Nested) -> Nested:
        return tf.distribute.get_replica_context().all_gather(tensor, 0)

    if isinstance(own, tf.RaggedTensor):
        return tf.RaggedTensor.from_nested_row_lengths(
            gather(own.flat_values), gather(own.nested_row_lengths())
        )
    if isinstance(own, tf.SparseTensor):
        shapes = gather(own.dense_shape[None])
        before = tf.reduce_sum(
            shapes[: tf.distribute.get_replica_context().replica_id_in_sync_group, 0]
        )
        indices = tf.concat([own.indices[:, :1] + before, own.indices[:, 1:]], 1)
        shape = tf.concat([tf.reduce_sum(shapes[:, :1], 0), tf.reduce_max(shapes[:, 1:], 0)], 0)
        return tf.SparseTensor(gather(indices), gather(own.values), shape)
    return gather(own[None] if own is not None and own.shape.rank == 0 else own)
