"""A fork server's main loop: it forks workers on request, and reports on their ends.

The server runs no op, so it has none of TensorFlow's threads or devices to lose in a fork. It ends
its workers, and their children, when the test process is gone for whatever reason.
"""

import contextlib
import ctypes
import gc
import os
import signal
import sys
from collections.abc import Mapping
from multiprocessing import reduction
from multiprocessing.connection import Connection

_PARENT_CHECK_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1


def serve(link: Connection) -> Connection:
    """Answers a `ForkServer`'s requests. It returns only in a new worker, with its connection.

    A request is either a new worker's variables, followed by its connection and its log, or the
    process id of a worker whose exit code is wanted.
    """
    parent, server = os.getppid(), os.getpid()
    import keras  # noqa: F401

    gc.freeze()  # Makes the workers' collections quick.
    workers: set[int] = set()
    with contextlib.suppress(EOFError, ConnectionError):
        # A child of the test process can hold the link open, so the parent is watched too.
        while os.getppid() == parent:
            if not link.poll(_PARENT_CHECK_SECONDS):
                continue
            request = link.recv()
            if isinstance(request, int):
                link.send(_reap_if_ended(request, workers))
                continue
            connection, log = reduction.recv_handle(link), reduction.recv_handle(link)
            if not (pid := os.fork()):
                link.close()
                _become_worker(server, request, log)
                os.set_inheritable(connection, False)
                return Connection(connection)
            os.setpgid(pid, pid)  # So that one signal reaches the worker and its children.
            workers.add(pid)
            os.close(connection)
            os.close(log)
            link.send(pid)
    for pid in workers:
        _remove(pid)
    os._exit(0)  # Finalizing TensorFlow would take a second.


def _become_worker(server: int, environment: Mapping[str, str], log: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:  # It ended before the line above took effect.
        os._exit(1)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.environ.update(environment)
    sys.modules["numpy"].random.seed()  # Otherwise every fork draws the same numbers.


def _reap_if_ended(pid: int, workers: set[int]) -> int | None:
    if not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        return None
    workers.remove(pid)
    return _remove(pid)


def _remove(pid: int) -> int:
    """Kills what is left of a worker's process group, and returns the worker's exit code."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
