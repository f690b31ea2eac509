"""The files through which `run` and an elastic job's workers agree on who is in the job.

`run` publishes numbered rosters, and the workers of each roster form an ordinary job. Every worker
publishes its own state. Files outlast any worker, so rank 0 can be lost like any other.
"""

import dataclasses
import json
import os
import time
from pathlib import Path
from typing import TypeVar

from collective_strategy import native
from collective_strategy.cluster.description import Cluster

# The variables in which `run` gives a worker the folder of these files, and its id.
FOLDER = "COLLECTIVE_ELASTIC_FOLDER"
WORKER = "COLLECTIVE_ELASTIC_WORKER"
_POLL_SECONDS = 0.01
# A new worker waits until the others next commit their state. `run` ends a wait that is in vain.
_PATIENCE_SECONDS = 7 * 24 * 3600


@dataclasses.dataclass
class Roster:
    """The workers that are to form the next job. Number 0 stands for no roster yet."""

    number: int = 0
    address: str = ""  # Where rank 0 listens.
    workers: list[int] = dataclasses.field(default_factory=list)  # Their ids, by rank.


@dataclasses.dataclass
class WorkerState:
    """What one worker tells `run` about itself."""

    left: int = 0  # The number of the last roster whose job it left, or whose rendezvous failed.
    entered: int = 0  # The number of the last roster whose rendezvous it completed.
    synced: bool = False  # Whether it has been given the training state.
    silent: int | None = None  # The id of a worker that it found to be frozen.


_Record = TypeVar("_Record", Roster, WorkerState)


def publish(folder: Path, name: str | int, record: Roster | WorkerState) -> None:
    """Writes `record` under `name` in one step, so that a reader never sees half of it."""
    staged = folder / f"{name}.partial"
    staged.write_text(json.dumps(dataclasses.asdict(record)))
    staged.replace(folder / f"{name}.json")


def read(folder: Path, name: str | int, kind: type[_Record]) -> _Record | None:
    """Returns the record last published under `name`, or None if there is none yet."""
    try:
        return kind(**json.loads((folder / f"{name}.json").read_text()))
    except FileNotFoundError:
        return None


class Member:
    """A worker's side of an elastic job: it follows the rosters, and publishes its state."""

    def __init__(self) -> None:
        self._folder, self._id = Path(os.environ[FOLDER]), int(os.environ[WORKER])
        self._state, self._roster = WorkerState(), Roster()

    def rendezvous(self) -> native.Job:
        """Waits for a roster that has this worker, and for that roster's workers."""
        while True:
            self._publish(dataclasses.replace(self._state, left=self._roster.number))
            while not (self.is_outdated() and self._id in (roster := self._latest()).workers):
                time.sleep(_POLL_SECONDS)
            self._roster = roster
            addresses, rank = [roster.address] * len(roster.workers), roster.workers.index(self._id)
            cluster = Cluster({"worker": addresses}, "worker", rank, f"roster {roster.number}")
            try:
                job = cluster.rendezvous(_PATIENCE_SECONDS, self.is_outdated)
            except (native.PeerError, native.AbortedError):
                continue
            self._publish(dataclasses.replace(self._state, entered=roster.number))
            return job

    def is_outdated(self) -> bool:
        """Whether there is a newer roster than the one this worker last tried."""
        return self._latest().number > self._roster.number

    def note_synced(self) -> None:
        """Tells `run` that this worker has the training state, and so can pass it on."""
        self._publish(dataclasses.replace(self._state, synced=True))

    def note_silent(self, rank: int) -> None:
        """Tells `run` that the worker of this rank is frozen, so that `run` kills it."""
        self._publish(dataclasses.replace(self._state, silent=self._roster.workers[rank]))

    def _latest(self) -> Roster:
        return read(self._folder, "roster", Roster) or Roster()

    def _publish(self, state: WorkerState) -> None:
        self._state = state
        publish(self._folder, self._id, self._state)
