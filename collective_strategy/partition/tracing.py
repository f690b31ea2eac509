"""Runs or traces code as one device would, with the strategy showing a single replica."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import tensorflow as tf

from collective_strategy.distribute.input.staging import Nest

# It names no device, but a tf.function keeps a trace for each device scope. So one that the step
# calls shares no trace with callers that see all replicas.
_MARKER = "/replica:0"


class _Thread(threading.local):
    strategy: tf.distribute.Strategy | None = None


_thread = _Thread()


def strategy_in_step() -> tf.distribute.Strategy | None:
    """The strategy whose one-device step the caller is in, or None."""
    return _thread.strategy


def as_one_device(strategy: tf.distribute.Strategy, step: Callable[[], Nest]) -> Nest:
    """All workers must call it. The step may use `Deferred` ops."""
    with _in_step(strategy), strategy.extended.alone(), tf.device(_MARKER):
        return strategy.extended.call_on_first_replica(lambda: tf.nest.map_structure(_read, step()))


def _read(result: Nest) -> Nest:
    """A step may return a variable, which would be read when the one-device view has ended."""
    return tf.convert_to_tensor(result) if hasattr(type(result), "__tf_tensor__") else result


def trace_plainly(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    """A hook for the functions of a dataset. Its ops run those as they are, so no `Deferred` may
    be in them."""
    with _in_step(None):
        original(*args, **kwargs)


@contextlib.contextmanager
def with_all_replicas(strategy: tf.distribute.Strategy) -> Iterator[None]:
    """Leaves the one-device view, for work that all workers do at this point."""
    with _in_step(None), strategy.extended.alone(False):
        yield


@contextlib.contextmanager
def _in_step(strategy: tf.distribute.Strategy | None) -> Iterator[None]:
    previous, _thread.strategy = _thread.strategy, strategy
    try:
        yield
    finally:
        _thread.strategy = previous
