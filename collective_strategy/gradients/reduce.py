"""The one path by which the replicas' gradients are combined."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cross_device import CollectiveReplicaLauncher, Group
from collective_strategy.cross_device.values import Value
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


def are_finite_everywhere(group: Group, are_finite_here: tf.Tensor) -> tf.Tensor:
    """Whether no replica's gradients have overflowed, so that all skip a step or none does."""
    # Counting overflows lets a rank that has joined, and sends zeros, agree to the step.
    return tf.equal(group.all_reduce(tf.cast(~are_finite_here, tf.float32)), 0)
