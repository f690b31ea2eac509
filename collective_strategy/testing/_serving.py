"""A worker's main loop: it calls each function that the test process sends, and replies."""

import enum
import faulthandler
import gc
import signal
import sys
import traceback
import unittest
from multiprocessing.connection import Connection
from typing import NamedTuple

import cloudpickle

from collective_strategy.testing import _forking

# Makes a worker print its threads' stacks. No library or test is likely to use this signal.
SHOW_STACKS = signal.SIGRTMAX - 3

in_worker = False


class Status(enum.Enum):
    """How a call in a worker ended."""

    RETURNED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()
    DIED = enum.auto()  # Noted by the test process, when a worker ends without a reply.


class Reply(NamedTuple):
    """The end of one call. `value` is its result, the reason for a skip, or a traceback."""

    status: Status
    value: object = None


class FormattedFailure(Exception):
    """A failure whose message already holds its tracebacks, and is reported as it is."""


def is_skip(error: BaseException) -> bool:
    """Whether `error` is how unittest or pytest skips a test."""
    pytest = sys.modules.get("pytest")
    return isinstance(error, unittest.SkipTest) or (
        pytest is not None and isinstance(error, pytest.skip.Exception)
    )


def main(descriptor: int, forking: bool, fatal: tuple[type[BaseException], ...] = ()) -> None:
    """Serves the test process until it closes the connection.

    Args:
        descriptor: This process's end of the connection.
        forking: Whether this process is a fork server, whose children do the serving.
        fatal: Exceptions that end the worker, as SystemExit does, instead of being reported.
    """
    global in_worker
    in_worker = True
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    connection = Connection(descriptor)
    if forking:
        connection = _forking.serve(connection)
    faulthandler.enable()
    faulthandler.register(SHOW_STACKS)
    # The last exception keeps its frames, and so its strategy, alive. Were the strategy freed, the
    # other workers would fail for having lost this one, and hide the cause.
    last_error: list[BaseException] = []
    while True:
        try:
            request = connection.recv_bytes()
        except EOFError:
            return
        last_error.clear()
        try:
            reply = _call(request)
        except BaseException as error:  # pytest's failures are not Exceptions.
            if isinstance(error, (SystemExit, *fatal)):
                raise
            last_error.append(error)
            reply = cloudpickle.dumps(_describe(error))
        connection.send_bytes(reply)
        # Collects garbage while it is young, and spares later collections the rest: destroying a
        # tf.data iterator can stall for as long as it has lived, up to a minute.
        if forking:
            gc.collect()
        gc.freeze()


def _call(request: bytes) -> bytes:
    function, args = cloudpickle.loads(request)
    result = function(*args)
    try:
        return bytes(cloudpickle.dumps(Reply(Status.RETURNED, result)))
    except Exception as error:
        raise TypeError(
            f"The result cannot be sent to the test process: {error}. Return plain values, such "
            "as NumPy arrays."
        ) from error


def _describe(error: BaseException) -> Reply:
    if is_skip(error):
        return Reply(Status.SKIPPED, str(error))
    if isinstance(error, FormattedFailure):
        return Reply(Status.FAILED, str(error))
    return Reply(Status.FAILED, "".join(traceback.format_exception(error)))
