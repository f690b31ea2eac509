"""What a host's workers do that the user should see, and what the user answers.

These are plain data, because with `run -H` they travel between hosts.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

# The rows and columns of standard output and of standard error, or None if it is no terminal.
Terminals: TypeAlias = tuple[tuple[int, int] | None, tuple[int, int] | None]


class Output(NamedTuple):
    """A worker has written `data`, or has closed the stream if that is empty."""

    worker: str  # Its name, such as "rank 3".
    stream: int  # 0 for standard output, 1 for standard error.
    data: bytes


class Chief(NamedTuple):
    """From now on, this worker's output is shown as it is."""

    worker: str


class Notice(NamedTuple):
    """`run` itself has something to say."""

    text: str


class Prompt(NamedTuple):
    """A worker's debugger has printed `text`, and waits for a line."""

    worker: str
    debugger: str  # Tells apart those of a worker's threads and child processes.
    ticket: str  # The answer repeats it.
    text: bytes


class Answer(NamedTuple):
    """The line for a `Prompt`. It is empty at the end of the input."""

    ticket: str
    line: bytes


class Debugging(NamedTuple):
    """Whether any worker of the job is at a prompt, for which the others should wait."""

    is_on: bool


Event: TypeAlias = Output | Chief | Notice | Prompt
Reply: TypeAlias = Answer | Debugging


class Audience(Protocol):
    """The user's end: the screen itself, or a link to the host that has it."""

    @property
    def terminals(self) -> Terminals: ...

    def post(self, event: Event) -> None: ...

    def poll(self) -> Sequence[Reply]:
        """Returns the replies that have come. Call it often."""


class Failure(NamedTuple):
    """A worker, or a whole host, that failed before it was told to stop."""

    name: str
    exit_code: int  # As a shell gives it: 128 plus the number of a signal that killed it.
    how: str  # Words that follow the name, such as "exited with code 3".
    is_victim: bool = False  # Whether it failed only because another worker had left.

    def __str__(self) -> str:
        return f"{self.name} {self.how}{', having lost another worker' * self.is_victim}"


class Outcome(NamedTuple):
    """How one attempt at a job ended, on one host or on all.

    Attributes:
        exit_code: 0 if it succeeded.
        failures: In the order in which they were seen.
        returns: Under `launch`, the pickled result or exception of each worker that has left one.
        saw_the_end: Whether an elastic job finished with this host still in it.
    """

    exit_code: int
    failures: Sequence[Failure] = ()
    returns: Sequence[tuple[str, bytes]] = ()
    saw_the_end: bool = False

    @property
    def cause(self) -> Failure | None:
        """The first failure that was a worker's own, or else the first of all."""
        return min(self.failures, key=lambda each: each.is_victim, default=None)
