"""Carries ids and rows between the replica that has them and the replica that owns them."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.devices.names import is_gpu


class Route(NamedTuple):
    """Says which replica owns each of some ids, and where its row is in that replica's shard."""

    rows: tf.Tensor  # Within the owners' shards, in the order of the owners.
    counts: tf.Tensor  # For each owner.
    places: tf.Tensor  # Of each id in `rows`.
    problem: tf.Tensor  # An error message if an id is out of range, or else empty.

    def arrange(self, values: tf.Tensor, device: str) -> tf.Tensor:
        """Puts a value for each id in the order of `rows`, adding those of a repeated one."""
        if not is_gpu(device) and values.dtype in (tf.float32, tf.float64):
            return raw_ops.collective_strategy_sum_by_route(values, self.places, self.rows)
        return tf.math.unsorted_segment_sum(values, self.places, tf.size(self.rows))


@dataclasses.dataclass(frozen=True)
class TableLayout:
    """Describes a table, and how its rows are split over the replicas.

    Which replica owns a row is up to the routing op. Nothing stored depends on it.
    """

    name: str
    shape: tuple[int, ...]
    dtype: tf.DType
    num_replicas: int

    def route(self, ids: TensorLike, distinct: bool) -> Route:
        """Finds the owners of `ids`. With `distinct`, a repeated id gets only one row."""
        with tf.device(HOST):
            return Route(
                *raw_ops.collective_strategy_route(
                    ids=tf.cast(ids, tf.int64),
                    num_rows=self.shape[0],
                    group_size=self.num_replicas,
                    distinct=distinct,
                    table_name=repr(self.name),
                )
            )

    def shard_shape(self, replica: int) -> tuple[int, ...]:
        each, left = divmod(self.shape[0], self.num_replicas)
        last = self.route(tf.range(self.shape[0] - left, self.shape[0], dtype=tf.int64), False)
        return (each + int(last.counts[replica]), *self.shape[1:])

    def no_rows(self) -> tf.Tensor:
        return tf.zeros([0, *self.shape[1:]], self.dtype)

    def label(self, what: str) -> str:
        """Returns the label of a collective on this table, which is the same on all workers."""
        # Keras numbers its names, and one worker may have made more layers than another.
        return f"{what} of a table {list(self.shape)}"


def ids_of(block: range) -> tf.Tensor:
    return tf.range(block.start, block.stop, dtype=tf.int64)


def fetch(
    launcher: CollectiveReplicaLauncher,
    layout: TableLayout,
    shard: tf.Variable,
    ids: TensorLike,
    distinct: bool,
) -> tf.Tensor:
    """Returns the rows at `ids`, wherever they are."""
    # Flat, as in the update that follows, so that TensorFlow plans the route once for both.
    route = layout.route(tf.reshape(ids, [-1]), distinct)
    asked, counts = launcher.all_to_all(
        route.rows, route.counts, layout.label("ids"), problem=route.problem
    )
    with tf.device(launcher.device):
        rows, _ = launcher.all_to_all(read(shard, asked), counts, layout.label("rows"))
        return tf.stop_gradient(tf.gather(rows, tf.reshape(route.places, tf.shape(ids))))


def deliver(
    launcher: CollectiveReplicaLauncher,
    layout: TableLayout,
    ids: TensorLike,
    values: list[tf.Tensor],
    merge: bool,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Sends each of `values`, which has a row for each id, to the ids' owners.

    Returns the rows of this replica's shard that were addressed, and their values. `merge` first
    adds up a sender's repeated ids.
    """
    route = layout.route(ids, merge)
    rows, _ = launcher.all_to_all(
        route.rows, route.counts, layout.label("ids of an update"), problem=route.problem
    )
    with tf.device(launcher.device):
        arranged = [route.arrange(each, launcher.device) for each in values]
        label = layout.label("an update")
        return rows, [launcher.all_to_all(each, route.counts, label)[0] for each in arranged]


def keep_own(
    layout: TableLayout, replica: int, ids: TensorLike, values: tf.Tensor
) -> tf.IndexedSlices:
    """Returns the part of an update that is for one replica's shard."""
    route = layout.route(ids, False)
    check = tf.debugging.Assert(tf.equal(route.problem, ""), [route.problem])
    with tf.control_dependencies([check]):
        start = tf.reduce_sum(route.counts[:replica])
    own = slice(start, start + route.counts[replica])
    order = tf.math.invert_permutation(route.places)
    return tf.IndexedSlices(tf.gather(values, order[own]), route.rows[own])


def read(shard: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Gathers rows of a shard.

    Unlike `sparse_read`, it does not list the shard among a function's variables.
    """
    found = tf.raw_ops.ResourceGather(resource=shard.handle, indices=rows, dtype=shard.dtype)
    found.set_shape(rows.shape.concatenate(shard.shape[1:]))
    return found
