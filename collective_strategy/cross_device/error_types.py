"""Makes a failed collective raise the same exception, whichever way it was called."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import TOKEN_NAME

# Python handles Ctrl-C while TensorFlow builds the op's exception. Before Python 3.12, pybind11
# takes the change of exception for a bug, and raises a RuntimeError in place of both.
_INTERRUPT = "REPLACED BY KeyboardInterrupt"
# TensorFlow does not believe that a compiled function can lose a peer.
_LOST_PEER = "\nExecuting non-communication op"
# Only at run time is it known which device a function is compiled for.
_TOKEN_ELSEWHERE = f"Trying to access resource {TOKEN_NAME}"
_XLA_NEEDS_NCCL = (
    "XLA compiles this function for a device that its collectives do not run on. On a GPU they "
    "need NCCL, and otherwise go through the host. Leave `jit_compile` off, or use NCCL: with "
    "COLLECTIVE_TRANSPORT=nccl, an error says what keeps it from working."
)
_AS_FROM_AN_OP = {
    native.InvalidError: tf.errors.InvalidArgumentError,
    native.DeadlineError: tf.errors.DeadlineExceededError,
    native.PeerError: tf.errors.UnavailableError,
    native.AbortedError: tf.errors.AbortedError,
    native.Error: tf.errors.InternalError,
}


def as_op_error(error: native.Error) -> tf.errors.OpError:
    kind = next(theirs for ours, theirs in _AS_FROM_AN_OP.items() if isinstance(error, ours))
    return kind(None, None, str(error))


def keeping_error_types(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives back two exceptions that TensorFlow replaces on their way to the caller, and explains
    a third."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if _INTERRUPT not in str(error):
                raise
        except tf.errors.InvalidArgumentError as error:
            if _TOKEN_ELSEWHERE not in error.message:
                raise
            raise NotImplementedError(_XLA_NEEDS_NCCL) from None
        except tf.errors.InternalError as error:
            cause, replaced, _ = error.message.partition(_LOST_PEER)
            if not (replaced and " in group " in cause):
                raise
            raise tf.errors.UnavailableError(None, None, cause) from None
        raise KeyboardInterrupt

    return call


# Where tf.functions and v1 graphs run.
_tf.context.Context.call_function = keeping_error_types(_tf.context.Context.call_function)
_tf.BaseSession._do_call = keeping_error_types(_tf.BaseSession._do_call)
