"""Calls that Python makes on all of a worker's replicas at once, without the cost of an op."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.cross_device import error_types
from collective_strategy.cross_device.launcher import (
    CollectiveReplicaLauncher,
    require_workers_together,
    workers_apart,
)
from collective_strategy.cross_device.ordering import OWN_LANE
from collective_strategy.devices.gpu_visibility import have_devices_started


def exchange_now(
    launchers: Sequence[CollectiveReplicaLauncher], message: bytes, label: str
) -> list[bytes]:
    """Makes an eager `exchange`.

    All but the first send nothing. It does not make TensorFlow start its devices.
    """
    require_workers_together(launchers)
    members = [each for each in launchers if each.has_queue]
    if not members:
        return [message]
    with _without_op(members) as (queues, lane):
        return native._exchange(queues, message, lane, label)


def roll_call(
    launchers: Sequence[CollectiveReplicaLauncher], label: str, patience: float | None
) -> bool:
    """Returns whether all workers make this call next. One that makes another does not notice.

    Args:
        patience: The seconds after which a worker that makes no call at all counts as absent.
            With None, that is an error once the group's timeout has passed.
    """
    if workers_apart.get() or launchers[0].has_ended:
        return False
    try:
        with _without_op(launchers) as (queues, lane):
            return native._roll_call(queues, lane, label, patience)
    except tf.errors.OpError as error:
        if error.cause != "left":
            raise
        return False


@contextlib.contextmanager
def _without_op(
    launchers: Sequence[CollectiveReplicaLauncher],
) -> Iterator[tuple[list[native._Queue], bytes]]:
    """Yields the queues and this thread's lane for a native call, and converts its errors."""
    if have_devices_started() and _tf.context.is_async():
        _tf.context.async_wait()  # This thread's earlier ops may not have started.
    first = launchers[0]
    lane = first._builder.ordering.thread_lane() if "_builder" in vars(first) else OWN_LANE
    try:
        yield [each._queue for each in launchers], lane
    except native.Error as error:
        raise error_types.as_op_error(error, first.queue_key) from None
