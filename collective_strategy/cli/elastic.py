"""Runs a job that goes on when workers are lost, and replaces them."""

import dataclasses
import signal
import time
from collections.abc import Callable, Sequence

from collective_strategy.cli.supervisor import Crew, Plan, Worker, collecting_signals, running_crew
from collective_strategy.cluster import elastic, settings


def supervise_elastic(
    plans: Sequence[Plan],
    first: int,
    least: int,
    replacements: int,
    reserve_address: Callable[[], str],
) -> int:
    """Runs an elastic job to its end, and returns its exit code.

    Args:
        plans: One for each worker that may run at a time. A replacement takes over a lost one's.
        first: How many workers to start at once. The rest start after the first rendezvous.
        least: The fewest workers to go on with.
        replacements: How many lost workers may be replaced.
        reserve_address: Returns a free address, for rank 0 of each new roster.
    """
    with collecting_signals() as signals, running_crew(signals) as crew:
        return _ElasticJob(crew, plans, least, replacements, reserve_address).run(first)


class _ElasticJob:
    """Starts and replaces workers, and publishes a new roster whenever the set of them changes.

    Workers are known by ids, given in the order of their starts, since their ranks change.
    """

    def __init__(
        self,
        crew: Crew,
        plans: Sequence[Plan],
        least: int,
        replacements: int,
        reserve_address: Callable[[], str],
    ) -> None:
        self._crew = crew
        self._least = least
        self._reserve_address = reserve_address
        self._free = list(plans)
        self._starts_left = len(plans) + replacements
        self._alive: dict[int, tuple[Worker, Plan]] = {}  # By id, oldest first.
        self._roster = elastic.Roster()
        self._waiting_since: float | None = None
        self._finished = False  # Whether any worker has exited with success.
        self._code = 1  # The exit code of the last worker that failed.
        self._broken = 0  # The number of the last roster that lost a worker.
        self._entered = 0  # That of the last roster whose rendezvous any worker completed.

    def run(self, first: int) -> int:
        """Starts `first` workers, tends the job until it ends, and returns its exit code."""
        for _ in range(first):
            self._start()
        while not self._crew.signals:
            self._crew.relay()
            self._note_endings()
            states = {
                number: state
                for number in self._alive
                if (state := self._state_of(number)) is not None
            }
            # Veterans have the training state: the first workers, and those they have given it to.
            veterans = [n for n in self._alive if n < first or (n in states and states[n].synced)]
            self._entered = max([self._entered, *(state.entered for state in states.values())])
            if not veterans and self._finished:
                # A failure in the last roster, as while saving the model, fails the job.
                return self._code if 0 < self._entered <= self._broken else 0
            if not veterans:
                return self._give_up("no worker with its state is left")
            while self._wants_another():
                self._start()
            waiting = [n for n, state in states.items() if state.left == self._roster.number]
            if len(self._alive) < self._least and set(waiting) & set(veterans):
                return self._give_up(f"fewer than --min-np {self._least} workers are left")
            self._evict(states)
            if all(number in states for number in veterans):
                self._regroup(veterans + [n for n in states if n not in veterans], waiting)
        return self._crew.stop_on_signal()

    def _state_of(self, number: int) -> elastic.WorkerState | None:
        """Returns a worker's state, or None until it first asks for a roster."""
        return elastic.read(self._crew.scratch, number, elastic.WorkerState)

    def _wants_another(self) -> bool:
        """Whether to start a worker now. Before the first rendezvous, only to reach the minimum."""
        possible = bool(self._free and self._starts_left) and not self._finished
        return possible and (self._entered > 0 or len(self._alive) < self._least)

    def _start(self) -> None:
        plan, number = self._free.pop(0), len(self._crew.workers)
        place = {elastic.FOLDER: str(self._crew.scratch), elastic.WORKER: str(number)}
        own = dataclasses.replace(plan, rank=number, environment={**plan.environment, **place})
        self._alive[number] = self._crew.start(own, label="worker"), plan
        self._starts_left -= 1

    def _note_endings(self) -> None:
        """Frees the plan of each worker that has ended, and records how it ended."""
        for number, (worker, plan) in list(self._alive.items()):
            if not worker.has_just_ended():
                continue
            del self._alive[number]
            worker.send(signal.SIGKILL)  # For any children that it has left.
            self._free.append(plan)
            self._finished |= worker.code == 0
            state = self._state_of(number) or elastic.WorkerState()
            self._entered = max(self._entered, state.entered)
            if worker.code:
                self._code = worker.exit_code
                self._broken = max(self._broken, state.entered)
                self._crew.say(f"worker {number} {worker.describe_end()}")

    def _evict(self, states: dict[int, elastic.WorkerState]) -> None:
        """Ends workers that are frozen, or that keep the others from regrouping."""
        unwanted = {state.silent for state in states.values()}
        veterans = {number: state for number, state in states.items() if state.entered}
        outside = {number for number, state in veterans.items() if state.left >= state.entered}
        self._waiting_since = (self._waiting_since or time.monotonic()) if outside else None
        if (
            self._waiting_since
            and time.monotonic() - self._waiting_since > settings.startup_timeout()
        ):
            # Blames workers that are stuck in the old job, or else new ones that never arrived.
            unwanted |= set(veterans) - outside or set(states) - set(veterans)
            self._waiting_since = None
        for number, (worker, _) in self._alive.items():
            if number in unwanted:
                worker.send(signal.SIGKILL)

    def _regroup(self, ready: list[int], waiting: list[int]) -> None:
        """Publishes a roster of the `ready` workers, if they are enough and need a new one.

        They do if they differ from the last roster, or if all are `waiting`, having left its job.
        """
        unchanged = set(ready) == set(self._roster.workers)
        if len(ready) < self._least or (unchanged and set(waiting) != set(ready)):
            return
        if self._finished and not set(waiting) & set(self._roster.workers):
            return
        self._roster = elastic.Roster(self._roster.number + 1, self._reserve_address(), ready)
        elastic.publish(self._crew.scratch, "roster", self._roster)

    def _give_up(self, why: str) -> int:
        self._crew.say(f"the job has failed: {why}")
        return self._code
