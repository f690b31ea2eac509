"""Merges the workers' output: rank 0's as it is, the others' line by line with their rank."""

import os
import select
import time
from collections.abc import Sized

# An unfinished line from rank 0 is shown after this long: it is a progress bar or a prompt.
_PARTIAL_LINE_SECONDS = 0.05
_LONGEST_LINE = 1 << 20


class Console:
    """The standard output or error of `run`, which several workers write to."""

    def __init__(self, descriptor: int, signals: Sized) -> None:
        """`signals` are those that `run` has received, to which its handlers go on adding."""
        self._descriptor = descriptor
        self._signals = signals
        self._unfinished_by: object = None

    def write(self, text: bytes, author: object) -> None:
        """Writes `text`, on a new line if another author has left one unfinished."""
        if self._unfinished_by not in (None, author):
            text = b"\n" + text
        self._unfinished_by = None if text.endswith(b"\n") else author
        try:
            while text:
                if select.select([], [self._descriptor], [], 0.1)[1]:
                    text = text[os.write(self._descriptor, text[: select.PIPE_BUF]) :]
                elif self._signals:
                    return  # A stalled reader must not keep the job from being stopped.
        except OSError:
            return  # Nobody is reading, which is no reason to stop training.


class Relay:
    """Carries one stream of one worker to a console."""

    def __init__(self, console: Console, prefix: str) -> None:
        self._console = console
        self._prefix = prefix.encode()
        self._partial = b""
        self._partial_since = 0.0

    def drop_prefix(self) -> None:
        """Treats the stream as rank 0's from now on."""
        self._prefix = b""

    def feed(self, data: bytes) -> None:
        """Passes on the complete lines in `data`, and keeps an unfinished one for later."""
        *lines, partial = (self._partial + data).split(b"\n")
        if lines or not self._partial:
            self._partial_since = time.monotonic()
        self._partial = partial
        if lines:
            self._console.write(b"".join(self._marked(line) + b"\n" for line in lines), self)
        if len(partial) > _LONGEST_LINE:
            self.flush()

    def tick(self) -> None:
        """Shows rank 0's unfinished line once it has waited long enough. Call it often."""
        if not self._prefix and time.monotonic() - self._partial_since > _PARTIAL_LINE_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Shows the unfinished line now."""
        if self._partial:
            ending = b"\n" if self._prefix else b""
            self._console.write(self._marked(self._partial) + ending, self)
            self._partial = b""

    def _marked(self, line: bytes) -> bytes:
        """Adds the prefix, if any. A prefixed line that was redrawn keeps only its last state."""
        return self._prefix + line.rstrip(b"\r").rpartition(b"\r")[2] if self._prefix else line
