"""Tells the partitioner which of Keras's own parts work on each row alone.

It cannot see that through sparse tensors or computed indices, and would gather the batch. Without
these patches the result would be the same.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import Nest, Nested


def ctc_loss(
    original: Original,
    target: Nest,
    output: Nest,
    target_length: Nest,
    output_length: Nest,
    mask_index: int = 0,
) -> tf.Tensor:
    """Makes the CTC loss run on each replica's own rows."""
    inputs = [target, output, target_length, output_length]
    like = tf.TensorSpec(
        [None], "float64" if getattr(output, "dtype", "") == "float64" else "float32"
    )
    return _on_own_rows("ctc_loss", lambda own: original(*own, mask_index), inputs, like)


def vectorize_text(original: Original, layer: keras.Layer, inputs: Nest) -> Nest:
    """Makes TextVectorization run on each replica's own rows, unless it calls a user's function."""
    if callable(layer._standardize) or callable(layer._split):  # They could do anything.
        return original(layer, inputs)
    return call_layer(original, layer, inputs)


def equalize_locally(original: Original, layer: keras.Layer, images: tf.Tensor) -> tf.Tensor:
    """Makes adaptive histogram equalization of a batch run on each replica's own images."""
    is_batch = len(images.shape) == 4
    return call_layer(original, layer, images) if is_batch else original(layer, images)


def call_layer(original: Original, layer: keras.Layer, inputs: Nest) -> Nest:
    """Makes a layer's method run on each replica's own rows."""
    return _on_own_rows(type(layer).__name__, lambda own: original(layer, own), inputs)


def _on_own_rows(
    name: str, function: Callable[[Nested], Nest], inputs: Nested, like: tf.TensorSpec | None = None
) -> Nest:
    """Calls `function`, marked as working row by row if this is a partitioned step.

    `like` is the spec of its result. Without one, the function is traced to find it.
    """
    leaves = tf.nest.flatten(inputs)
    have_rows = all(tf.is_symbolic_tensor(each) and each.shape.rank for each in leaves)
    if not (partition.strategy_in_step() and have_rows):
        return function(inputs)

    def flat(*own: tf.Tensor) -> list[Nest]:
        return [function(tf.nest.pack_sequence_as(inputs, own))]

    if like is None:
        specs = map(tf.TensorSpec.from_tensor, leaves)
        [like] = tf.function(flat, autograph=False).get_concrete_function(*specs).structured_outputs
        # A width that is not fixed is that of the batch's longest row.
        if not (isinstance(like, tf.Tensor) and like.shape[1:].is_fully_defined()):
            return function(inputs)
    like = tf.TensorSpec([leaves[0].shape[0], *like.shape[1:]], like.dtype)
    return partition.row_by_row(name, flat, leaves, [like])[0]
