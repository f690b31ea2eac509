"""Runs or traces code as one device would, with the strategy showing a single replica."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import tensorflow as tf

from collective_strategy.cross_device.values import Nest, Nested
from collective_strategy.distribute.base import GroupStrategy

# It names no device, but a tf.function keeps a trace for each device scope. So one that the step
# calls shares no trace with callers that see all replicas.
_MARKER = "/replica:0"


class _Thread(threading.local):
    strategy: GroupStrategy | None = None


_thread = _Thread()


def strategy_in_step() -> GroupStrategy | None:
    """Returns the strategy whose one-device step the caller is in, or None."""
    return _thread.strategy


def as_one_device(strategy: GroupStrategy, step: Callable[[], Nested]) -> Nested:
    """Calls `step` with the strategy showing one replica.

    All workers must call it. The step may use `Deferred` ops.
    """
    with _in_step(strategy), strategy.extended.alone(), tf.device(_MARKER):
        return strategy.extended.call_on_first_replica(lambda: tf.nest.map_structure(_read, step()))


def _read(result: Nest) -> Nest:
    """Reads a variable that a step returns, which would else be read after the one-device view."""
    return tf.convert_to_tensor(result) if hasattr(type(result), "__tf_tensor__") else result


def trace_plainly(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    """Traces a dataset's function as if it were outside the step.

    The dataset's ops run that function as it is, so no `Deferred` may be in it.
    """
    with _in_step(None):
        original(*args, **kwargs)


@contextlib.contextmanager
def with_all_replicas(strategy: GroupStrategy) -> Iterator[None]:
    """Leaves the one-device view, for work that all workers do at this point."""
    with _in_step(None), strategy.extended.alone(False):
        yield


@contextlib.contextmanager
def _in_step(strategy: GroupStrategy | None) -> Iterator[None]:
    previous, _thread.strategy = _thread.strategy, strategy
    try:
        yield
    finally:
        _thread.strategy = previous
