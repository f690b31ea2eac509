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
    pending = []
    for index, (tensors, label, reduction) in enumerate(calls):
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
