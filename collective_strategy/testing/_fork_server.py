"""Starts workers in milliseconds, by forking a process that has imported TensorFlow and Keras."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing import reduction
from multiprocessing.connection import Pipe

from collective_strategy.cli.interpreter import python_running

_ANSWER_SECONDS = 300  # The first answer comes after TensorFlow's import.
_EXIT_SECONDS = 5


class ForkServer:
    """The test process's handle on one server. The constructor does not wait for its imports."""

    def __init__(self, environment: Mapping[str, str], module: str) -> None:
        """`module` has the workers' `main`. `environment` holds what is read during imports."""
        self._link, theirs = Pipe()
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                python_running(f"from {module} import main; main({theirs.fileno()}, forking=True)"),
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # So that it survives Ctrl-C, to end its workers.
            )

    @property
    def is_running(self) -> bool:
        return not self._link.closed and self._process.poll() is None

    def fork(self, environment: Mapping[str, str], connection: int, log: int) -> "ForkedProcess":
        """Starts a worker that serves `connection`, prints to `log` and has these variables too."""
        try:
            pid = self._ask(dict(environment), [connection, log])
        except (EOFError, OSError) as error:
            output = os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")
            raise RuntimeError(f"A worker could not be started:\n{output[-6000:]}") from error
        assert pid is not None
        return ForkedProcess(self, pid)

    def exit_code(self, pid: int) -> int | None:
        """Returns a worker's exit code as `subprocess` gives it, or None while it runs."""
        try:
            return self._ask(pid)
        except (EOFError, OSError):
            return -signal.SIGKILL  # Workers are killed when their server ends.

    def close(self) -> None:
        """Ends the server and all of its workers."""
        self._stop()
        self._log.close()

    def _stop(self) -> None:
        self._link.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()

    def _ask(self, request: dict[str, str] | int, descriptors: Sequence[int] = ()) -> int | None:
        with self._lock:
            try:
                self._link.send(request)
                for descriptor in descriptors:
                    reduction.send_handle(self._link, descriptor, self._process.pid)
                if not self._link.poll(_ANSWER_SECONDS):
                    raise TimeoutError(f"no answer in {_ANSWER_SECONDS} s")
                answer: int | None = self._link.recv()
                return answer
            except BaseException:
                self._stop()  # A late answer would be taken for that of the next request.
                raise


class ForkedProcess:
    """A worker that a server has forked, with the methods of a `subprocess.Popen`."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self.pid = pid
        self._server = server
        self._code: int | None = None

    def poll(self) -> int | None:
        if self._code is None:
            self._code = self._server.exit_code(self.pid)
        return self._code

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:  # Only `poll` reaps it, so the id is still this worker's.
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(f"worker process {self.pid}", timeout)
            time.sleep(0.005)
        return code
