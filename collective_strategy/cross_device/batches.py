"""Collectives whose results are needed together, such as the packs of a step's gradients."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import is_for_xla

_MOST_BYTES_AHEAD = 32 << 20


class Cuts(NamedTuple):
    """How the tensors of a pack are cut into a shard for each replica."""

    counts: tuple[int, ...]  # Each replica's elements of the first tensor, then of the second.
    shapes: tuple[tuple[int, ...], ...]  # Of the results.


class Call(NamedTuple):
    """An all-reduce of a pack, or with no `reduction` an all-gather of one tensor's rows.

    With `cuts` it is a pack's reduce-scatter, which sums, or with no `reduction` its all-gather.
    """

    tensors: Sequence[tf.Tensor]
    label: str
    reduction: str | None = None
    cuts: Cuts | None = None
    into: Sequence[tf.Tensor] = ()  # Handles of variables on a CPU, to take a gathered pack.

    @property
    def scattered_bytes(self) -> int:
        """The size of the tensors of a reduce-scatter, and 0 for any other call."""
        counts = self.cuts.counts if self.cuts and self.reduction else ()
        return sum(counts) * self.tensors[0].dtype.size

    @property
    def can_be_started(self) -> bool:
        """Whether the call can be queued by one op, and awaited by another."""
        if self.cuts:  # XLA reuses an input's memory as soon as the op that starts it returns.
            return bool(self.reduction) and not is_for_xla()
        return self.tensors[0].dtype != tf.string


def in_turn(
    make_call: Callable[[Call], list[tf.Tensor]], calls: Sequence[Call]
) -> list[list[tf.Tensor]]:
    """Adds an op for each call, and keeps backpropagation from running far ahead of them.

    A reduce-scatter frees most of its gradients' memory, which is of no use once all exist.
    """
    ends = list(itertools.accumulate(each.scattered_bytes for each in calls))
    if not ends or ends[-1] <= _MOST_BYTES_AHEAD or tf.executing_eagerly():
        return list(map(make_call, calls))
    results: list[list[tf.Tensor]] = []
    for index, (call, work) in enumerate(zip(calls, _first_work(calls), strict=True)):
        # The last call that must have ended. The one before this may always go on meanwhile.
        ended = min(bisect.bisect_left(ends, ends[index] - _MOST_BYTES_AHEAD), index - 2)
        if ends[index] > _MOST_BYTES_AHEAD and ended >= 0:
            _hold_back(work, results[ended][0].op)
        results.append(make_call(call))
    return results


def start_then_await(
    launch: Callable[..., list[tf.Tensor]], calls: Sequence[Call], timeout: float, on_gpu: bool
) -> list[list[tf.Tensor]]:
    """Adds ops that queue each call as soon as it can be, and then ops that await them all.

    No op waits between them, so all overlap the work that produces the later ones. TensorFlow would
    often put a start off until that work is done, so the work is made to follow the start, which
    takes no time. On a GPU, where kernels are only queued, that is needed only for the last.
    """
    # What follows it is the indices of sparse gradients, which backprop does not compute.
    last_computed = max(
        (index for index, call in enumerate(calls) if not call.tensors[0].dtype.is_integer),
        default=0,
    )
    results: list[list[tf.Tensor]] = []
    pending: list[list[tf.Tensor]] = []
    latest_start, scattered_bytes = None, 0
    for number, (call, work) in enumerate(zip(calls, _first_work(calls), strict=True)):
        if latest_start and (number == last_computed or not on_gpu):
            _hold_back(work, latest_start)
        scattered_bytes += call.scattered_bytes
        # On a CPU a batch ends early, to keep backpropagation from running far ahead.
        is_last = number == len(calls) - 1 or (not on_gpu and scattered_bytes > _MOST_BYTES_AHEAD)
        pending.append(_start(launch, call, timeout, index=len(pending), deferred=not is_last))
        latest_start = pending[-1][0].op
        if is_last:
            op, started = raw_ops.collective_strategy_await, calls[len(results) :]
            results += [
                launch(op, started[index].label, timeout, tensors=tensors, index=index)
                for index, tensors in enumerate(pending)
            ]
            pending, scattered_bytes = [], 0
    return results


def _start(
    launch: Callable[..., list[tf.Tensor]], call: Call, timeout: float, **place: int
) -> list[tf.Tensor]:
    tensors, label, reduction, cuts, _ = call
    if cuts:
        op = raw_ops.collective_strategy_start_reduce_scatter_pack
        return launch(op, label, timeout, tensors=tensors, **cuts._asdict(), **place)
    if reduction:
        op = raw_ops.collective_strategy_start_all_reduce
        return launch(op, label, timeout, tensors=tensors, reduction=reduction, **place)
    op = raw_ops.collective_strategy_start_all_gather
    return [launch(op, label, timeout, tensor=tensors[0], axis=0, **place)]


def _first_work(calls: Sequence[Call]) -> list[list[tf.Operation]]:
    """Returns, for each call, the first ops of the work that only it and later calls need.

    Those can be made to wait for an earlier call with no risk of a cycle, because an op does not
    count if it has a side effect or any other consumer.
    """
    graph, other = tf.compat.v1.get_default_graph(), -1
    first_use: dict[tf.Operation, int] = {}
    for number, call in reversed(list(enumerate(calls))):
        first_use.update((each.op, number) for each in call.tensors if tf.is_symbolic_tensor(each))
    for op in reversed(graph.get_operations()):  # Each comes after all its consumers.
        if op not in first_use or op._is_stateful or not op.inputs:
            first_use[op] = other
        for each in op.inputs:
            first_use[each.op] = min(first_use.get(each.op, len(calls)), first_use[op])
        first_use.update(dict.fromkeys(op.control_inputs, other))
    found: list[list[tf.Operation]] = [[] for _ in calls]
    for op, number in first_use.items():
        if number != other and op.graph is graph and op.outputs[0].dtype.is_floating:
            earlier = (first_use[each.op] for each in op.inputs if each.dtype.is_floating)
            found[number] += [] if number in earlier else [op]
    return found


def _hold_back(work: Sequence[tf.Operation], earlier: tf.Operation) -> None:
    for op in work:
        op._add_control_input(earlier)
