"""Makes values whole: reduces partial ones and gathers the others, in few collectives."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device import CollectiveReplicaLauncher, packing
from collective_strategy.cross_device.batches import Call
from collective_strategy.cross_device.ordering import HOST, is_for_xla
from collective_strategy.gradients import shard
from collective_strategy.partition.layouts import FINE_SUM, FIRST, MAX, MIN, SUM, Layout, Split
from collective_strategy.partition.program import Shape
from collective_strategy.partition.rows import Rows, length_of, stretch

_REDUCIBLE = (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.int32, tf.int64)
_LOW_BITS = 37  # Of a float64's 53. Numbers with only the other 16 add up exactly in float32.


class Held(NamedTuple):
    tensor: tf.Tensor
    layout: Layout
    shape: Shape  # As traced, which is the same on every replica.


def make_whole(
    launcher: CollectiveReplicaLauncher, rows: Rows, values: Sequence[Held]
) -> list[tf.Tensor]:
    """Returns each of `values` whole.

    `values` are in the order in which they get ready, which is the order that they are sent.
    """
    if any(each.layout is FINE_SUM for each in values):
        return _with_fine_sums_as_one(launcher, rows, values)
    options = launcher.settings.options
    timeout = options.timeout_seconds or 0
    results = [each.tensor for each in values]
    by_reduction: dict[str, list[tuple[int, tf.Tensor]]] = collections.defaultdict(list)
    gathers: list[tuple[int, Split]] = []
    sharded: dict[int, shard.Sharded] = {}
    for index, (tensor, layout, _) in enumerate(values):
        if isinstance(layout, shard.Sharded):
            sharded[index] = layout
        elif isinstance(layout, Split):
            gathers.append((index, layout))
        elif layout is FIRST and tensor.dtype not in (*_REDUCIBLE, tf.bool):
            results[index] = launcher.broadcast(tensor, 0, "a value of a step", timeout)
        else:
            reduction, encoded = _encode(tensor, layout, rows.rank)
            by_reduction[reduction].insert(0, (index, encoded))  # Packs fill from the end.

    calls, members = [], []
    for reduction, entries in by_reduction.items():
        specs = [tf.TensorSpec(values[index].shape, each.dtype) for index, each in entries]
        for pack in packing.plan_packs(specs, launcher.bytes_per_pack(options)):
            label = f"{reduction.upper()} of a step's {len(entries)} value(s), from {pack[0]}"
            calls.append(Call([entries[place][1] for place in pack], label, reduction))
            members.append([entries[place][0] for place in pack])
    gathers.sort(key=lambda each: values[each[0]].tensor.dtype.is_integer)  # Indices come last.
    for number, (index, split) in enumerate(gathers):
        calls.append(Call([_to_send(rows, results[index], split)], f"a step's rows {number}"))

    received = iter(launcher.make_calls(calls, timeout))
    for pack in members:
        for index, total in zip(pack, next(received), strict=True):
            results[index] = _decode(total, values[index])
    for index, split in gathers:
        results[index] = _in_batch_order(rows, next(received)[0], results[index], split)
    whole = shard.all_gather(launcher, [results[i] for i in sharded], list(sharded.values()))
    for index, tensor in zip(sharded, whole, strict=True):
        results[index] = tensor
    return results


def _with_fine_sums_as_one(
    launcher: CollectiveReplicaLauncher, rows: Rows, values: Sequence[Held]
) -> list[tf.Tensor]:
    """Does `make_whole` with all the fine sums, which are vectors, sent as one tensor.

    Each number travels as two float32s, so that it fits into the gradients' pack.
    """
    fine = [each.tensor for each in values if each.layout is FINE_SUM]
    combined = tf.concat(fine, 0)
    high = tf.bitcast(tf.bitcast(combined, tf.int64) & -(1 << _LOW_BITS), tf.float64)
    pair = Held(tf.cast(tf.stack([high, combined - high]), tf.float32), SUM, (2, combined.shape[0]))
    others = [each for each in values if each.layout is not FINE_SUM]
    place = max(i for i, each in enumerate(values) if each.layout is FINE_SUM) + 1 - len(fine)
    results = make_whole(launcher, rows, [*others[:place], pair, *others[place:]])
    total = tf.reduce_sum(tf.cast(results.pop(place), tf.float64), 0)
    totals, rest = iter(tf.split(total, [each.shape[0] for each in fine])), iter(results)
    return [next(totals if each.layout is FINE_SUM else rest) for each in values]


def from_first_replica(
    launcher: CollectiveReplicaLauncher, tensor: tf.Tensor | None, dtype: tf.DType
) -> tf.Tensor:
    """Returns rank 0's tensor, whose shape the others need not know."""
    with tf.device(HOST):
        message = tf.io.serialize_tensor(tensor) if launcher.rank == 0 else tf.constant("")
        return tf.io.parse_tensor(launcher.exchange(message, "a result from Python")[0], dtype)


def _encode(tensor: tf.Tensor, layout: Layout, rank: int) -> tuple[str, tf.Tensor]:
    """Turns what it can into a sum of float32, which travels with the gradients."""
    if layout is FIRST:
        tensor, layout = tf.zeros_like(tensor) if rank else tensor, SUM
    if tensor.dtype == tf.bool:
        return "sum", tf.cast(~tensor if layout is MIN else tensor, tf.float32)
    if tensor.dtype.is_complex:
        return "sum", tf.stack([tf.math.real(tensor), tf.math.imag(tensor)])
    if tensor.dtype not in _REDUCIBLE:
        tensor = tf.cast(tensor, tf.int64)
    return "max" if layout is MAX else "min" if layout is MIN else "sum", tensor


def _decode(total: tf.Tensor, own: Held) -> tf.Tensor:
    if own.tensor.dtype == tf.bool:
        return tf.equal(total, 0) if own.layout is MIN else total > 0
    if own.tensor.dtype.is_complex:
        return tf.complex(total[0], total[1])
    return tf.cast(total, own.tensor.dtype)


def _to_send(rows: Rows, own: tf.Tensor, split: Split) -> tf.Tensor:
    """Moves the rows to the first axis, and pads them for XLA, which gathers only equal shapes."""
    own = _swap_with_first(own, split.axis)
    if not is_for_xla() or rows.count == max(rows.counts):
        return own
    missing = length_of(own, 0) // rows.count * (max(rows.counts) - rows.count)
    return tf.pad(own, [[0, missing]] + [[0, 0]] * (own.shape.rank - 1))


def _in_batch_order(rows: Rows, gathered: tf.Tensor, own: tf.Tensor, split: Split) -> tf.Tensor:
    """Reorders gathered rows from replica after replica, to segment after segment."""
    is_padded = is_for_xla() and len(set(rows.counts)) > 1
    if is_padded or len(split.segments) > 1:
        counts, weight = rows.counts, sum(split.segments)
        unit = length_of(own, split.axis) // (rows.count * weight)
        sent = [max(counts)] * len(counts) if is_padded else counts
        starts = list(itertools.accumulate((each * weight for each in sent), initial=0))
        edges = itertools.pairwise(itertools.accumulate(split.segments, initial=0))
        pieces = [
            stretch(gathered, 0, unit * (start + first * count), unit * (start + stop * count))
            for first, stop in edges
            for start, count in zip(starts, counts, strict=False)
        ]
        gathered = tf.concat(pieces, 0)
    return _swap_with_first(gathered, split.axis)


def _swap_with_first(tensor: tf.Tensor, axis: int) -> tf.Tensor:
    if axis == 0:
        return tensor
    rest = tf.range(axis + 1, tf.rank(tensor))
    return tf.transpose(tensor, tf.concat([[axis, *range(1, axis), 0], rest], 0))
