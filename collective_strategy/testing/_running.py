"""`run`: calls a function in every worker of a layout."""

import functools
import math
import os
import pickle
from collections.abc import Callable
from typing import TypeVar, cast

from collective_strategy import _shipping
from collective_strategy._shipping import ModuleFile, Surroundings
from collective_strategy.testing import _serving
from collective_strategy.testing._layouts import Layout, split_cpu

_Result = TypeVar("_Result")

DEFAULT_TIMEOUT = 300.0


def run(
    layout: str, body: Callable[..., _Result], /, *args: object, timeout: float = DEFAULT_TIMEOUT
) -> list[_Result]:
    """Calls `body(strategy, *args)` in every worker of a layout, and returns the results.

        [expected] = testing.run("1x0", train)
        for weights in testing.run("2x1", train):
            np.testing.assert_allclose(weights, expected, atol=1e-6)

    Args:
        layout: "WORKERSxDEVICES", such as "2x1" or "1x2gpu". Each worker makes a new
            CollectiveStrategy on that many devices. With 0 devices, `strategy` is None.
        body: Any function, including a closure or a lambda. It, `args` and its result are pickled.
        *args: Passed to `body` after the strategy.
        timeout: The seconds that the workers have to finish, once they have imported TensorFlow.

    Returns:
        What `body` returned in each worker, by rank.

    Raises:
        AssertionError: If a worker raised, died or ran out of time. The message names each such
            rank, with its traceback or its output.
        unittest.SkipTest: If `body` skipped, or this host has too few GPUs for the layout.
        ValueError: If `layout` or `timeout` is not valid.
        TypeError: If an argument has the wrong type, or cannot be pickled.
        RuntimeError: If it is called in a worker, or the workers cannot import TensorFlow.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not this function.
    parsed = Layout.parse(layout)
    check_timeout(timeout)
    if not callable(body):
        raise TypeError(f"`body` must be a function that takes a strategy, not {body!r}.")
    module = ModuleFile.needed_by(body)
    # Results cross a pipe, where their type is lost.
    return cast(list[_Result], run_in_workers(parsed, module, body, args, timeout))


def check_timeout(timeout: object) -> None:
    """Raises unless `timeout` is a positive, finite number."""
    if not isinstance(timeout, int | float) or isinstance(timeout, bool):
        raise TypeError(f"`timeout` must be a number of seconds, not {timeout!r}.")
    if not 0 < timeout < math.inf:
        raise ValueError(f"`timeout` must be a positive number of seconds, not {timeout!r}.")


def run_in_workers(
    layout: Layout,
    module: ModuleFile | None,
    body: Callable[..., object],
    args: tuple[object, ...],
    timeout: float,
) -> list[object]:
    """Does what `run` does, with checked arguments. The workers first import `module`."""
    # Only now, because this loads the native module, which wraps sys.excepthook.
    from collective_strategy.testing import _runner

    __tracebackhide__ = True
    if _serving.in_worker:
        raise RuntimeError(
            "A worker cannot start workers of its own. Call `testing.run` from an ordinary test, "
            'and keep what a module does on import under `if __name__ == "__main__":`.'
        )
    try:
        pickled = _shipping.dumps((body, args))
    except Exception as error:
        raise TypeError(
            f"The body and its arguments cannot be sent to the workers: {error}. Make models and "
            "datasets in the body, and do not use `self` or a fixture that cannot be pickled."
        ) from error
    call = functools.partial(_call_in_worker, layout, Surroundings.here(module), pickled)
    try:
        return _runner.of_process(os.getpid()).run(layout, call, timeout)
    except AssertionError as failure:
        raise failure.with_traceback(None) from None  # The workers' tracebacks are what matters.


_split_cpu_once = functools.cache(split_cpu)


def _call_in_worker(layout: Layout, where: Surroundings, pickled: bytes) -> object:
    if not layout.on_gpus and layout.devices > 1:
        _split_cpu_once(layout.devices)  # First, since importing or unpickling may run an op.
    where.adopt()
    body, args = pickle.loads(pickled)
    strategy = layout.make_strategy()
    result = body(strategy, *args)
    if strategy:  # Not after a failure, where the others' "rank 1 has left" would hide the cause.
        strategy.close()
    return result
