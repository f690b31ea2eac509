"""Says which calls are the main thread's. Those fail once a peer's main thread has ended."""

import sys
import threading

import tensorflow as tf

from collective_strategy import _main_thread, native
from collective_strategy.cross_device import direct_calls
from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher, _launchers
from collective_strategy.cross_device.ordering import Ordering, on_behalf_of


def _ordering_of(launcher: CollectiveReplicaLauncher) -> Ordering | None:
    """Returns None before the launcher's first op, where asking would claim it for this thread."""
    return launcher._builder.ordering if "_builder" in vars(launcher) else None


def _find_owners() -> list[threading.Thread]:
    launchers = [each for weak in _launchers.valuerefs() if (each := weak()) and each.communicator]
    return [ordering._own_thread for each in launchers if (ordering := _ordering_of(each))]


def _is_main_lane(queue_key: int, lane: bytes) -> bool:
    """Whether the main thread is the one that waits in `lane`. The queue's thread asks."""
    if lane.startswith(b"graph op"):  # Any thread can run a v1 graph.
        return _is_main_thread_in(tf.compat.v1.Session.__module__)
    launcher = _launchers.get(queue_key)
    if ordering := launcher and _ordering_of(launcher):
        with on_behalf_of(threading.main_thread()):
            return lane == ordering.thread_lane()
    return _is_main_thread_in(direct_calls.__name__)  # Until the first op, all share one lane.


def _is_main_thread_in(module: str) -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return frame is not None and frame.f_globals.get("__name__") == module


_main_thread.find_owners = _find_owners
native._set_main_lane_test(_is_main_lane)
