"""Gives the one standard input to the workers' debuggers in turn."""

import time
from collections.abc import Callable, Sized

from collective_strategy.cli.events import Answer, Debugging, Prompt, Reply

# A debugger keeps its turn while a command runs, but for no longer than this: a step over a
# collective cannot end until the other workers have been sent on.
_TURN_SECONDS = 3.0
_LEAVING_COMMANDS = (b"c", b"cont", b"continue", b"q", b"quit", b"exit")


class Prompts:
    """The queue of debuggers that wait for a line."""

    def __init__(self, ask: Callable[[Prompt], Callable[[], bytes | None]], signals: Sized) -> None:
        """`ask` shows a prompt, and returns a function that reads the answer if there is one."""
        self._ask, self._signals = ask, signals
        self._waiting: list[Prompt] = []
        self._shown: tuple[Prompt, Callable[[], bytes | None]] | None = None
        self._turn, self._turn_ends = "", 0.0
        self._is_debugging = False

    def add(self, prompt: Prompt) -> None:
        self._waiting.append(prompt)

    def drop(self, worker: str) -> None:
        """Forgets the prompts of a worker that has ended."""
        self._waiting = [each for each in self._waiting if each.worker != worker]
        if self._shown and self._shown[0].worker == worker:
            self._shown = None

    def poll(self) -> list[Reply]:
        """Shows the next prompt or reads its answer, and returns what the workers should hear."""
        if self._is_debugging != bool(self._waiting):  # First, since a notebook's input blocks.
            self._is_debugging = bool(self._waiting)
            return [Debugging(self._is_debugging)]
        if self._signals and self._waiting:
            self._shown = None
            return [Answer(self._waiting.pop().ticket, b"")]
        if not self._shown and (prompt := self._next()):
            self._shown = prompt, self._ask(prompt)
        if not self._shown or (line := self._shown[1]()) is None:
            return []
        prompt, self._shown = self._shown[0], None
        self._waiting.remove(prompt)
        stays = bool(line) and line.strip() not in _LEAVING_COMMANDS
        self._turn, self._turn_ends = prompt.debugger, time.monotonic() + _TURN_SECONDS * stays
        return [Answer(prompt.ticket, line)]

    def _next(self) -> Prompt | None:
        is_open = time.monotonic() >= self._turn_ends
        return next((x for x in self._waiting if is_open or x.debugger == self._turn), None)
