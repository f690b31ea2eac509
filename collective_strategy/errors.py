"""Gives exceptions two fields: `worker`, the rank at fault, and `cause`, the kind of fault.

They keep the very types that TensorFlow and Python use, which programs already catch.
"""

from typing import Literal, NamedTuple, TypeAlias, TypeVar

Cause: TypeAlias = Literal[
    "invalid",  # A worker passed bad arguments.
    "mismatch",  # The workers did different things.
    "raised",  # A worker's own code raised an exception.
    "cancelled",  # A worker gave the call up before all had arrived.
    "left",  # A worker exited, died or closed the group.
    "silent",  # A worker froze, or was cut off.
    "timeout",  # A worker did not make the call in time.
    "aborted",  # A worker failed in the middle of the call.
    "closed",  # This worker has closed the group.
    "system",  # NCCL, UCX or the operating system failed.
]
_Error = TypeVar("_Error", bound=BaseException)


class Fault(NamedTuple):
    """The two fields that an exception gets, as `error.cause` and `error.worker`.

    Attributes:
        cause: The kind of fault, such as "left", "silent", "timeout" or "mismatch".
        worker: The rank of the worker at fault, or None if no single one is known to be.
    """

    cause: Cause
    worker: int | None


def blame(error: _Error, cause: Cause, worker: int | None) -> _Error:
    """Sets the fields of `error`, and returns it."""
    vars(error).update(cause=cause, worker=worker, _fault=Fault(cause, worker))
    return error


def fault_of(error: BaseException | None) -> Fault | None:
    """Returns the fields of an error that `blame` has been given, and None for any other.

    Keras and AutoGraph replace an exception by a copy with a longer message, so that counts too.
    """
    while error is not None:
        if fault := vars(error).get("_fault"):
            return fault
        error = error.__context__ if type(error.__context__) is type(error) else None
    return None


def disagreement(worker: int, message: str) -> ValueError:
    """Returns the error for a worker that has set something up differently from the first."""
    return blame(ValueError(message), "mismatch", worker)
