"""The streams that the user sees and types on: those of the process, or Python's own."""

import codecs
import contextlib
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sized
from typing import Protocol, TextIO

from collective_strategy.cli.events import Terminals


class Console(Protocol):
    """A standard output, a standard error and a standard input."""

    @property
    def terminals(self) -> Terminals: ...

    def write(self, stream: int, data: bytes) -> None: ...

    def ask(self, prompt: bytes) -> Callable[[], bytes | None]:
        """Shows `prompt`. The result gives the user's line, b"" at the end, or None as yet."""


class ProcessConsole:
    """Descriptors 0 to 2, which never keep `run` from acting on a signal."""

    def __init__(self, signals: Sized) -> None:
        """`signals` are those that `run` has received, to which its handlers go on adding."""
        self._signals = signals
        self._typed = b""
        self.terminals = _size_of_terminal(1), _size_of_terminal(2)

    def write(self, stream: int, data: bytes) -> None:
        descriptor = stream + 1
        with contextlib.suppress(OSError):  # Nobody is reading, which is no reason to stop.
            while data:
                if select.select([], [descriptor], [], 0.1)[1]:
                    data = data[os.write(descriptor, data[: select.PIPE_BUF]) :]
                elif self._signals:
                    return

    def ask(self, prompt: bytes) -> Callable[[], bytes | None]:
        self.write(0, prompt)
        return self._read_line

    def _read_line(self) -> bytes | None:
        """Reads byte by byte, since what follows the line may be meant for rank 0."""
        with contextlib.suppress(OSError):  # As under nohup, where the input cannot be read.
            while not self._typed.endswith(b"\n"):
                if not select.select([0], [], [], 0)[0]:
                    return None
                if not (byte := os.read(0, 1)):
                    break
                self._typed += byte
        line, self._typed = self._typed, b""
        return line


class PythonConsole:
    """`sys.stdout`, `sys.stderr` and `input`, which in a notebook lead to the cell."""

    terminals: Terminals = None, None

    def __init__(self, signals: list[int]) -> None:
        self._signals = signals
        self._streams: tuple[TextIO, TextIO] = sys.stdout, sys.stderr
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    def write(self, stream: int, data: bytes) -> None:
        self._streams[stream].write(self._decoders[stream].decode(data))
        self._streams[stream].flush()

    def ask(self, prompt: bytes) -> Callable[[], bytes | None]:
        text, newline, last_line = prompt.rpartition(b"\n")
        self.write(0, text + newline)
        return lambda: self._input(last_line.decode(errors="replace"))

    def _input(self, prompt: str) -> bytes:
        try:
            with _interruptible():
                return f"{input(prompt)}\n".encode()
        except KeyboardInterrupt:
            self._signals.append(signal.SIGINT)
        except (EOFError, OSError, NotImplementedError):  # The last is a notebook run in batch.
            pass
        return b""


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Lets Ctrl-C raise in the block, although signals are otherwise only being collected."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, previous)
        yield


def _size_of_terminal(descriptor: int) -> tuple[int, int] | None:
    if not os.isatty(descriptor):
        return None
    size = os.get_terminal_size(descriptor)
    return size.lines, size.columns
