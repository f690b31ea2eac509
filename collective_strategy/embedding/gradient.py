"""Gives a lookup in a sharded table its gradient, and takes such gradients apart.

Importing it registers the gradients of the tables' ops with TensorFlow.
"""

from typing import TYPE_CHECKING

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import ordering
from collective_strategy.cross_device.values import Value, forbid_gathering

if TYPE_CHECKING:
    from collective_strategy.embedding.table import ShardedTable


def flatten_slices(slices: Value, table: "ShardedTable") -> tuple[tf.Tensor, tf.Tensor]:
    """Returns an update's ids as a vector, and its values as one row for each id."""
    if not isinstance(slices, tf.IndexedSlices):
        raise TypeError(
            f"An update or gradient for {table!r} must be a tf.IndexedSlices, not "
            f"{type(slices).__name__}. Arithmetic on one makes it dense: change its `values`."
        )
    ids = tf.reshape(tf.cast(slices.indices, tf.int64), [-1])
    values = tf.convert_to_tensor(slices.values, table.dtype)
    return ids, tf.reshape(values, [-1, *table.layout.shape[1:]])


@tf.RegisterGradient("CollectiveStrategyRowsOf")
def _rows_of_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.IndexedSlices, None, None]:
    """Returns the replica's own gradient, by the whole table's ids.

    It is applying the gradient that takes its rows to their owners.
    """
    shape = op.get_attr("table_shape")
    dense_shape = tf.constant(shape, tf.int32 if shape[0] < 2**31 else tf.int64)  # As a cond's.
    if not tf.executing_eagerly():
        graphs = ordering.graphs_around(tf.compat.v1.get_default_graph())
        if any(isinstance(graph, _tf.WhileGradientGraph) for graph in graphs):
            raise NotImplementedError(
                "TensorFlow adds up a loop's gradients in a tensor of the whole table's size. Look "
                "the rows of a sharded table up before the loop."
            )
        # Hidden, because the other branch of a cond gives another shape.
        dense_shape = tf.raw_ops.PlaceholderWithDefault(input=dense_shape, shape=[len(shape)])
    values = tf.reshape(upstream, [-1, *shape[1:]])
    gradient = tf.IndexedSlices(values, tf.reshape(op.inputs[1], [-1]), dense_shape)
    forbid_gathering(
        gradient,
        "The gradient of a sharded table is not all-reduced. Pass it as it is to a Keras 3 "
        "optimizer or to the table's scatter_sub, which send each row to its owner.",
    )
    return gradient, None, None


tf.no_gradient("CollectiveStrategyRoute")
tf.no_gradient("CollectiveStrategySumByRoute")
