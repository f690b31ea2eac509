"""Normalizes a batch by the statistics of all ranks' rows."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.horovod._ops import Sum, grouped_allreduce


@tf.keras.utils.register_keras_serializable("Horovod")
class SyncBatchNormalization(tf.keras.layers.BatchNormalization):
    """Does batch normalization with the mean and the variance of all ranks' rows.

    Each rank counts by its number of rows, and masked rows do not count.

    Args:
        fused: Must be False.
        **kwargs: Those of `BatchNormalization`.

    Raises:
        ValueError: If `fused` is not False.
    """

    def __init__(self, fused: bool | None = False, **kwargs: object) -> None:
        if fused is not False:
            raise ValueError("SyncBatchNormalization cannot be fused.")
        if not hasattr(tf.keras, "ops"):  # tf_keras
            kwargs["fused"] = False
        super().__init__(**kwargs)

    def _moments(self, inputs: tf.Tensor, *args: Any, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Replaces the base class's statistics. Keras 3 and tf_keras pass different arguments."""
        if hasattr(tf.keras, "ops"):
            return _moments(inputs, self._reduction_axes, False, *args, **kwargs)
        return _moments(inputs, *args, **kwargs)


def _moments(
    inputs: tf.Tensor, reduction_axes: Sequence[int], keep_dims: bool, mask: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and the variance over the unmasked rows of all ranks."""
    weights = tf.ones_like(inputs)
    if mask is not None:
        weights *= tf.cast(mask, inputs.dtype)[..., None]

    def add_up(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return grouped_allreduce([tf.reduce_sum(x, reduction_axes, True) for x in tensors], op=Sum)

    # Two passes: the mean of squares less the squared mean loses small variances.
    total, count = add_up(inputs * weights, weights)
    mean = tf.math.divide_no_nan(total, count)
    [squares] = add_up(tf.square(inputs - mean) * weights)
    variance = tf.math.divide_no_nan(squares, count)
    if keep_dims:
        return mean, variance
    return tf.squeeze(mean, reduction_axes), tf.squeeze(variance, reduction_axes)
