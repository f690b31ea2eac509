"""When to stop a job's workers, and with which signal."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence

from collective_strategy.cli.events import Failure, Outcome

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
REPORT_SECONDS = 2  # After a failure, for the others to notice it and say so.
_EXIT_SECONDS = 10  # After a signal, or for the cause of a failure to finish exiting.
_SAVE_SECONDS = 60  # After a SIGTERM from outside, on which a job may save a backup.


class Stopper:
    """Turns failures, and the signals that `run` gets, into signals for the workers."""

    def __init__(self, signals: list[int]) -> None:
        self.has_begun = False  # A worker that fails from then on has only done as it was told.
        self._signals, self._forwarded = signals, 0
        self._stop_at = self._kill_at = math.inf

    def note(self, failure: Failure) -> None:
        grace = _EXIT_SECONDS if failure.is_victim else REPORT_SECONDS
        self._stop_at = min(self._stop_at, time.monotonic() + grace)

    def due_signal(self) -> int | None:
        """Returns the signal to send to all workers now, if any."""
        now = time.monotonic()
        if self._forwarded < len(self._signals):
            # The first signal is passed on, and a second one kills.
            number = signal.SIGKILL if self._forwarded else self._signals[0]
            self._forwarded += 1
        elif now >= self._kill_at:
            number, self._kill_at = signal.SIGKILL, math.inf
        elif now >= self._stop_at and not self.has_begun:
            number = signal.SIGTERM
        else:
            return None
        grace = _SAVE_SECONDS if self._signals == [signal.SIGTERM] else _EXIT_SECONDS
        self.has_begun, self._kill_at = True, min(self._kill_at, now + grace)
        return number

    def outcome(self, failures: Sequence[Failure], any_failed: bool) -> Outcome:
        """Sums up, once all have ended. `any_failed` also counts those that were told to stop."""
        if self._signals:
            return Outcome(128 + self._signals[0] if any_failed else 0, failures)
        cause = Outcome(0, failures).cause
        return Outcome(cause.exit_code if cause else 0, failures)


@contextlib.contextmanager
def collecting_signals() -> Iterator[list[int]]:
    """Yields a list that collects the signals that would otherwise end this process.

    Only the main thread can get signals, so in any other the list stays empty.
    """
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _FORWARDED
        if threading.current_thread() is threading.main_thread()
        # Under nohup, a hang-up must not end the job.
        and not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN)
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
