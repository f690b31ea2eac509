"""Makes a failed collective raise the same exception, with its fields, however it was called."""

import json
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypedDict, TypeVar

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cross_device.ordering import TOKEN_NAME
from collective_strategy.errors import Cause, blame, fault_of

_Result = TypeVar("_Result")
ErrorTypes: TypeAlias = Mapping[Cause, type[tf.errors.OpError]]

_PAYLOAD = b"collective_strategy.Failure"
_TYPES: ErrorTypes = {
    "invalid": tf.errors.InvalidArgumentError,
    "mismatch": tf.errors.InvalidArgumentError,
    "cancelled": tf.errors.CancelledError,
    "left": tf.errors.UnavailableError,
    "silent": tf.errors.UnavailableError,
    "timeout": tf.errors.DeadlineExceededError,
    "aborted": tf.errors.AbortedError,
    "closed": tf.errors.FailedPreconditionError,
    "system": tf.errors.InternalError,
}
# The types of groups that have their own, by the key of their queue.
types_by_queue: dict[int, ErrorTypes] = {}

# These two errors are not ours, and their text is all that they have.
# Before Python 3.12, pybind11 raises this if Ctrl-C comes while it builds an op's exception.
_INTERRUPT = "REPLACED BY KeyboardInterrupt"
# Only at run time is it known which device a function is compiled for.
_TOKEN_ELSEWHERE = f"Trying to access resource {TOKEN_NAME}"
_XLA_NEEDS_NCCL = (
    "XLA compiles this function for a device that its collectives do not run on. On a GPU they "
    "need NCCL, and otherwise go through the host. Leave `jit_compile` off, or use NCCL: with "
    "COLLECTIVE_TRANSPORT=nccl, an error says what keeps it from working."
)


class _Failure(TypedDict):
    """What a kernel says of its failed call; see native/tensorflow/attributes.h."""

    queue: int
    cause: Cause
    worker: int | None
    message: str


def as_op_error(error: native.Error, queue: int) -> tf.errors.OpError:
    """Returns what an op on that queue would have raised."""
    return blame(_type_for(queue, error.cause)(None, None, str(error)), error.cause, error.worker)


def call_with_fields(
    function: Callable[..., _Result], /, *args: object, **kwargs: object
) -> _Result:
    """Calls a function that runs ops, and gives the failure of a collective its type and fields."""
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        if _INTERRUPT not in str(error):
            raise
    except tf.errors.OpError as error:
        if _TOKEN_ELSEWHERE in error.message:
            raise NotImplementedError(_XLA_NEEDS_NCCL) from None
        if fault := fault_of(error):  # A v1 session raises a copy of an error that has fields.
            raise blame(error, *fault) from None
        if not (failure := _failure_behind(error)):
            raise
        cause, kind = failure["cause"], _type_for(failure["queue"], failure["cause"])
        # TensorFlow does not believe that a compiled function can lose a peer, and says so.
        is_doubted = isinstance(error, tf.errors.InternalError) and cause != "system"
        message = failure["message"] if is_doubted else error.message
        retyped = kind(error.node_def, error.op, message, error.experimental_payloads)
        raise blame(retyped, cause, failure["worker"]) from None
    raise KeyboardInterrupt


def _failure_behind(error: tf.errors.OpError) -> _Failure | None:
    if payload := error.experimental_payloads.get(_PAYLOAD):
        return json.loads(payload)
    # XLA keeps only the text of a call's error, so the kernel has left its fields with the module.
    # The text may have been cut, but begins with the call's number and group.
    compiled = map(json.loads, reversed(native._take_compiled_failures()))
    return next((each for each in compiled if each["message"][:40] in error.message), None)


def _type_for(queue: int, cause: Cause) -> type[tf.errors.OpError]:
    return types_by_queue.get(queue, {}).get(cause, _TYPES[cause])
