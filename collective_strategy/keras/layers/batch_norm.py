"""Has plain BatchNormalization normalise each replica's rows with their own moments.

The moving statistics are the whole batch's. In a partitioned step they travel with the gradients.
"""

from collections.abc import Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.keras.context import replica_context
from collective_strategy.partition.layouts import FINE_SUM, WHOLE, Fact, Layout, Split
from collective_strategy.partition.rows import Rows

_Layer: TypeAlias = keras.layers.BatchNormalization
_Plan = tuple[Sequence[Layout], Sequence[Fact]]


def normalize(
    original: Original,
    layer: _Layer,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    """Makes training use each replica's own moments, but keep the whole batch's statistics."""
    if not (training and layer.trainable):
        return original(layer, inputs, training, mask)
    if partition.strategy_in_step() and mask is None and _is_plain(layer, inputs):
        return _normalize_own_rows(layer, inputs)
    outputs = original(layer, inputs, training, mask)
    if context := replica_context():
        _average_statistics(context, layer, tf.shape(inputs)[0])
    return outputs


def moments_without_nan(
    original: Original, layer: _Layer, inputs: tf.Tensor, mask: tf.Tensor | None
) -> tuple[tf.Tensor, ...]:
    """Makes the moments zero instead of NaN for a replica that has no rows in `strategy.run`."""
    moments = original(layer, inputs, mask)
    if not replica_context():
        return moments
    return tuple(tf.where(tf.size(inputs) > 0, each, tf.zeros_like(each)) for each in moments)


def _is_plain(layer: _Layer, inputs: tf.Tensor) -> bool:
    """Returns whether this is a traced call of an ordinary layer that averages over the rows.

    Any other kind is partitioned like all layers, and so gives one device's result.
    """
    is_special = layer.synchronized or getattr(layer, "renorm", False)
    has_own_moments = type(layer)._moments is not _Layer._moments
    is_traced = tf.is_symbolic_tensor(inputs)
    return is_traced and 0 in layer._reduction_axes and not (is_special or has_own_moments)


def _normalize_own_rows(layer: _Layer, inputs: tf.Tensor) -> tf.Tensor:
    """Does the work of the layer's `call` in a partitioned step, with per-replica moments."""
    dtype = tf.float64 if inputs.dtype == tf.float64 else tf.float32
    inputs, within_row = tf.cast(inputs, dtype), [each for each in layer._reduction_axes if each]

    def row_means(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tensor, within_row, keepdims=True) if within_row else tensor

    of_rows = row_means(inputs)
    [mean] = _REPLICA_MEAN([of_rows, of_rows], [of_rows])
    squares = row_means(tf.math.squared_difference(inputs, mean))
    [variance] = _REPLICA_MEAN([squares, of_rows], [of_rows])

    channels = tf.TensorSpec(layer.moving_mean.shape, dtype)
    sums = _MOMENT_SUMS([mean, variance], [tf.TensorSpec(channels.shape, tf.float64)] * 2)
    moments = sums[0], tf.nn.relu(sums[1] - tf.square(sums[0]))
    kept, taken = (tf.convert_to_tensor(x, dtype) for x in (layer.momentum, 1.0 - layer.momentum))
    for moving, new in zip((layer.moving_mean, layer.moving_variance), moments, strict=True):
        new = tf.cast(new, dtype)
        moving.assign(tf.cast(moving, dtype) * kept + new * taken)

    def by_channel(weight: keras.Variable) -> tf.Tensor:
        after = inputs.shape.rank - 1 - layer.axis % inputs.shape.rank
        vector = tf.cast(weight, dtype)
        return tf.reshape(vector, [-1] + [1] * after) if after else vector

    scale = tf.math.rsqrt(variance + layer.epsilon)
    if layer.scale:
        scale *= by_channel(layer.gamma)
    offset = (by_channel(layer.beta) if layer.center else 0) - mean * scale
    return tf.cast(inputs * scale + offset, layer.compute_dtype)


def _layout_of_rows(fact: Fact) -> Layout:
    """Returns the value's layout if it is split by rows, and otherwise `WHOLE`."""
    return fact.layout if isinstance(fact.layout, Split) and fact.layout.axis == 0 else WHOLE


def _plan_replica_mean(facts: list[Fact]) -> _Plan:
    layout = _layout_of_rows(facts[1])
    return [layout] * 2, [Fact(layout, facts[1].shape)]


def _trace_replica_mean(_: Rows, inputs: list[tf.Tensor], __: Sequence[Layout]) -> list[tf.Tensor]:
    mean = tf.raw_ops.Mean(input=inputs[0], axis=0, keep_dims=True)
    return [tf.raw_ops.BroadcastTo(input=mean, shape=tf.shape(inputs[0]))]


def _gradient_of_replica_mean(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    """Applies the same op to the upstream gradient, since it is its own transpose."""
    return [*_REPLICA_MEAN([tf.convert_to_tensor(upstream), op.inputs[1]], op.outputs), None]


def _plan_moment_sums(facts: list[Fact]) -> _Plan:
    layout, channels = _layout_of_rows(facts[0]), Fact(WHOLE, (facts[0].shape or ())[1:]).size
    return [layout] * 2, [Fact(WHOLE if layout is WHOLE else FINE_SUM, (channels,))] * 2


def _trace_moment_sums(
    rows: Rows, inputs: list[tf.Tensor], layouts: Sequence[Layout]
) -> list[tf.Tensor]:
    """Returns this replica's terms of the batch's mean and mean square, by channel."""
    # All rows are equal, and all other axes but the channels' have length 1.
    shape = inputs[0].shape
    channels = next((axis for axis in range(1, shape.rank) if shape[axis] != 1), 1)
    others = tf.constant([axis for axis in range(shape.rank) if axis != channels])
    mean, variance = (tf.cast(tf.raw_ops.Max(input=x, axis=others), tf.float64) for x in inputs)
    share = 1 if layouts[0] is WHOLE else rows.share(tf.float64)
    return [mean * share, (variance + tf.square(mean)) * share]


# Puts the mean of a replica's rows in place of each. Its second input decides, for it and for its
# gradient alike, whether the rows are split.
_REPLICA_MEAN = partition.Deferred(
    "a replica's mean", _plan_replica_mean, _trace_replica_mean, gradient=_gradient_of_replica_mean
)
# From each row's copy of its replica's mean and variance, the batch's mean and mean square.
_MOMENT_SUMS = partition.Deferred("a batch's moments", _plan_moment_sums, _trace_moment_sums)


def _average_statistics(context: CollectiveReplicaContext, layer: _Layer, rows: tf.Tensor) -> None:
    """Turns each replica's update of the moving statistics into the batch's, in `strategy.run`."""
    rows = tf.cast(rows, tf.float64)
    own = [tf.stop_gradient(tf.cast(v.value, tf.float64)) for v in layer.non_trainable_weights]
    own.append(own[0] ** 2)  # The moving mean comes first.
    weighted = [tf.math.multiply_no_nan(value, rows) for value in own]
    all_rows, totals = context.all_reduce("SUM", (rows, weighted))
    *averages, square = [
        tf.where(all_rows > 0, total / all_rows, value)
        for total, value in zip(totals, own, strict=True)
    ]
    if layer.momentum < 1:
        # The batch's variance also holds that of the replicas' means.
        averages[1] += tf.maximum(square - averages[0] ** 2, 0) / (1 - layer.momentum)
    for variable, average in zip(layer.non_trainable_weights, averages, strict=True):
        variable.assign(tf.cast(average, variable.dtype))
