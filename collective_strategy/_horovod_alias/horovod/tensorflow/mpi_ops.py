"""Offers the collectives and the queries under the module in which Horovod defines them."""

import tensorflow as tf

from collective_strategy.cross_device.values import TensorLike
from collective_strategy.horovod import *  # noqa: F403
from collective_strategy.horovod import ProcessSet, Sum, allreduce, global_process_set


def _allreduce(
    tensor: TensorLike,
    name: str | None = None,
    op: int = Sum,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor:
    """Does `allreduce`, but sums by default. Libraries that compress gradients import it."""
    return allreduce(
        tensor,
        op=op,
        prescale_factor=prescale_factor,
        postscale_factor=postscale_factor,
        name=name,
        process_set=process_set,
    )
