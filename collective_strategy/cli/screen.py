"""Merges the workers' output: the chief's as it is, the others' line by line with their name."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import NamedTuple

from collective_strategy.cli.consoles import Console
from collective_strategy.cli.events import Chief, Event, Notice, Output, Prompt, Reply
from collective_strategy.cli.logs import LogFolder, Logs
from collective_strategy.cli.prompts import Prompts
from collective_strategy.cli.repeats import Repeats

# The chief's unfinished line is shown after this long: it is a progress bar or a prompt.
_PARTIAL_LINE_SECONDS = 0.05
_LONGEST_LINE = 1 << 20


class View(NamedTuple):
    """How the user wants the output.

    Attributes:
        alike: The workers whose common lines are shown only once, as the first one's.
        log_folder: Where to keep all of it as well.
    """

    alike: Sequence[str] = ()
    log_folder: LogFolder | None = None


@dataclasses.dataclass
class _OpenLine:
    """The last line of one stream of one worker, which has not ended yet."""

    text: bytes = b""
    shown: int = 0  # How many of its bytes are on the screen.
    waiting_since: float = 0.0


class Screen:
    """The `Audience` on the user's own host, for one attempt at a job."""

    def __init__(
        self, stack: contextlib.ExitStack, console: Console, view: View, signals: Sized
    ) -> None:
        self.terminals = console.terminals
        self._console, self._alike = console, view.alike if len(view.alike) > 1 else ()
        self._repeats = [Repeats(self._alike) for _ in range(2)] if self._alike else []
        self._logs = view.log_folder and Logs(stack, view.log_folder, self.say)
        self._prompts = Prompts(self._ask, signals)
        self._chiefs: set[str] = set()
        self._open = collections.defaultdict[tuple[str, int], _OpenLine](_OpenLine)
        self._unfinished_by: list[str | None] = [None, None]  # Who left each stream in mid-line.

    def post(self, event: Event) -> None:
        match event:
            case Output():
                self._take(event)
            case Chief(worker):
                self._chiefs.add(worker)
            case Notice(text):
                self.say(text)
            case Prompt():
                self._prompts.add(event)

    def poll(self) -> list[Reply]:
        """Shows what has waited long enough, and returns the user's replies."""
        long_ago = time.monotonic() - _PARTIAL_LINE_SECONDS
        for (worker, stream), line in self._open.items():
            if worker in self._chiefs and line.waiting_since < long_ago:
                self._write(stream, worker, line.text[line.shown :])
                line.shown = len(line.text)
        self._release()
        return self._prompts.poll()

    def say(self, text: str) -> None:
        """Prints a message from `run` itself to standard error, after all that came before it."""
        self._release(everything=True)
        self._write(1, "", f"collective-strategy: {text}\n".encode(errors="backslashreplace"))

    def flush(self) -> None:
        """Shows all that is still held."""
        for worker, stream in list(self._open):
            self._end_line(worker, stream)
        self._release(everything=True)

    def _take(self, output: Output) -> None:
        worker, stream, data = output
        if self._logs:
            self._logs.write(output)
        line = self._open[worker, stream]
        if b"\n" in data or line.shown == len(line.text):
            line.waiting_since = time.monotonic()
        *whole, line.text = (line.text + data).split(b"\n")
        if whole:
            self._pass_on(worker, stream, whole, ending=b"\n")
        if not data or len(line.text) > _LONGEST_LINE:
            self._end_line(worker, stream)
        if not data and self._repeats:
            self._repeats[stream].close(worker)
        if not data and stream == 0:
            self._prompts.drop(worker)

    def _end_line(self, worker: str, stream: int) -> None:
        line = self._open[worker, stream]
        if text := line.text:
            line.text = b""
            self._pass_on(worker, stream, [text], ending=b"")

    def _pass_on(self, worker: str, stream: int, lines: list[bytes], ending: bytes) -> None:
        for text in lines if self._repeats else ():
            self._repeats[stream].add(worker, text)
        if worker in self._chiefs:
            line = self._open[worker, stream]
            self._write(stream, worker, b"\n".join(lines)[line.shown :] + ending)
            line.shown = 0
        elif not self._repeats or worker == self._alike[0]:
            self._write(stream, worker, b"".join(_marked(worker, text) for text in lines))

    def _release(self, everything: bool = False) -> None:
        for stream, repeats in enumerate(self._repeats):
            self._write(stream, "", b"".join(_marked(*x) for x in repeats.release(everything)))

    def _write(self, stream: int, author: str, text: bytes) -> None:
        """Writes `text`, on a new line if another author has left one unfinished."""
        if not text:
            return
        place = 0 if all(self.terminals) else stream  # A terminal shows both in the same lines.
        if self._unfinished_by[place] not in (None, author):
            text = b"\n" + text
        self._unfinished_by[place] = None if text.endswith(b"\n") else author
        self._console.write(stream, text)

    def _ask(self, prompt: Prompt) -> Callable[[], bytes | None]:
        self._release(everything=True)
        if self._unfinished_by[0]:
            self._write(0, self._unfinished_by[0], b"\n")
        return self._console.ask(prompt.text)


@contextlib.contextmanager
def showing(console: Console, view: View, signals: Sized) -> Iterator[Screen]:
    """Yields a screen, and afterwards shows what it still holds and closes its logs."""
    with contextlib.ExitStack() as stack:
        screen = Screen(stack, console, view, signals)
        stack.callback(screen.flush)
        yield screen


def _marked(worker: str, line: bytes) -> bytes:
    """Puts the worker's name before a line. One that was redrawn keeps only its last state."""
    return f"[{worker}] ".encode() + line.rstrip(b"\r").rpartition(b"\r")[2] + b"\n"
