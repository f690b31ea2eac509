"""Locates a replica's rows in the batch, and converts between them and the whole batch's."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition.layouts import Layout, Split
from collective_strategy.partition.program import Shape

Count: TypeAlias = int | tf.Tensor


class Rows:
    """The replica has `count` rows from `start` on, of `total`.

    They are numbers if the graph serves one batch size, and else int32 scalars. Unless the step
    runs whole, every replica has at least one row.

    Args:
        edges: Where each replica's rows start, and then where the last one's end.
    """

    def __init__(self, rank: int, edges: Sequence[Count]) -> None:
        self.rank, self.edges = rank, edges
        self.start, self.total = edges[rank], edges[-1]
        self.count = edges[rank + 1] - edges[rank]

    @property
    def counts(self) -> list[Count]:
        """The number of rows that each replica has."""
        return [stop - start for start, stop in itertools.pairwise(self.edges)]

    def share(self, dtype: tf.DType) -> tf.Tensor:
        """Returns the fraction of the batch that this replica has."""
        if isinstance(self.count, int):
            return tf.constant(self.count / self.total, dtype)
        return tf.cast(self.count / self.total, dtype)

    def part_of(self, whole: tf.Tensor, spread: bool) -> tf.Tensor:
        """Returns this replica's term of a sum that equals `whole`.

        It is exact unless it is `spread`, which Adasum needs because it compares the terms.
        """
        if spread and whole.dtype.is_floating:
            return whole * self.share(whole.dtype)
        return tf.zeros_like(whole) if self.rank else whole

    def whole_length(self, own: Count) -> Count:
        return _rescale(own, self.count, self.total)

    def own_length(self, whole: Count) -> Count:
        return _rescale(whole, self.total, self.count)

    def whole_shape(self, own: tf.Tensor, axis: int) -> tf.Tensor:
        return change_entry(own, axis, self.whole_length)

    def own_shape(self, whole: tf.Tensor, axis: int) -> tf.Tensor:
        return change_entry(whole, axis, self.own_length)

    def static_shape(self, whole: Shape, layout: Layout) -> Shape:
        if isinstance(layout, Sharded):
            return layout.shape_of(self.rank)
        if whole is None or not isinstance(layout, Split):
            return whole
        lengths = list(whole)
        length = lengths[layout.axis]
        is_known = length is not None and isinstance(self.count, int)
        lengths[layout.axis] = self.own_length(length) if is_known else None
        return tuple(lengths)

    def stretches(self, length: Count, split: Split) -> list[tuple[Count, Count]]:
        """Returns the start and length of each of the replica's stretches, on a whole axis."""
        unit = length // (self.total * sum(split.segments))
        before = itertools.accumulate(split.segments, initial=0)
        return [
            (unit * (self.total * earlier + self.start * weight), unit * weight * self.count)
            for earlier, weight in zip(before, split.segments, strict=False)
        ]

    def cut(self, whole: tf.Tensor, split: Split, may_broadcast: bool = False) -> tf.Tensor:
        """Returns the replica's rows of a whole tensor.

        With `may_broadcast`, a length of 1 stays 1.
        """
        length = length_of(whole, split.axis)
        pieces = [
            stretch(whole, split.axis, start, start + count)
            for start, count in self.stretches(length, split)
        ]
        if may_broadcast:
            pieces.append(stretch(whole, split.axis, 0, tf.cast(tf.equal(length, 1), tf.int32)))
        return tf.concat(pieces, split.axis)


def segments_of(own: tf.Tensor, split: Split, first: int, stop: int) -> tf.Tensor:
    """Returns some of the segments of a replica's rows."""
    if stop - first == len(split.segments):
        return own
    unit = length_of(own, split.axis) // sum(split.segments)
    return stretch(own, split.axis, *(unit * sum(split.segments[:end]) for end in (first, stop)))


def stretch(tensor: tf.Tensor, axis: int, start: Count, stop: Count) -> tf.Tensor:
    return tensor[(*[slice(None)] * axis, slice(start, stop))]


def length_of(tensor: tf.Tensor, axis: int) -> Count:
    known = tensor.shape[axis] if tensor.shape.rank else None
    return tf.shape(tensor)[axis] if known is None else known


def change_entry(vector: tf.Tensor, index: int, change: Callable[[Count], Count]) -> tf.Tensor:
    """Changes one entry of a vector.

    It works entry by entry where it can, so that TensorFlow's shape inference keeps the others.
    """
    if vector.shape.rank == 0:  # The shape of a list's items, if even their rank is open.
        return vector
    known = tf.get_static_value(vector)
    if known is not None or vector.shape.is_fully_defined():
        entries = tf.unstack(vector) if known is None else known.tolist()
        changed = change(entries[index])
        entries[index] = tf.cast(changed, vector.dtype) if tf.is_tensor(changed) else changed
        return tf.convert_to_tensor(entries, vector.dtype)
    flat = tf.reshape(vector, [-1])
    changed = tf.cast(change(flat[tf.minimum(index, tf.size(flat) - 1)]), vector.dtype)
    changed = tf.where(tf.equal(tf.range(tf.size(flat)), index), changed, flat)
    return tf.reshape(changed, tf.shape(vector))


def _rescale(length: Count, before: Count, after: Count) -> Count:
    """Returns `length` times `after / before`. A length left open, -1, stays -1."""
    if isinstance(length, int) and length < 0:
        return length
    scaled = length // _like(before, length) * _like(after, length)
    return scaled if isinstance(length, int) else tf.maximum(scaled, -1)


def _like(count: Count, other: Count) -> Count:
    if isinstance(count, int) or isinstance(other, int):
        return count
    return tf.cast(count, other.dtype)
