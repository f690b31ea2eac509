"""Cuts a tensor into a shard for each replica, and moves packs of such tensors."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.cross_device import CollectiveReplicaLauncher, packing
from collective_strategy.cross_device.batches import Call, Cuts

_ROWS_FOR_BALANCE = 8  # With so many for each replica, one row more or less matters little.


@dataclasses.dataclass(frozen=True)
class Sharded:
    """Each replica has one stretch of a tensor's elements, in the order of memory.

    A shard of whole rows keeps the tensor's other axes. Any other is a vector.

    Attributes:
        shape: The whole tensor's.
        edges: Where each replica's elements start, and then where the last one's end.
    """

    shape: tuple[int, ...]
    edges: tuple[int, ...]

    @classmethod
    def evenly(cls, shape: Sequence[int], replicas: int) -> "Sharded":
        """Gives each replica an equal share, of whole rows unless that would be too uneven."""
        rows, size = shape[0], math.prod(shape)
        by_rows = rows % replicas == 0 or rows >= _ROWS_FOR_BALANCE * replicas
        units = rows if by_rows else size
        edges = (-(-units * rank // replicas) * (size // units) for rank in range(replicas + 1))
        return cls(tuple(shape), tuple(edges))

    @classmethod
    def owned(cls, shape: Sequence[int], replicas: int, owner: int) -> "Sharded":
        """Gives all of the tensor to one replica."""
        size = math.prod(shape)
        return cls(tuple(shape), tuple(size * (rank > owner) for rank in range(replicas + 1)))

    @property
    def replicas(self) -> int:
        return len(self.edges) - 1

    @property
    def size(self) -> int:
        return self.edges[-1]

    @property
    def counts(self) -> list[int]:
        """The number of elements that each replica has."""
        return [stop - start for start, stop in itertools.pairwise(self.edges)]

    @functools.cached_property
    def owner(self) -> int | None:
        """The replica that has all elements, if one does."""
        return self.counts.index(self.size) if self.size in self.counts else None

    @functools.cached_property
    def is_by_rows(self) -> bool:
        return all(edge % math.prod(self.shape[1:]) == 0 for edge in self.edges)

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """The shape of one *unit*: what a shard's first axis counts, a row or an element."""
        return self.shape[1:] if self.is_by_rows else ()

    def units_of(self, rank: int) -> range:
        width = math.prod(self.unit_shape)
        return range(self.edges[rank] // width, self.edges[rank + 1] // width)

    def shape_of(self, rank: int) -> tuple[int, ...]:
        """Returns the shape of a replica's shard."""
        return self.shape if rank == self.owner else (len(self.units_of(rank)), *self.unit_shape)

    def cut(self, whole: tf.Tensor, rank: int) -> tf.Tensor:
        """Returns a replica's shard of the whole tensor."""
        if rank == self.owner:
            return whole
        own = self.units_of(rank)
        return tf.reshape(whole, [-1, *self.unit_shape])[own.start : own.stop]

    def locate(self, rows: tf.Tensor, rank: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Finds the units that make up these rows of the whole tensor, in a replica's shard.

        Returns:
            A vector with each unit's place in the shard, and one that says if it is there at all.
        """
        units, own = tf.reshape(tf.cast(rows, tf.int64), [-1]), self.units_of(rank)
        if not self.is_by_rows:
            width = math.prod(self.shape[1:])
            units = tf.reshape(units[:, None] * width + tf.range(width, dtype=tf.int64), [-1])
        return units - own.start, (units >= own.start) & (units < own.stop)


def reduce_scatter(
    launcher: CollectiveReplicaLauncher, terms: Sequence[tf.Tensor], layouts: Sequence[Sharded]
) -> list[tf.Tensor]:
    """Returns this replica's shard of the sum of each of the replicas' `terms`.

    Packs leave from the end of the list, which is the order of backpropagation.
    """
    shapes = [each.shape_of(launcher.rank) for each in layouts]
    return _in_packs(launcher, terms, layouts, shapes, "sum")


def all_gather(
    launcher: CollectiveReplicaLauncher, shards: Sequence[tf.Tensor], layouts: Sequence[Sharded]
) -> list[tf.Tensor]:
    """Returns each tensor whole, from this replica's shard of it and the others'."""
    return _in_packs(launcher, shards, layouts, [each.shape for each in layouts], None)


def all_gather_into(
    launcher: CollectiveReplicaLauncher,
    shards: Sequence[tf.Tensor],
    layouts: Sequence[Sharded],
    handles: Sequence[tf.Tensor],
) -> None:
    """Does `all_gather` in a graph, and writes each result in place to a variable on a CPU."""
    _in_packs(launcher, shards, layouts, [each.shape for each in layouts], None, handles)


def _in_packs(
    launcher: CollectiveReplicaLauncher,
    tensors: Sequence[tf.Tensor],
    layouts: Sequence[Sharded],
    shapes: Sequence[tuple[int, ...]],
    reduction: str | None,
    into: Sequence[tf.Tensor] = (),
) -> list[tf.Tensor]:
    options = launcher.settings.options
    whole = [tf.TensorSpec(a.shape, b.dtype) for a, b in zip(layouts, tensors, strict=True)]
    packs = packing.plan_packs(whole, launcher.bytes_per_pack(options))
    calls = [
        Call(
            [tensors[index] for index in pack],
            f"shards of {len(tensors)} tensor(s), from number {pack[0]}",
            reduction,
            Cuts(
                tuple(count for index in pack for count in layouts[index].counts),
                tuple(shapes[index] for index in pack),
            ),
            [into[index] for index in pack if into],
        )
        for pack in packs
    ]
    with tf.device(launcher.device):
        received = launcher.make_calls(calls, options.timeout_seconds or 0)
    if into:
        return []
    by_index = dict(zip(itertools.chain(*packs), itertools.chain(*received), strict=True))
    return [by_index[index] for index in range(len(tensors))]
