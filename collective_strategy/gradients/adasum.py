"""Adasum: adds tensors that are orthogonal, and averages those that are parallel.

Two tensors give (1 - a.b / 2|a|^2) a + (1 - a.b / 2|b|^2) b. Neighbouring ranks are combined, then
neighbouring pairs, and so on; one without a partner moves up as it is. The result is a weighted sum
whose weights depend only on the inputs' dot products, so it takes those and then one all-reduce.
"""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher
from collective_strategy.gradients.codec import widened


def adasum(launcher: CollectiveReplicaLauncher, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Combines each tensor with the other replicas', by weights of its own."""
    for tensor in tensors:
        if not tensor.dtype.is_floating:
            raise TypeError(f"Adasum needs floating-point tensors, not {tensor.dtype.name}.")
    if not tensors:
        return []
    rank, size = launcher.place()
    parts = tf.stack([_own_products(launcher, tensor, size) for tensor in tensors])
    [products] = launcher.all_reduce([parts], "sum", "Adasum")
    weights = tf.gather(_weights(products), rank, axis=1)
    weighted = []
    for index, tensor in enumerate(tensors):
        wide = widened(tensor)  # A small tensor beside a large one has a large weight.
        weighted.append(tf.cast(wide * tf.cast(weights[index], wide.dtype), tensor.dtype))
    return launcher.batch_all_reduce(weighted, "sum")


def _own_products(
    launcher: CollectiveReplicaLauncher, tensor: tf.Tensor, size: int | tf.Tensor
) -> tf.Tensor:
    """The dot products between all ranks' tensors, over this rank's stretch of them."""
    stretches, _ = launcher.all_to_all(tf.reshape(tensor, [-1]), label="Adasum")
    rows = tf.cast(tf.reshape(stretches, [size, tf.size(stretches) // size]), tf.float64)
    return tf.matmul(rows, rows, transpose_b=True)


def _weights(products: tf.Tensor) -> tf.Tensor:
    """From [tensor, rank, rank] to [tensor, rank]."""

    def dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.matmul(left, products) * right, -1, keepdims=True)

    def pair_up(mixes: tf.Tensor) -> list[tf.Tensor]:
        """`mixes[t, m]` holds the weights of the m-th partial result."""
        mixes = tf.pad(mixes, [[0, 0], [0, tf.shape(mixes)[1] % 2], [0, 0]])
        a, b = mixes[:, 0::2], mixes[:, 1::2]
        half = dot(a, b) / 2
        return [sum(x * (1 - tf.math.divide_no_nan(half, dot(x, x))) for x in (a, b))]

    shape = tf.shape(products)
    [result] = tf.while_loop(
        lambda mixes: tf.shape(mixes)[1] > 1,
        pair_up,
        [tf.eye(shape[1], batch_shape=shape[:1], dtype=tf.float64)],
        shape_invariants=[tf.TensorShape([None, None, None])],
    )
    return result[:, 0]
