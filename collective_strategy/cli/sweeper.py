"""Removes what workers leave behind, also when `run` is killed and cannot do so itself.

For that, this file runs as a script in a process of its own, which wakes when the pipe from `run`
closes. It imports only the standard library, so that it starts at once and stays small.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_ENTRY = "session-"
_SWEEP_SECONDS = 5


@contextlib.contextmanager
def standing_by(scratch: Path) -> Iterator[None]:
    """If this process dies in the block, sweeps the enrolled workers and removes `scratch`."""
    command = [sys.executable, "-I", "-S", __file__, str(scratch)]
    # In its own session, it is spared by a signal to the whole process group of `run`.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as sweeper:
        try:
            yield
        finally:
            sweeper.kill()


def enrol(scratch: Path) -> None:
    """Lists the session that this process leads, for the sweeper.

    A worker calls it before its exec. Until then it holds the pipe open, so none can be missed.
    """
    (scratch / f"{_ENTRY}{os.getpid()}").touch()


def sweep(scratch: Path, session: int) -> None:
    """Kills a worker's session, deletes its shared memory, and takes it off the list.

    Its process group would not do: `timeout` and shells with job control make new ones.
    """
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(session, signal.SIGKILL)
    groups = {session}
    killed: set[int] = set()
    deadline = time.monotonic() + _SWEEP_SECONDS
    # One may have forked since it was listed.
    while (found := set(_members(session)) - killed) and time.monotonic() < deadline:
        for pid in found:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                groups.add(os.getpgid(pid))
                os.kill(pid, signal.SIGKILL)
        killed |= found
    for group in groups:
        for segment in Path("/dev/shm").glob(f"collective-strategy-{group}-*"):
            segment.unlink(missing_ok=True)
    (scratch / f"{_ENTRY}{session}").unlink(missing_ok=True)


def _members(session: int) -> Iterator[int]:
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == session:
                yield pid


def _sweep_after_run(scratch: Path) -> None:
    sys.stdin.buffer.read()  # Nothing is written, so it lasts as long as `run` does.
    for entry in list(scratch.glob(f"{_ENTRY}*")):
        sweep(scratch, int(entry.name.removeprefix(_ENTRY)))
    shutil.rmtree(scratch)


if __name__ == "__main__":
    _sweep_after_run(Path(sys.argv[1]))
