"""Runs this host's part of a job that goes on when workers are lost, and replaces them."""

import dataclasses
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from collective_strategy.cli.events import Chief, Failure, Outcome
from collective_strategy.cli.supervisor import Crew
from collective_strategy.cli.worker import Plan, Worker
from collective_strategy.cluster import settings
from collective_strategy.cluster.elastic import reports
from collective_strategy.cluster.elastic.records import Phase, Roster, Status

_LAST_WORDS_SECONDS = 2  # For a worker that has been left behind to find that out and say so.
_LAP_SECONDS = 0.1  # Looking at the workers more often would take time from them.
_LONGEST_LAP_SECONDS = 0.5  # After a longer one, `run` itself has been suspended.


class Sizes(NamedTuple):
    """How many workers an elastic job has."""

    founders: list[int]  # The slots, on all hosts, whose workers start at once.
    least: int  # The fewest workers to go on with.
    replacements: int  # How many lost workers this host may replace.
    has_other_hosts: bool
    # Where several hosts share one screen: this one's name, and whether its first worker is rank 0.
    host: str = ""
    has_the_chief: bool = True


def supervise_elastic(crew: Crew, plans: Sequence[Plan], sizes: Sizes) -> Outcome:
    """Runs this host's workers until the job ends.

    Args:
        plans: One for each of this host's slots. A replacement takes over a lost worker's.
    """
    return _ElasticJob(crew, plans, sizes).run()


@dataclasses.dataclass
class _Running:
    """A worker that has not ended. Its `rank` is its number in the order of the starts."""

    worker: Worker
    plan: Plan
    status: Status | None = None
    was_chief: bool = False
    useless_seconds: float = 0  # For so long it has been stopped, or left behind.

    @property
    def has_state(self) -> bool:
        return bool(self.status and self.status.has_state)


class _ElasticJob:
    """Starts and replaces workers. Who is in the job is for the workers themselves to settle."""

    def __init__(self, crew: Crew, plans: Sequence[Plan], sizes: Sizes) -> None:
        self._crew, self._sizes = crew, sizes
        self._free, self._running = list(plans), list[_Running]()
        self._num_founders = sum(each.rank in sizes.founders for each in plans)
        self._starts_left = len(plans) + sizes.replacements
        self._latest: Roster | None = None  # The newest roster that a veteran here has entered.
        self._briefing: reports.Briefing | None = None
        self._finished = False  # Whether any worker has exited with success.
        self._is_over = False  # Whether a worker has found no job to found or to join.
        self._early_errors = 0  # How many have exited with an error before the job was formed.
        self._code = 1  # The exit code of the last worker that failed.
        self._fatal: list[Failure] = []  # Why the other hosts of `run -H` need not go on.
        self._broken = 0  # The number of the last roster that lost a worker.

    def run(self) -> Outcome:
        lap = time.monotonic()
        while not self._crew.signals:
            self._note_news()
            if (code := self._outcome()) is not None:
                return Outcome(code, self._fatal, saw_the_end=self._finished)
            self._brief()
            for plan in [each for each in self._free if self._is_due(each)]:
                if self._starts_left:
                    self._start(plan)
            while time.monotonic() < lap + _LAP_SECONDS:
                self._crew.relay()
            seconds, lap = time.monotonic() - lap, time.monotonic()
            self._evict(min(seconds, _LONGEST_LAP_SECONDS))
        return self._crew.watch()

    def _note_news(self) -> None:
        """Reads each worker's status, and frees the slot of any that has ended."""
        for each in list(self._running):
            has_ended = each.worker.has_just_ended()
            each.status = reports.read_status(self._crew.scratch, each.worker.rank)
            roster = each.status.roster if each.status and each.has_state else None
            if roster and not (self._latest and self._latest.number >= roster.number):
                self._latest = roster
            is_chief = each.status and roster and roster.peers[0] == each.status.peer
            if is_chief and not each.was_chief:
                each.was_chief = True
                self._crew.audience.post(Chief(each.worker.name))  # So its progress bar moves.
            if has_ended:
                self._note_end(each, roster)

    def _note_end(self, ended: _Running, roster: Roster | None) -> None:
        worker, status = ended.worker, ended.status
        self._running.remove(ended)
        self._free.append(ended.plan)
        worker.send(signal.SIGKILL)  # For any children that it has left.
        self._is_over |= bool(status and status.phase == Phase.FOUND_NO_JOB)
        if worker.code:
            self._code = worker.failure.exit_code
            self._broken = max(self._broken, roster.number if roster else 0)
            self._early_errors += worker.code > 0 and not self._latest
            self._crew.say(f"{worker.name} {worker.failure.how}")
        elif ended.has_state or not self._latest:
            self._finished = True
        elif self._sizes.has_other_hosts:  # It was told that the job has finished there.
            self._finished, self._latest = True, (status and status.heard_of) or self._latest

    def _outcome(self) -> int | None:
        """Returns the exit code, once there is nothing left to do on this host."""
        veterans = [each for each in self._running if each.has_state]
        if self._finished and not veterans and (self._latest or not self._running):
            # A failure in the last roster, as while saving the model, fails the job.
            return self._code if self._latest and self._latest.number <= self._broken else 0
        if not self._latest and self._early_errors >= max(self._num_founders, 2):
            if self._sizes.host:  # The job cannot be founded without this host's workers.
                self._fatal = [Failure(f"host {self._sizes.host}", self._code, "cannot start")]
            return self._give_up("its workers fail before they have met")
        is_spent = not (self._starts_left or self._running)
        if self._sizes.has_other_hosts:
            is_lost = is_spent or (self._is_over and not veterans)
            return self._give_up("this host has no worker left in it") if is_lost else None
        # Founders have their state only a moment after the rendezvous.
        is_starting = any(
            each.status and each.status.roster == self._latest for each in self._running
        )
        if not veterans and (is_spent or self._is_over or (self._latest and not is_starting)):
            return self._give_up("no worker with its state is left")
        waits = any(
            x.status and x.status.phase in (Phase.WAITING, Phase.FOUNDING)
            for x in veterans or self._running
        )
        possible = len(self._running) + (0 if self._finished else self._starts_left)
        if waits and possible < self._sizes.least:
            return self._give_up(f"fewer than --min-np {self._sizes.least} workers are left")
        return None

    def _brief(self) -> None:
        """Tells workers that start who is to found the job, or else where it is."""
        founders = [] if self._latest else self._sizes.founders
        if founders and not (self._starts_left or self._sizes.has_other_hosts):
            founders = sorted(each.plan.rank for each in self._running)  # No others will come.
        addresses = [each.address for each in self._latest.peers] if self._latest else []
        if (briefing := reports.Briefing(founders, addresses)) != self._briefing:
            reports.write_briefing(self._crew.scratch, briefing)
            self._briefing = briefing

    def _is_due(self, plan: Plan) -> bool:
        return not self._finished and (bool(self._latest) or plan.rank in self._sizes.founders)

    def _start(self, plan: Plan) -> None:
        number = len(self._crew.workers)
        place = {reports.FOLDER: str(self._crew.scratch), reports.WORKER: str(number)}
        own = dataclasses.replace(plan, rank=number, environment={**plan.environment, **place})
        name = f"{self._sizes.host} worker {number}".lstrip()
        worker = self._crew.start(own, name, is_chief=number == 0 and self._sizes.has_the_chief)
        self._running.append(_Running(worker, plan))
        self._free.remove(plan)
        self._starts_left -= 1

    def _evict(self, seconds: float) -> None:
        """Kills workers that the job has gone on without, or that stay stopped while it runs."""
        stopped = [_is_stopped(each.worker) for each in self._running]
        is_suspended = all(stopped) and not (self._sizes.has_other_hosts or self._finished)
        for each, is_stopped in zip(self._running, stopped, strict=True):
            is_left_behind = each.has_state and not self._is_in_latest(each)
            is_useless = is_left_behind or (is_stopped and not is_suspended)
            each.useless_seconds = each.useless_seconds + seconds if is_useless else 0
            limit = _LAST_WORDS_SECONDS if is_left_behind else settings.heartbeat_timeout()
            if each.useless_seconds > limit:
                each.worker.send(signal.SIGKILL)

    def _is_in_latest(self, each: _Running) -> bool:
        return bool(self._latest and each.status and each.status.peer in self._latest.peers)

    def _give_up(self, why: str) -> int:
        where = f" on {self._sizes.host}" if self._sizes.host else ""
        self._crew.say(f"the job has failed{where}: {why}")
        return self._code


def _is_stopped(worker: Worker) -> bool:
    """Whether a signal has stopped it. One that a debugger holds has another state."""
    return Path(f"/proc/{worker.process.pid}/stat").read_bytes().rpartition(b") ")[2][:1] == b"T"
