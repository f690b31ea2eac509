"""The one path by which the replicas' gradients are combined."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cross_device import CollectiveReplicaLauncher, Group
from collective_strategy.cross_device.ordering import is_for_xla
from collective_strategy.cross_device.values import Value
from collective_strategy.gradients import shard
from collective_strategy.gradients.adasum import adasum
from collective_strategy.gradients.codec import GradientCodec

Gradient: TypeAlias = Value | None

_ONE_PACK = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=1 << 62)


def reduce_gradients(
    launcher: CollectiveReplicaLauncher,
    gradients: Sequence[Gradient],
    codec: GradientCodec,
    reduction: str = "sum",
    *,
    kept: Collection[int] = (),
    packs: Sequence[Sequence[int]] = (),
) -> list[Gradient]:
    """Encodes one replica's gradients, reduces them with the others', and decodes them.

    Args:
        gradients: None stays None.
        reduction: As for an all-reduce. If the codec asks for Adasum, that takes its place.
        kept: The places of gradients that are returned as they are, because their variable is not
            mirrored: a sharded table, or one that is local to a rank.
        packs: Places whose gradients travel together. The others are packed by size.
    """
    results = list(gradients)
    shared = {index for index, each in enumerate(results) if each is not None} - set(kept)
    plan = [(sorted(shared.intersection(pack)), _ONE_PACK) for pack in packs]
    plan.append((sorted(shared.difference(*packs)), None))
    # Backpropagation yields the last gradients first.
    for places, options in sorted((each for each in plan if each[0]), key=lambda each: -each[0][0]):
        sent, contexts = zip(*(codec.encode(results[index]) for index in places), strict=True)
        if codec.adasum:
            reduced = adasum(launcher, sent)
        else:
            reduced = launcher.batch_all_reduce(
                sent, reduction, options, integer_mean_is_float=False
            )
        for index, value, context in zip(places, reduced, contexts, strict=True):
            results[index] = codec.decode(value, context)
    return results


def reduce_to_shards(
    launcher: CollectiveReplicaLauncher,
    gradients: Mapping[int, tf.Tensor],
    codec: GradientCodec,
    layouts: Mapping[int, shard.Sharded],
) -> dict[int, tf.Tensor]:
    """Sums dense gradients as `reduce_gradients` does, but returns only this replica's shards."""
    own = [tf.ensure_shape(each, layouts[key].shape) for key, each in gradients.items()]
    wanted = [layouts[key] for key in gradients]
    if codec.is_elementwise:
        sent, contexts = zip(*map(codec.encode, own), strict=True)
        shards = list(map(codec.decode, shard.reduce_scatter(launcher, sent, wanted), contexts))
    else:
        totals = zip(wanted, reduce_gradients(launcher, own, codec), strict=True)
        shards = [layout.cut(total, launcher.rank) for layout, total in totals]
    return dict(zip(gradients, shards, strict=True))


def sum_rows(
    launcher: CollectiveReplicaLauncher,
    slices: tf.IndexedSlices,
    shape: tf.TensorShape,
    codec: GradientCodec,
) -> tf.IndexedSlices:
    """Sums a sparse gradient of a table of this `shape`, for a caller that will add up its rows.

    If all replicas' rows together are larger than the table, the table travels in their place, and
    the result has each of its rows once.
    """
    ids = tf.convert_to_tensor(slices.indices)

    def gathered() -> tuple[tf.Tensor, tf.Tensor]:
        [total] = reduce_gradients(launcher, [slices], codec)
        assert isinstance(total, tf.IndexedSlices)
        return total.values, total.indices

    def dense() -> tuple[tf.Tensor, tf.Tensor]:
        own = tf.math.unsorted_segment_sum(slices.values, ids, shape[0])
        return reduce_gradients(launcher, [own], codec)[0], tf.range(shape[0], dtype=ids.dtype)

    most_rows = shape.num_elements() / (shape[1:].num_elements() + 1)  # A row comes with its id.
    if is_for_xla():  # There all replicas have equally many.
        rows = dense() if (ids.shape[0] or 0) * launcher.size > most_rows else gathered()
    else:
        [count] = launcher.all_reduce([tf.cast(tf.size(ids), tf.float32)], "sum", "sparse rows")
        rows = tf.cond(count > most_rows, dense, gathered)
    return tf.IndexedSlices(*rows, slices.dense_shape)


def are_finite_everywhere(group: Group, are_finite_here: tf.Tensor) -> tf.Tensor:
    """Whether no replica's gradients have overflowed, so that all skip a step or none does."""
    # Counting overflows lets a rank that has joined, and sends zeros, agree to the step.
    return tf.equal(group.all_reduce(tf.cast(~are_finite_here, tf.float32)), 0)
