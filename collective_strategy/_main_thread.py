"""Tells a worker's jobs when its main thread has ended, but its process has to wait for others.

Python runs no exit handler until the threads that are not daemons have ended. The worker cannot
just leave its jobs sooner, because such a thread may be the one that trains. So it *retires*: it
stays, and only a peer whose own main thread waits for it gives up.
"""

import contextlib
import dis
import importlib
import multiprocessing
import sys
import threading
from collections.abc import Callable
from types import FrameType

# Returns the threads that have taken a group as their own. `cross_device` sets it.
find_owners: Callable[[], list[threading.Thread]] = list


def watch(retire: Callable[[bool], None]) -> None:
    """Has the main thread call `retire` as it ends, with whether the peers should be told."""
    # A list, so that the frame and its variables need not outlive the hook.
    program = [_outermost(sys._current_frames().get(threading.main_thread().ident or 0))]

    def on_end() -> None:
        has_exited = bool(program) and _has_exited(program.pop())
        retire(_is_held_up() and _has_no_successor(has_exited))

    # It is raised if the main thread has already ended, which then was in no job.
    with contextlib.suppress(RuntimeError):
        # The last hook runs first, and those of these modules wait for their pools.
        for pools in ("thread", "process"):
            importlib.import_module(f"concurrent.futures.{pools}")
        threading._register_atexit(on_end)  # type: ignore[attr-defined]


def _outermost(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_back:
        frame = frame.f_back
    return frame


def _has_exited(program: FrameType | None) -> bool:
    """Whether the program stopped short of its end, as by SystemExit, which has no hook."""
    if program is None:
        return False
    return not dis.opname[program.f_code.co_code[program.f_lasti]].startswith("RETURN_")


def _is_held_up() -> bool:
    """Whether Python will wait for a thread or a child process before it exits."""
    threads = [each for each in threading.enumerate() if each is not threading.main_thread()]
    children = multiprocessing.active_children()
    return not (all(each.daemon for each in threads) and all(each.daemon for each in children))


def _has_no_successor(has_exited: bool) -> bool:
    """Whether no other thread can be expected to make the calls that the peers' main threads do.

    A group that no thread has taken, like a native communicator, is open to any.
    """
    owners = [each for each in find_owners() if each.is_alive()]
    if owners:
        return all(each is threading.main_thread() for each in owners)
    return has_exited
