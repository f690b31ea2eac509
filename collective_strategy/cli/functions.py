"""`launch`: runs a function on several workers, from a script or a notebook."""

import contextlib
import dataclasses
import functools
import numbers
import pickle
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from collective_strategy.cli import calling, pickling, run
from collective_strategy.cli.consoles import PythonConsole
from collective_strategy.cli.events import Outcome
from collective_strategy.cli.hosts import Host
from collective_strategy.cli.inheritance import Inheritance
from collective_strategy.cli.stopping import collecting_signals
from collective_strategy.cli.supervisor import name_of_rank
from collective_strategy.errors import blame

_Result = TypeVar("_Result")


class _WorkerTraceback(Exception):
    """The `__cause__` of an exception from a worker, which shows where it was raised there."""


def launch(
    fn: Callable[..., _Result],
    n: int,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> list[_Result]:
    """Calls `fn(*args, **kwargs)` in `n` new worker processes on this host, as one job.

    It does from a notebook or a script what `collective-strategy run -n` does from a shell. What
    the workers print appears in the caller's output, `breakpoint()` gives a prompt, and an
    interrupt stops them all. They start with the caller's seed and its settings of Keras and
    TensorFlow, such as the mixed-precision policy.

    Args:
        fn: A function that makes its own `CollectiveStrategy()` and its own model. It may be
            defined in a notebook. It, its arguments and its result are pickled.
        n: How many workers. They share out the host's cores and GPUs.
        args: The positional arguments of `fn`, the same for all workers.
        kwargs: Its keyword arguments.

    Returns:
        What `fn` returned in each worker, by rank.

    Raises:
        Exception: Whatever the first worker to fail has raised. Its `worker` is the rank at fault,
            and its `__cause__` shows the worker's traceback.
        RuntimeError: If a worker died or exited, or its exception cannot be pickled.
        TypeError: If `fn`, its arguments or its result cannot be pickled.
        ValueError: If `n` is less than 1, or more than the number of GPUs on a host that has any.
    """
    if isinstance(n, bool) or not isinstance(n, int | numbers.Integral):
        raise TypeError(f"`n` must be a number of workers, not {n!r}.")
    if n < 1:
        raise ValueError(f"`n` must be at least 1, not {n}.")
    if not isinstance(args, tuple | list):
        raise TypeError(f"`args` must be a tuple or a list, not a {type(args).__name__}.")
    results = run_function(fn, args, kwargs, ["-n", str(n), "--nodes", "1"], inherits=True)
    return cast(list[_Result], results)  # They have crossed a pipe, where their type is lost.


def run_function(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object] | None,
    arguments: list[str],
    inherits: bool = False,
) -> list[object]:
    """Does what `launch` does, in the job that `arguments` describe as they would to `run`.

    Only with `inherits` do the workers get the caller's seed and settings, which Horovod's do not.
    """
    if not callable(function):
        raise TypeError(f"The workers need a function to call, not {function!r}.")
    if calling.is_in_call:
        raise RuntimeError(
            "A worker of `launch` cannot launch workers of its own. If a module does so on import, "
            'put that under `if __name__ == "__main__":`.'
        )
    inheritance = Inheritance.from_here() if inherits else Inheritance()
    try:
        call, definitions = pickling.dump_call(
            pickling.Call(function, tuple(args), {**(kwargs or {})}, inheritance)
        )
    except Exception as error:
        raise TypeError(
            f"The function and its arguments cannot be sent to the workers: {error}. Make the "
            "strategy, the model and datasets inside the function."
        ) from error
    job = run.job_for(arguments, calling.command())
    # Through an agent even on this host, since a process that has threads cannot safely fork.
    job = job._replace(share=dataclasses.replace(job.share, call=call), hosts=job.hosts or [Host()])
    with collecting_signals() as signals:
        outcome = job.run_on(PythonConsole(signals), signals)
    if signals:
        signal.raise_signal(signals[0])  # Now that the workers are gone, it has its usual effect.
    if signals and outcome.exit_code:
        raise RuntimeError(f"The workers were stopped: {signal.strsignal(signals[0])}.")
    load = functools.partial(pickling.load_result, definitions=definitions)
    return _results(outcome, 0 if job.share.elastic else sum(job.share.slots), load)


def _results(outcome: Outcome, expected: int, load: Callable[[bytes], object]) -> list[object]:
    """Returns the results of a job in which ranks 0 to `expected` - 1 owe one, or raises."""
    returns = {name: pickle.loads(data) for name, data in outcome.returns}
    raised = {name: each for name, each in returns.items() if isinstance(each, calling.Raised)}
    cause = outcome.cause
    for rank in () if cause else range(expected):
        if name_of_rank(rank) not in returns:
            raise blame(RuntimeError(f"rank {rank} exited before it had a result."), "left", rank)
    if cause and cause.name not in raised:
        raise blame(RuntimeError(f"{cause}."), "left", _rank_of(cause.name))
    if outcome.exit_code and raised:
        name = cause.name if cause else list(raised)[-1]
        text = f"{name} raised this:\n\n{raised[name].traceback.rstrip()}"
        raise _rebuilt(name, raised[name], load) from _WorkerTraceback(text)
    if outcome.exit_code:
        raise RuntimeError(f"The job has failed, with exit code {outcome.exit_code}.")
    return [load(each.pickled) for name, each in returns.items() if name not in raised]


def _rebuilt(worker: str, raised: calling.Raised, load: Callable[[bytes], object]) -> BaseException:
    """Returns a worker's exception, with the worker's name in its message if that is plain text."""
    error: BaseException = RuntimeError(raised.traceback.rstrip())
    with contextlib.suppress(Exception):  # Its text will then have to do.
        error = cast(BaseException, load(raised.pickled)) if raised.pickled else error
    if type(error).__str__ is BaseException.__str__ and list(map(type, error.args)) == [str]:
        error.args = (f"{error.args[0]} (raised on {worker})",)
    if raised.fault:
        return blame(error, *raised.fault)
    has_own_fields = hasattr(error, "worker") or hasattr(error, "cause")
    return error if has_own_fields else blame(error, "raised", _rank_of(worker))


def _rank_of(worker: str) -> int | None:
    return int(worker.removeprefix("rank ")) if worker.startswith("rank ") else None
