"""Handles SIGTERM in this process only, and not in those that it forks.

A child that put the signal off could not be ended, and `multiprocessing` would wait for it forever.
"""

import contextlib
import os
import signal
import threading
import types
from collections.abc import Callable, Iterator


class _Handler:
    """Calls `note`, and then the program's own handler if there is one."""

    def __init__(self, note: Callable[[], None]) -> None:
        self._note, self.previous = note, signal.getsignal(signal.SIGTERM)

    def __call__(self, number: int, frame: types.FrameType | None) -> None:
        self._note()
        if callable(self.previous):
            self.previous(number, frame)


@contextlib.contextmanager
def caught(note: Callable[[], None]) -> Iterator[None]:
    """Makes SIGTERM call `note` during the block, where Python can and it is not ignored."""
    handler = _Handler(note)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or handler.previous in (None, signal.SIG_IGN):
        yield
        return
    signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler.previous)


_forking = threading.local()


def _hold() -> None:
    """Blocks the signal during a fork. Python drops one that a child gets before it is set up."""
    if isinstance(signal.getsignal(signal.SIGTERM), _Handler):
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _give_back() -> None:
    while isinstance(handler := signal.getsignal(signal.SIGTERM), _Handler):
        signal.signal(signal.SIGTERM, handler.previous)
    _release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_give_back)
