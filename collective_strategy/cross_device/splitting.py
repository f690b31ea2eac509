"""Splits the communicators of a group."""

import concurrent.futures
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from collective_strategy import native
from collective_strategy.cross_device import error_types
from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher
from collective_strategy.cross_device.shared_errors import open_reports, report
from collective_strategy.cross_device.workers import exchange_now

if TYPE_CHECKING:
    from collective_strategy.cross_device.group import Group

_COLORS = range(2**31)


def split_by_color(
    group: "Group", color_of: Callable[[int], int | None]
) -> list[native.Communicator | None]:
    """Returns each local replica's communicator with the replicas of its color, or None if its
    color is None. A bad color raises on every worker."""
    outcome: bytes | Exception = b""
    try:
        colors = [_checked(color_of(each.rank)) for each in group.launchers]
    except Exception as error:
        outcome = error
    # This also shows that the queues are idle, which the split itself does not go through.
    reports = exchange_now(group, report(outcome), "splitting a group")
    open_reports(zip(group.workers, reports, strict=True), "gave a bad color")
    with concurrent.futures.ThreadPoolExecutor(len(colors), "split") as pool:
        others = [
            pool.submit(_split, *each) for each in zip(group.launchers[1:], colors[1:], strict=True)
        ]
        # The first on this thread, where Ctrl-C can end it.
        return [_split(group.launchers[0], colors[0]), *(each.result() for each in others)]


def split_off(group: "Group", ranks: Sequence[int]) -> list[native.Communicator | None]:
    """Returns each local replica's communicator with the `ranks`, or None if it is not among them.

    The workers must have agreed on the ranks, so that bad ones raise a ValueError on all.
    """
    size = group.size
    if not (ranks and len(set(ranks)) == len(ranks) and set(ranks) <= set(range(size))):
        raise ValueError(
            f"The ranks {ranks} must be distinct, from 0 to {size - 1}, and at least one."
        )
    return split_by_color(group, lambda rank: 0 if rank in ranks else None)


def _checked(color: object) -> int | None:
    if color is None:
        return None
    if not (isinstance(color, numbers.Integral) and int(color) in _COLORS):
        raise ValueError(f"{color!r} is not None or an integer in [0, 2**31).")
    return int(color)


def _split(launcher: CollectiveReplicaLauncher, color: int | None) -> native.Communicator | None:
    if not (
        launcher.has_queue and launcher.communicator
    ):  # The replica is a group by itself already.
        return None
    try:
        return launcher.communicator.split(color, launcher.rank)
    except native.Error as error:
        raise error_types.as_op_error(error, launcher.queue_key) from None
