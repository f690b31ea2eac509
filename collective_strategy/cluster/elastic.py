"""The files through which an elastic job's launcher and workers agree on who is in it.

The launcher publishes numbered rosters, and each is a job of its own. Every worker publishes its
state. They need no worker to be alive, so rank 0 can be lost like any other.
"""

import dataclasses
import json
import os
import time
from pathlib import Path
from typing import Any

from collective_strategy import native
from collective_strategy.cluster.description import Cluster

FOLDER = "COLLECTIVE_ELASTIC_FOLDER"
WORKER = "COLLECTIVE_ELASTIC_WORKER"
_POLL_SECONDS = 0.01
# A newcomer waits for the others' next commit. The launcher ends that wait if it is in vain.
_PATIENCE_SECONDS = 7 * 24 * 3600


@dataclasses.dataclass
class Roster:
    number: int = 0
    address: str = ""
    workers: list[int] = dataclasses.field(default_factory=list)  # By rank.


@dataclasses.dataclass
class WorkerState:
    left: int = 0  # The number of the last roster whose job it left, or failed to join.
    joined: int = 0
    synced: bool = False  # Whether it has been given the training state.
    silent: int | None = None  # A worker that it found to be frozen.


def publish(folder: Path, name: object, record: Any) -> None:
    staged = folder / f"{name}.partial"
    staged.write_text(json.dumps(dataclasses.asdict(record)))
    staged.replace(folder / f"{name}.json")


def read(folder: Path, name: object) -> dict[str, Any] | None:
    try:
        return dict(json.loads((folder / f"{name}.json").read_text()))
    except FileNotFoundError:
        return None


class Member:
    """A worker's side."""

    def __init__(self) -> None:
        self._folder, self._id = Path(os.environ[FOLDER]), int(os.environ[WORKER])
        self._state, self._roster = WorkerState(), Roster()

    def rendezvous(self) -> native.Job:
        """Waits for a roster that has this worker, and for that roster's workers."""
        while True:
            self._update(left=self._roster.number)
            while not (self.is_outdated() and self._id in (roster := self._latest()).workers):
                time.sleep(_POLL_SECONDS)
            self._roster = roster
            addresses, rank = [roster.address] * len(roster.workers), roster.workers.index(self._id)
            cluster = Cluster({"worker": addresses}, "worker", rank, f"roster {roster.number}")
            try:
                job = cluster.rendezvous(_PATIENCE_SECONDS, self.is_outdated)
            except (native.PeerError, native.AbortedError):
                continue
            self._update(joined=roster.number)
            return job

    def is_outdated(self) -> bool:
        return self._latest().number > self._roster.number

    def note_synced(self) -> None:
        self._update(synced=True)

    def note_silent(self, rank: int) -> None:
        self._update(silent=self._roster.workers[rank])

    def _latest(self) -> Roster:
        return Roster(**(read(self._folder, "roster") or {}))

    def _update(self, **changes: Any) -> None:
        self._state = dataclasses.replace(self._state, **changes)
        publish(self._folder, self._id, self._state)
