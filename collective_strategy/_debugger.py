"""What `breakpoint()` does in a worker: it starts a pdb that talks to the user through `run`.

Only rank 0 has a standard input, and the others' unfinished lines, such as prompts, are held back.
"""

import contextlib
import io
import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import IO, cast

# The variables in which `run` gives a worker its scratch folder, and the worker's name.
FOLDER = "COLLECTIVE_RUN_FOLDER"
WORKER = "COLLECTIVE_RUN_WORKER"


def set_trace(*, header: str | None = None, commands: Sequence[str] = ()) -> None:
    """Stops in the caller's frame. PYTHONBREAKPOINT names it, and it takes pdb's arguments."""
    import pdb  # Only now, as it takes a while and `run` has no use for it.

    line = _LineToUser()

    class Debugger(pdb.Pdb):
        def postloop(self) -> None:
            """Shows what the last commands have printed, as no prompt will follow to carry it."""
            print(line.take_text(), end="")

    stream = cast(IO[str], line)
    debugger = Debugger(stdin=stream, stdout=stream, nosigint=True)
    debugger.prompt = f"({os.environ[WORKER]}) (Pdb) "
    debugger.rcLines.extend(commands)
    if header is not None:
        debugger.message(header)
    debugger.set_trace(sys._getframe(1))


@contextlib.contextmanager
def address_in(folder: str) -> Iterator[str]:
    """Yields a path to the debuggers' socket that is short enough, however long `folder` is."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/debuggers"
    finally:
        os.close(descriptor)


class _LineToUser(io.StringIO):
    """Collects what pdb prints, and sends it to `run` whenever pdb wants a line back."""

    def take_text(self) -> str:
        text = self.getvalue()
        self.truncate(self.seek(0))
        return text

    def readline(self, size: int | None = -1, /) -> str:  # type: ignore[override]
        request = f"{os.environ[WORKER]}\n {threading.get_native_id()}\n{self.take_text()}"
        with socket.socket(socket.AF_UNIX) as connection, address_in(os.environ[FOLDER]) as address:
            connection.settimeout(None)  # The program may have set a default.
            connection.connect(address)
            connection.sendall(request.encode(errors="backslashreplace"))
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("r", errors="replace") as answer:
                return answer.read()
