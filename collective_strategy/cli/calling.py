"""How the function of a `launch` is called in a worker, and how its result gets back.

Both travel as files in the scratch folder of the worker's host.
"""

import faulthandler
import multiprocessing
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from collective_strategy import _debugger
from collective_strategy.cli import pickling
from collective_strategy.cli.interpreter import python_running
from collective_strategy.cli.supervisor import name_of_rank
from collective_strategy.cluster import settings
from collective_strategy.errors import Fault, fault_of

_LINGERING_SECONDS = 5
_LONGEST_SECONDS = 1e9  # Timers overflow not far above it.

is_in_call = False


class Raised(NamedTuple):
    """An exception from a worker. `pickled` is None if it cannot be pickled."""

    traceback: str
    pickled: bytes | None
    fault: Fault | None  # TensorFlow's errors lose such fields in a pickle.


class Returned(NamedTuple):
    """A result from a worker. It is unpickled only if all have succeeded."""

    pickled: bytes


def command() -> list[str]:
    """Returns the command of a worker that makes the call."""
    return python_running(f"from {__name__} import main; main()")


def leave_call(scratch: Path, call: bytes) -> None:
    (scratch / "call").write_bytes(call)


def collect_returns(scratch: Path, workers: Iterable[str]) -> list[tuple[str, bytes]]:
    """Returns the pickled `Returned` or `Raised` of each worker that has left one."""
    paths = {name: _path_of_return(scratch, name) for name in workers}
    return [(name, path.read_bytes()) for name, path in paths.items() if path.exists()]


def main() -> None:
    """Makes the call. An exception ends the worker as usual, so that the others learn of it."""
    global is_in_call
    is_in_call = True
    scratch, name = Path(os.environ[_debugger.FOLDER]), os.environ[_debugger.WORKER]
    path, process = _path_of_return(scratch, name), os.getpid()
    sys.excepthook = lambda *_: None  # The caller of `launch` gets the traceback.
    definitions: list[pickling.Definition] = []
    try:
        call, definitions = pickling.load_call((scratch / "call").read_bytes())
        call.inheritance.adopt(is_rank_0=name == name_of_rank(0))
        result = call.function(*call.args, **call.kwargs)
        _write(path, Returned(_pickled_result(result, definitions)))
    except BaseException as error:
        if os.getpid() == process:
            if not isinstance(error, SystemExit):
                _write(path, _describe(error, definitions))
            _end_soon(error)
        raise
    patience = settings.startup_timeout()
    _after(_LINGERING_SECONDS, lambda: _announce_wait(patience))
    _after(patience, _stop_waiting)
    _fail_after(patience + _LINGERING_SECONDS)


def _end_soon(error: BaseException) -> None:
    """Keeps a thread that is still running from holding back the news of a failure."""
    code = (error.code or 0) if isinstance(error, SystemExit) else 1
    _after(_LINGERING_SECONDS, lambda: os._exit(code if isinstance(code, int) else 1))
    _fail_after(2 * _LINGERING_SECONDS)


def _fail_after(seconds: float) -> None:
    """Shows the stacks and exits. Unlike a timer, it works while Python destroys its objects."""
    faulthandler.dump_traceback_later(min(seconds, _LONGEST_SECONDS), file=2, exit=True)


def _after(seconds: float, act: Callable[[], object]) -> None:
    """Acts if the process is still there by then."""
    timer = threading.Timer(min(seconds, _LONGEST_SECONDS), act)
    timer.daemon = True
    timer.start()


def _stragglers() -> list[str]:
    """Returns the names of what Python waits for before it exits, and which may never end."""
    threads = [each.name for each in threading.enumerate() if each.is_alive() and not each.daemon]
    return threads + [each.name for each in multiprocessing.active_children() if not each.daemon]


def _announce_wait(patience: float) -> None:
    if names := _stragglers():
        print(
            f"The function has returned, but its worker waits up to {patience:g} s for {names}.",
            file=sys.stderr,
        )


def _stop_waiting() -> None:
    try:
        print(
            "The function has returned and its result is kept, but its worker is ended without "
            f"waiting any longer for {_stragglers() or 'its exit handlers'}. To give that more "
            "time, wait inside the function or raise COLLECTIVE_STARTUP_TIMEOUT.",
            file=sys.stderr,
            flush=True,
        )
    finally:
        os._exit(0)


def _pickled_result(result: object, definitions: list[pickling.Definition]) -> bytes:
    try:
        return pickling.dump_result(result, definitions)
    except Exception as error:
        raise TypeError(
            f"The function's result cannot be sent back: {error}. Return plain values, such as "
            "`model.get_weights()` or `history.history`."
        ) from error


def _describe(error: BaseException, definitions: list[pickling.Definition]) -> Raised:
    frames = error.__traceback__ and error.__traceback__.tb_next  # Without that of `main`.
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        return Raised(text, pickling.dump_result(error, definitions), fault_of(error))
    except Exception:
        return Raised(text, None, fault_of(error))


def _write(path: Path, value: Returned | Raised) -> None:
    """Writes in one step, because the worker may be killed meanwhile."""
    staged = path.with_name(f"partial {path.name}")
    staged.write_bytes(pickle.dumps(value))
    staged.replace(path)


def _path_of_return(scratch: Path, worker: str) -> Path:
    return scratch / f"return of {worker}"
