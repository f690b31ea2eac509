"""Starts one host's workers, watches them, and leaves nothing behind."""

import contextlib
import functools
import os
import selectors
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from collective_strategy.cli import sweeper
from collective_strategy.cli.debuggers import Debuggers
from collective_strategy.cli.events import Audience, Chief, Failure, Notice, Outcome, Output
from collective_strategy.cli.stopping import REPORT_SECONDS, Stopper
from collective_strategy.cli.worker import Plan, Worker


class Crew:
    """This host's workers in one attempt at a job. It carries their output to the audience."""

    def __init__(self, stack: contextlib.ExitStack, audience: Audience, signals: list[int]) -> None:
        self.audience, self.signals = audience, signals
        self.workers: list[Worker] = []
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="collective-")))
        stack.enter_context(sweeper.standing_by(self.scratch))
        self._stack = stack
        self._readable = stack.enter_context(selectors.DefaultSelector())
        self._debuggers = Debuggers(stack, self.scratch, audience)
        self._readable.register(self._debuggers.door, selectors.EVENT_READ, self._debuggers.admit)

    def start(self, plan: Plan, name: str, is_chief: bool) -> Worker:
        """Starts a worker. Unless it is the chief, its lines will begin with `name`."""
        terminals = self.audience.terminals if is_chief else (None, None)
        self.workers.append(worker := Worker(plan, name, self.scratch, terminals))
        self._stack.callback(worker.remove)
        if is_chief:
            self.audience.post(Chief(name))
        for stream, descriptor in enumerate(worker.outputs):
            read = functools.partial(self._read, worker, stream)
            self._readable.register(descriptor, selectors.EVENT_READ, read)
        return worker

    def say(self, text: str) -> None:
        """Prints a message from `run` itself."""
        self.audience.post(Notice(text))

    def relay(self, timeout: float = 0.02) -> bool:
        """Passes on what output and replies there are, and returns whether there was output."""
        ready = self._readable.select(timeout)
        for key, _ in ready:
            key.data()
        for reply in self.audience.poll():
            self._debuggers.handle(reply)
        return bool(ready)

    def _read(self, worker: Worker, stream: int) -> None:
        data = b""
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            data = os.read(worker.outputs[stream], 1 << 16)
        if not data:
            self._readable.unregister(worker.outputs[stream])
        self.audience.post(Output(worker.name, stream, data))

    def watch(self) -> Outcome:
        """Relays output until all workers have ended, and stops them on a failure or a signal."""
        failures: list[Failure] = []
        stopper = Stopper(self.signals)
        while any(worker.code is None for worker in self.workers):
            self.relay()
            for worker in self.workers:
                if worker.has_just_ended() and worker.code and not stopper.has_begun:
                    failures.append(worker.failure)
                    stopper.note(worker.failure)
            if number := stopper.due_signal():
                for worker in self.workers:
                    worker.send(number)
        return stopper.outcome(failures, any(worker.code for worker in self.workers))

    def drain(self) -> None:
        """Kills the workers and any children that they left, and relays the last output."""
        for worker in self.workers:
            worker.send(signal.SIGKILL)
        deadline = time.monotonic() + REPORT_SECONDS
        while self.relay(0) and time.monotonic() < deadline:
            pass


@contextlib.contextmanager
def running_crew(audience: Audience, signals: list[int]) -> Iterator[Crew]:
    """Yields an empty crew, and removes its workers and its files afterwards."""
    with contextlib.ExitStack() as stack:
        crew = Crew(stack, audience, signals)
        yield crew
        crew.drain()


def supervise(crew: Crew, plans: Sequence[Plan]) -> Outcome:
    """Runs one worker for each plan, until all have ended."""
    for plan in plans:
        crew.start(plan, name_of_rank(plan.rank), is_chief=plan.rank == 0)
    return crew.watch()


def name_of_rank(rank: int) -> str:
    return f"rank {rank}"
