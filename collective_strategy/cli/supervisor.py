"""Starts the workers, watches them, and leaves nothing behind."""

import contextlib
import ctypes
import dataclasses
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from collective_strategy.cli import sweeper
from collective_strategy.cli.output import Console, Relay

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_REPORT_SECONDS = 2  # After a failure, for the others to notice it and say so.
_EXIT_SECONDS = 10  # After a signal, or for the cause of a failure to finish exiting.
_SAVE_SECONDS = 60  # After a SIGTERM from outside, on which a job may save a backup.
_PR_SET_PDEATHSIG = 1


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to start one worker. `cores` is None for a worker that may use them all."""

    rank: int
    command: Sequence[str]
    environment: Mapping[str, str]
    cores: Sequence[int] | None


class Worker:
    """A worker process, which is killed along with its children if `run` dies.

    It leads its own process group, so that a signal reaches it once, along with its children.
    """

    def __init__(self, plan: Plan, scratch: Path, restarts: int) -> None:
        self.rank = rank = plan.rank
        self.code: int | None = None  # As `subprocess` gives it, once the end has been seen.
        self._scratch = scratch
        self.relays: list[Relay] = []
        self._victim_file = scratch / f"victim-{rank}"
        prctl = ctypes.CDLL(None).prctl

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            sweeper.enrol(scratch)
            if plan.cores:
                os.sched_setaffinity(0, plan.cores)

        # Rank 0 writes straight to a terminal, so that its progress bars work.
        stdout, stderr = (None if rank == 0 and os.isatty(fd) else subprocess.PIPE for fd in (1, 2))
        self.process = subprocess.Popen(
            plan.command,
            env={
                **plan.environment,
                "COLLECTIVE_VICTIM_FILE": str(self._victim_file),
                "COLLECTIVE_RESTARTS": str(restarts),
            },
            stdin=subprocess.DEVNULL if rank else None,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=prepare,
        )

    @property
    def is_victim(self) -> bool:
        """Whether it failed only because another worker had left."""
        return self._victim_file.exists()

    @property
    def exit_code(self) -> int:
        """The exit code as a shell gives it: 128 plus the number of a signal that killed it."""
        code = self.code or 0
        return code if code >= 0 else 128 - code

    def describe_end(self) -> str:
        """Says how it ended, in words that follow its name."""
        code = self.code or 0
        return f"exited with code {code}" if code >= 0 else f"was killed: {signal.strsignal(-code)}"

    def has_just_ended(self) -> bool:
        """Checks whether the process has ended, and sets `code`. It is true only once.

        The process stays unreaped, so that its id cannot pass to one that is not ours.
        """
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        status = os.waitid(os.P_PID, self.process.pid, flags) if self.code is None else None
        if status:
            self.code = status.si_status if status.si_code == os.CLD_EXITED else -status.si_status
        return status is not None

    def send(self, number: int) -> None:
        """Sends a signal to the worker and its children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def remove(self) -> None:
        """Kills and reaps the worker, and deletes any shared memory that it has left."""
        sweeper.sweep(self._scratch, self.process.pid)
        self.process.wait()


class Crew:
    """The workers of one attempt at a job, and their output."""

    def __init__(self, stack: contextlib.ExitStack, signals: list[int]) -> None:
        self.signals = signals
        self.workers: list[Worker] = []
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="collective-")))
        stack.enter_context(sweeper.standing_by(self.scratch))
        self._stack = stack
        self._consoles = Console(1, signals), Console(2, signals)
        self._pipes = stack.enter_context(selectors.DefaultSelector())

    def start(self, plan: Plan, restarts: int = 0, label: str = "rank") -> Worker:
        """Starts a worker. Unless it is number 0, its lines begin with `label` and its number."""
        self.workers.append(worker := Worker(plan, self.scratch, restarts))
        self._stack.callback(worker.remove)
        pipes = worker.process.stdout, worker.process.stderr
        for pipe, console in zip(pipes, self._consoles, strict=True):
            if pipe:
                relay = Relay(console, f"[{label} {plan.rank}] " if plan.rank else "")
                worker.relays.append(relay)
                self._pipes.register(self._stack.enter_context(pipe), selectors.EVENT_READ, relay)
        return worker

    def say(self, text: str) -> None:
        """Prints a message from `run` itself to standard error."""
        self._consoles[1].write(f"collective-strategy: {text}\n".encode(), self)

    def relay(self, timeout: float = 0.02) -> bool:
        """Passes on what output there is, and returns whether there was any."""
        ready = self._pipes.select(timeout)
        for key, _ in ready:
            if data := os.read(key.fd, 1 << 16):
                key.data.feed(data)
            else:
                self._pipes.unregister(key.fileobj).data.flush()
        for key in self._pipes.get_map().values():
            key.data.tick()
        return bool(ready)

    def watch(self) -> list[Worker]:
        """Relays output until all workers have ended, and stops them on a failure or a signal.

        Returns the workers that failed before they were told to stop, in the order of their ends.
        """
        failures: list[Worker] = []
        stop_at = kill_at = float("inf")
        stopping = False
        forwarded = 0
        while any(worker.code is None for worker in self.workers):
            self.relay()
            now = time.monotonic()
            for worker in self.workers:
                if worker.has_just_ended() and worker.code and not stopping:
                    failures.append(worker)
                    grace = _EXIT_SECONDS if worker.is_victim else _REPORT_SECONDS
                    stop_at = min(stop_at, now + grace)
            if forwarded < len(self.signals):
                # The first signal is passed on, and a second one kills.
                number = signal.SIGKILL if forwarded else self.signals[0]
                forwarded += 1
            elif now >= kill_at:
                number = signal.SIGKILL
            elif now >= stop_at and not stopping:
                number = signal.SIGTERM
            else:
                continue
            grace = _SAVE_SECONDS if self.signals == [signal.SIGTERM] else _EXIT_SECONDS
            stopping, kill_at = True, min(kill_at, now + grace)
            for worker in self.workers:
                worker.send(number)
        return failures

    def stop_on_signal(self) -> int:
        """Passes on the signal that `run` got, waits for the workers, and returns an exit code."""
        self.watch()
        return 128 + self.signals[0] if any(worker.code for worker in self.workers) else 0

    def drain(self) -> None:
        """Kills the workers and any children that they left, and relays the last output."""
        for worker in self.workers:
            worker.send(signal.SIGKILL)
        deadline = time.monotonic() + _REPORT_SECONDS
        while self.relay(0) and time.monotonic() < deadline:
            pass
        for key in self._pipes.get_map().values():
            key.data.flush()


@contextlib.contextmanager
def running_crew(signals: list[int]) -> Iterator[Crew]:
    """Yields an empty crew, and removes its workers and its files afterwards."""
    with contextlib.ExitStack() as stack:
        crew = Crew(stack, signals)
        yield crew
        crew.drain()


def supervise(plans: Sequence[Plan], max_restarts: int = 0) -> int:
    """Runs one worker for each plan, and after a failure all again, up to `max_restarts` times.

    Returns 0, or the exit code of the worker that caused the last attempt to fail.
    """
    with collecting_signals() as signals:
        for restarts in range(max_restarts + 1):
            with running_crew(signals) as crew:
                if restarts:
                    crew.say(f"restart {restarts} of {max_restarts}")
                for plan in plans:
                    crew.start(plan, restarts)
                failures = crew.watch()
                if signals or not failures:
                    return crew.stop_on_signal() if signals else 0
                crew.drain()
                cause = min(failures, key=lambda worker: worker.is_victim)
                why = ", having lost another worker" if cause.is_victim else ""
                crew.say(f"rank {cause.rank} {cause.describe_end()}{why}")
            if signals:
                break
        return cause.exit_code


@contextlib.contextmanager
def collecting_signals() -> Iterator[list[int]]:
    """Yields a list that collects the signals that would otherwise end this process."""
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _FORWARDED
        # Under nohup, a hang-up must not end the job.
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN)
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
