"""Plain BatchNormalization: each replica normalises with the moments of its own rows.

The moving statistics are the whole batch's. In a partitioned step they travel with the gradients.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.keras.context import replica_context
from collective_strategy.partition.layouts import SUM, WHOLE, Fact, Layout, Split
from collective_strategy.partition.rows import Rows
from collective_strategy.patching import Original
from collective_strategy.replica import CollectiveReplicaContext

_Layer = keras.layers.BatchNormalization
_Plan = tuple[Sequence[Layout], Sequence[Fact]]
_LOW_BITS = 37  # Of a float64's 53. Numbers with only the other 16 add up exactly in float32.


def normalize(
    original: Original,
    layer: _Layer,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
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
    """In `strategy.run`, a replica may have no rows."""
    moments = original(layer, inputs, mask)
    if not replica_context():
        return moments
    return tuple(tf.where(tf.size(inputs) > 0, each, tf.zeros_like(each)) for each in moments)


def _is_plain(layer: _Layer, inputs: tf.Tensor) -> bool:
    """Any other kind is partitioned like all layers, and so gives one device's result."""
    is_special = layer.synchronized or getattr(layer, "renorm", False)
    has_own_moments = type(layer)._moments is not _Layer._moments
    is_traced = tf.is_symbolic_tensor(inputs)
    return is_traced and 0 in layer._reduction_axes and not (is_special or has_own_moments)


def _normalize_own_rows(layer: _Layer, inputs: tf.Tensor) -> tf.Tensor:
    dtype = tf.float64 if inputs.dtype == tf.float64 else tf.float32
    inputs, within_row = tf.cast(inputs, dtype), [each for each in layer._reduction_axes if each]

    def row_means(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tensor, within_row, keepdims=True) if within_row else tensor

    of_rows = row_means(inputs)
    mean = _replica_mean(of_rows, of_rows)
    squares = row_means(tf.math.squared_difference(inputs, tf.stop_gradient(mean)))
    variance = _replica_mean(squares, of_rows)

    channels = tf.TensorSpec(layer.moving_mean.shape, dtype)
    parts = _MOMENT_PARTS([mean, variance], [tf.TensorSpec([5, *channels.shape], dtype)])
    moments = _WHOLE_MOMENTS(parts, [channels] * 2)
    for moving, new in zip((layer.moving_mean, layer.moving_variance), moments, strict=True):
        moving.assign(tf.cast(moving, dtype) * layer.momentum + new * (1.0 - layer.momentum))

    shape = [1 if axis in layer._reduction_axes else -1 for axis in range(inputs.shape.rank)]
    scale = tf.math.rsqrt(variance + layer.epsilon)
    if layer.scale:
        scale *= tf.reshape(tf.cast(layer.gamma, dtype), shape)
    offset = -mean * scale
    if layer.center:
        offset += tf.reshape(tf.cast(layer.beta, dtype), shape)
    return tf.cast(inputs * scale + offset, layer.compute_dtype)


def _replica_mean(tensor: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Puts the mean over a replica's rows in place of each. That is its own transpose, so it is
    also its gradient. `like` decides for both whether the rows are split."""

    @tf.custom_gradient
    def mean(rows: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, object]:
        [result] = _REPLICA_MEAN([rows, like], [rows])
        return result, lambda upstream: (_replica_mean(tf.convert_to_tensor(upstream), like), None)

    return mean(tensor, like)


def _layout_of_rows(fact: Fact) -> Layout:
    return fact.layout if isinstance(fact.layout, Split) and fact.layout.axis == 0 else WHOLE


def _plan_replica_mean(facts: list[Fact]) -> _Plan:
    layout = _layout_of_rows(facts[1])
    return [layout] * 2, [Fact(layout, facts[1].shape)]


def _trace_replica_mean(_: Rows, inputs: list[tf.Tensor], __: Sequence[Layout]) -> list[tf.Tensor]:
    return [tf.broadcast_to(tf.reduce_mean(inputs[0], 0, keepdims=True), tf.shape(inputs[0]))]


def _plan_moment_parts(facts: list[Fact]) -> _Plan:
    layout, channels = _layout_of_rows(facts[0]), Fact(WHOLE, (facts[0].shape or ())[1:]).size
    return [layout] * 2, [Fact(WHOLE if layout is WHOLE else SUM, (5, channels))]


def _trace_moment_parts(
    rows: Rows, inputs: list[tf.Tensor], layouts: Sequence[Layout]
) -> list[tf.Tensor]:
    """The variance of the replicas' means is a small difference of large sums, so each term of
    those travels as two numbers."""
    mean, variance = (tf.cast(tf.reshape(each[0], [-1]), tf.float64) for each in inputs)
    share = 1 if layouts[0] is WHOLE else rows.share(tf.float64)
    terms = tf.stack([mean, tf.square(mean)]) * share
    high = tf.bitcast(tf.bitcast(terms, tf.int64) & -(1 << _LOW_BITS), tf.float64)
    return [tf.cast(tf.concat([high, terms - high, [variance * share]], 0), inputs[0].dtype)]


def _plan_whole_moments(facts: list[Fact]) -> _Plan:
    return [WHOLE], [Fact(WHOLE, (facts[0].shape or ())[1:])] * 2


def _trace_whole_moments(_: Rows, inputs: list[tf.Tensor], __: Sequence[Layout]) -> list[tf.Tensor]:
    mean, square, low_mean, low_square, within = tf.unstack(tf.cast(inputs[0], tf.float64), 5)
    mean += low_mean
    between = tf.maximum(square + low_square - tf.square(mean), 0)
    return [tf.cast(each, inputs[0].dtype) for each in (mean, within + between)]


_REPLICA_MEAN = partition.Deferred("a replica's mean", _plan_replica_mean, _trace_replica_mean)
_MOMENT_PARTS = partition.Deferred("a replica's moments", _plan_moment_parts, _trace_moment_parts)
_WHOLE_MOMENTS = partition.Deferred("a batch's moments", _plan_whole_moments, _trace_whole_moments)


def _average_statistics(context: CollectiveReplicaContext, layer: _Layer, rows: tf.Tensor) -> None:
    """In `strategy.run`: turns each replica's update of the moving statistics into the batch's."""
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
