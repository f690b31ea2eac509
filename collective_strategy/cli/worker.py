"""One worker process, as the `run` on its host sees it."""

import contextlib
import ctypes
import dataclasses
import fcntl
import os
import signal
import struct
import subprocess
import termios
import tty
from collections.abc import Mapping, Sequence
from pathlib import Path

from collective_strategy import _debugger
from collective_strategy.cli import sweeper
from collective_strategy.cli.events import Failure, Terminals

_PR_SET_PDEATHSIG = 1


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to start one worker. `cores` is None for a worker that may use them all."""

    rank: int
    command: Sequence[str]
    environment: Mapping[str, str]
    cores: Sequence[int] | None


class Worker:
    """A worker process, which is killed along with its children if `run` dies.

    It leads its own process group, so that a signal reaches it once, along with its children.

    Attributes:
        outputs: The descriptors from which to read its standard output and its standard error.
    """

    def __init__(self, plan: Plan, name: str, scratch: Path, terminals: Terminals) -> None:
        self.rank, self.name = plan.rank, name
        self.code: int | None = None  # As `subprocess` gives it, once the end has been seen.
        self._scratch = scratch
        self._victim_file = scratch / f"victim-{plan.rank}"
        prctl = ctypes.CDLL(None).prctl

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            sweeper.enrol(scratch)
            if plan.cores:
                os.sched_setaffinity(0, plan.cores)

        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            channels = [_open_channel(size, ours, theirs) for size in terminals]
            self.outputs = [reading for reading, _ in channels]
            self.process = subprocess.Popen(
                plan.command,
                env={
                    **plan.environment,
                    "COLLECTIVE_VICTIM_FILE": str(self._victim_file),
                    _debugger.FOLDER: str(scratch),
                    _debugger.WORKER: name,
                },
                stdin=subprocess.DEVNULL if plan.rank else None,
                stdout=channels[0][1],
                stderr=channels[1][1],
                start_new_session=True,
                preexec_fn=prepare,
            )
            self._close_outputs = ours.pop_all().close

    @property
    def failure(self) -> Failure:
        """Describes its end, once that has been seen to be a failure."""
        code, is_victim = self.code or 0, self._victim_file.exists()
        if code >= 0:
            return Failure(self.name, code, f"exited with code {code}", is_victim)
        return Failure(self.name, 128 - code, f"was killed: {signal.strsignal(-code)}", is_victim)

    def has_just_ended(self) -> bool:
        """Checks whether the process has ended, and sets `code`. It is true only once.

        The process stays unreaped, so that its id cannot pass to one that is not ours.
        """
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        status = os.waitid(os.P_PID, self.process.pid, flags) if self.code is None else None
        if status:
            self.code = status.si_status if status.si_code == os.CLD_EXITED else -status.si_status
        return status is not None

    def send(self, number: int) -> None:
        """Sends a signal to the worker and its children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def remove(self) -> None:
        """Kills and reaps the worker, and deletes any shared memory that it has left."""
        sweeper.sweep(self._scratch, self.process.pid)
        self.process.wait()
        self._close_outputs()


def _open_channel(
    size: tuple[int, int] | None, ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> tuple[int, int]:
    """Returns our end and the worker's of a pipe, or of a terminal if it has a `size`."""
    reading, writing = os.openpty() if size else os.pipe()
    ours.callback(os.close, reading)
    theirs.callback(os.close, writing)
    if size:
        tty.setraw(writing)  # The user's own terminal will translate the line ends.
        fcntl.ioctl(writing, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    return reading, writing
