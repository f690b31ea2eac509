"""Finds the lines that every worker prints, so that they are shown once.

The first worker's lines are always shown, at once. Another's line is held for a moment, and is
dropped if by then all workers have printed it.
"""

import collections
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Sequence

_HOLD_SECONDS = 3.0
_SETTLE_SECONDS = 0.1  # For the rest of a block of lines to arrive.
_MEMORY_SECONDS = 60.0  # A slow worker can repeat the first worker's line for this long.
_CONTINUATIONS = (b" ", b"\t", b"}", b"]", b")")
_MOST_LINES = 20_000  # Of one worker, that are held or remembered.


@dataclasses.dataclass
class _Line:
    text: bytes
    since: float
    is_repeated: bool = False


class Repeats:
    """Sifts one stream, such as standard output, of all workers."""

    def __init__(self, workers: Sequence[str]) -> None:
        self._first, self._num_workers = workers[0], len(workers)
        self._lines = collections.defaultdict[str, collections.deque[_Line]](collections.deque)
        # For each text, each worker's copies that not all the others have matched, oldest first.
        self._unmatched: dict[bytes, dict[str, collections.deque[_Line]]] = {}
        self._closed: set[str] = set()

    def add(self, worker: str, text: bytes) -> None:
        """Notes a line. Unless it is the first worker's, `release` says if it is to be shown."""
        self._lines[worker].append(line := _Line(text, time.monotonic()))
        copies = self._unmatched.setdefault(text, {})
        copies.setdefault(worker, collections.deque()).append(line)
        if len(copies) == self._num_workers:
            for each in list(copies):
                self._take_oldest(each, text).is_repeated = True

    def close(self, worker: str) -> None:
        """Notes that a worker will print no more, so that no line waits for it."""
        self._closed.add(worker)

    def release(self, everything: bool = False) -> Iterator[tuple[str, bytes]]:
        """Yields the held lines that are now to be shown, each with its worker."""
        now = math.inf if everything else time.monotonic()
        for worker, lines in self._lines.items():
            if worker == self._first:
                while lines and _is_overdue(lines, now - _MEMORY_SECONDS):
                    self._forget(worker)
            else:
                yield from ((worker, text) for text in self._release(worker, now))

    def _release(self, worker: str, now: float) -> Iterator[bytes]:
        lines = self._lines[worker]
        while lines:
            block = _first_block(lines)
            is_overdue = _is_overdue(lines, now - _HOLD_SECONDS)
            may_grow = len(block) == len(lines) and block[-1].since > now - _SETTLE_SECONDS
            if may_grow and not is_overdue:
                return
            own = [line for line in block if not line.is_repeated]
            if own and not is_overdue and all(map(self._may_be_repeated, own)):
                return
            for line in block:
                self._forget(worker)
                if own:
                    yield line.text

    def _may_be_repeated(self, line: _Line) -> bool:
        return self._closed <= self._unmatched[line.text].keys()

    def _forget(self, worker: str) -> None:
        line = self._lines[worker].popleft()
        if not line.is_repeated:
            self._take_oldest(worker, line.text)

    def _take_oldest(self, worker: str, text: bytes) -> _Line:
        copies = self._unmatched[text]
        line = copies[worker].popleft()
        if not copies[worker]:
            del copies[worker]
        if not copies:
            del self._unmatched[text]
        return line


def _is_overdue(lines: collections.deque[_Line], limit: float) -> bool:
    return lines[0].since < limit or len(lines) > _MOST_LINES


def _first_block(lines: collections.deque[_Line]) -> list[_Line]:
    """Returns the first line with those that belong to it, which are shown or dropped together.

    Otherwise a traceback, or a printed dict, would lose the lines that other workers' have too.
    """
    block = [lines[0]]
    is_traceback = lines[0].text.startswith(b"Traceback ")
    for line in itertools.islice(lines, 1, None):
        # An exception's message may have any lines, but they all come at once.
        is_in_traceback = is_traceback and line.since - block[-1].since < _SETTLE_SECONDS
        if not (is_in_traceback or line.text.startswith(_CONTINUATIONS)):
            break
        block.append(line)
    return block
