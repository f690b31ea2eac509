"""Sends rows between workers, over the transport that tensors take on the host."""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import trade
from collective_strategy.distribute.input.splitting import lengths_of, split_batch


def fingerprint(batch: object) -> tf.Tensor:
    """Returns eight bytes that stand for the shapes and contents of the tensors in `batch`."""
    return raw_ops.collective_strategy_batch_fingerprint(_components(batch))


def pack(value: object) -> tf.Tensor:
    """Returns one string that holds all tensors of `value`."""
    return raw_ops.collective_strategy_batch_pack(_components(value))


def unpack(parcel: tf.Tensor, specs: Sequence[Nest]) -> list[Nest]:
    """Returns what `pack` was given, which must fit `specs`."""
    flat = tf.nest.flatten(specs, expand_composites=True)
    parts = raw_ops.collective_strategy_batch_unpack(parcel, T=[each.dtype for each in flat])
    for index, (part, each) in enumerate(zip(parts, flat, strict=True)):
        if not (tf.executing_eagerly() and each.shape.is_compatible_with(part.shape)):
            parts[index] = tf.ensure_shape(part, each.shape)
    return tf.nest.pack_sequence_as(list(specs), parts, expand_composites=True)


def for_each_worker(group: Group, batch: Nest) -> tf.Tensor:
    """Cuts a batch up. Returns for each worker a parcel of its replicas' rows, and `lengths_of`."""
    rows, lengths = split_batch(batch, range(group.size), group.size), lengths_of(batch)
    owners = list(zip(rows, group.launchers[0].workers, strict=True))
    shares = [[own for own, owner in owners if owner == worker] for worker in group.workers]
    return tf.stack([pack((each, lengths)) for each in shares])


def from_all_replicas(
    group: Group, own: Sequence[Sequence[Nest]], specs: Sequence[Nest]
) -> list[list[Nest]]:
    """Returns every replica's values, given each local one's. All workers must call it."""
    message = pack(tf.stack(list(map(pack, own))))
    received = trade(group, tf.fill([group.num_workers], message), "the replicas' rows")
    of_workers = [unpack(each, [tf.TensorSpec([None], tf.string)]) for each in received]
    return [unpack(each, specs) for each in tf.concat(tf.nest.flatten(of_workers), 0)]


def _components(value: object) -> list[tf.Tensor]:
    return [each for each in tf.nest.flatten(value, expand_composites=True) if each is not None]
