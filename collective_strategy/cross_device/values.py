"""The kinds of value that collectives take."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import tensorflow as tf

Value: TypeAlias = tf.Tensor | tf.IndexedSlices
TensorLike: TypeAlias = tf.types.experimental.TensorLike  # What tf.convert_to_tensor takes.
# A tensor, None, or lists, tuples and dicts of them, as tf.nest takes.
Nest: TypeAlias = "Value | TensorLike | list[Nest] | tuple[Nest, ...] | dict[str, Nest] | None"
Nested = TypeVar("Nested")  # A nest whose structure comes back in the result.


def as_value(value: TensorLike | tf.IndexedSlices, device: str) -> Value:
    """Converts a number, an array or a variable to a tensor on `device`. Slices stay slices."""
    if isinstance(value, tf.Tensor):
        return value
    with tf.device(device):
        if not isinstance(value, tf.IndexedSlices):
            return tf.convert_to_tensor(value)
        parts = value.values, value.indices, value.dense_shape
        return tf.IndexedSlices(*(tf.convert_to_tensor(each) for each in parts if each is not None))


def as_values(structure: Nested, device: str) -> Nested:
    """Applies `as_value` to each leaf. None, as for a variable with no gradient, stays None."""
    return tf.nest.map_structure(
        lambda leaf: None if leaf is None else as_value(leaf, device), structure
    )


def over_leaves(transform: Callable[[list[Value]], list[Value]], structure: Nested) -> Nested:
    """Replaces the leaves that are not None by what one call of `transform` makes of them all."""
    leaves = tf.nest.flatten(structure)
    remaining = iter(transform([leaf for leaf in leaves if leaf is not None]))
    return tf.nest.pack_sequence_as(
        structure, [None if leaf is None else next(remaining) for leaf in leaves]
    )


def keys_of(structure: Nest) -> str:
    """Lists the paths of the leaves that are not None, if the nest has a key that is text."""
    paths = zip(
        tf.__internal__.nest.yield_flat_paths(structure), tf.nest.flatten(structure), strict=True
    )
    present = [path for path, leaf in paths if leaf is not None]
    has_keys = any(isinstance(step, str) for path in present for step in path)
    return ", ".join("/".join(map(str, path)) for path in present) if has_keys else ""


def on_values(change: Callable[[tf.Tensor], tf.Tensor], value: Value | TensorLike) -> Value:
    """Applies `change` to a tensor, or to the rows of slices."""
    if isinstance(value, tf.IndexedSlices):
        return tf.IndexedSlices(change(value.values), value.indices, value.dense_shape)
    return change(tf.convert_to_tensor(value))


def nothing_like(value: Value) -> Value:
    """Returns a value of the same kind that adds nothing to a sum."""
    if isinstance(value, tf.IndexedSlices):
        return tf.IndexedSlices(value.values[:0], value.indices[:0], value.dense_shape)
    return tf.zeros_like(value)


def copy_to(device: str, value: Value) -> Value:
    with tf.device(device):
        return tf.identity(value)


def forbid_gathering(slices: tf.IndexedSlices, reason: str) -> None:
    """Makes an all-reduce of these slices raise a ValueError with `reason`.

    The mark is on their `dense_shape`, which a tape keeps when it adds slices up.
    """
    slices.dense_shape._not_gathered_because = reason


def require_gatherable(slices: tf.IndexedSlices) -> None:
    """Raises a ValueError if `forbid_gathering` has been called on these slices."""
    if reason := getattr(slices.dense_shape, "_not_gathered_because", None):
        raise ValueError(reason)
