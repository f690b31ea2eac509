"""Collectives whose results are needed together, such as the packs of a step's gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device.library import raw_ops


class Call(NamedTuple):
    """An all-reduce of a pack, or with no `reduction` an all-gather of one tensor's rows."""

    tensors: Sequence[tf.Tensor]
    label: str
    reduction: str | None = None


def start_then_await(
    launch: Callable[..., list[tf.Tensor]], calls: Sequence[Call], timeout: float
) -> list[list[tf.Tensor]]:
    """Adds ops that queue each call on NCCL's stream as soon as its tensors' kernels are queued.

    No op waits between them, so all overlap the work that produces the later ones. The host waits
    once, after the last.
    """
    pending: list[list[tf.Tensor]] = []
    # What follows it is the indices of sparse gradients, which backprop does not compute.
    last_computed = max(
        (index for index, call in enumerate(calls) if not call.tensors[0].dtype.is_integer),
        default=0,
    )
    for index, (tensors, label, reduction) in enumerate(calls):
        if pending and index == last_computed:
            _hold_back(tensors, pending[-1][0].op)
        place = {"index": index, "deferred": index < len(calls) - 1}
        if reduction:
            op = raw_ops.collective_strategy_start_all_reduce
            pending.append(
                launch(op, label, timeout, tensors=tensors, reduction=reduction, **place)
            )
        else:
            op = raw_ops.collective_strategy_start_all_gather
            pending.append([launch(op, label, timeout, tensor=tensors[0], axis=0, **place)])
    return [
        launch(raw_ops.collective_strategy_await, call.label, timeout, tensors=tensors, index=index)
        for index, (call, tensors) in enumerate(zip(calls, pending, strict=True))
    ]


def _hold_back(tensors: Sequence[tf.Tensor], start: tf.Operation) -> None:
    """Makes the work that only `tensors` need come after `start`, which takes no time.

    TensorFlow queues kernels breadth first, and would often reach the end of backprop before the
    start of the last pack but one, which would then overlap nothing. Ops that have a side effect or
    another consumer are left alone, so this cannot make a cycle.
    """
    needed = {each.op for each in tensors if tf.is_symbolic_tensor(each)}
    own: list[tf.Operation] = []
    shared: set[tf.Operation] = set()
    for op in reversed(start.graph.get_operations()):  # Each comes after all its consumers.
        sources = [each.op for each in op.inputs]
        if op in needed and op not in shared and sources and not op._is_stateful:
            own.append(op)
            needed.update(sources)
            shared.update(op.control_inputs)
        else:
            shared.update(sources, op.control_inputs)
    floating = {op for op in own if op.outputs[0].dtype.is_floating}
    for op in floating:
        if not any(each.op in floating for each in op.inputs):
            op._add_control_input(start)
