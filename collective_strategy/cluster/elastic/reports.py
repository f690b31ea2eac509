"""The files through which `run` and the workers that it has started on its host keep in touch.

They only let `run` replace workers and end the job. The workers do not depend on it.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from collective_strategy.cluster.elastic.records import Status

# The variables in which `run` gives a worker the folder of these files, and its number.
FOLDER = "COLLECTIVE_ELASTIC_FOLDER"
WORKER = "COLLECTIVE_ELASTIC_WORKER"


class Briefing(NamedTuple):
    """What `run` tells a worker that starts."""

    founders: list[int]  # The slots that form the first roster. None do once it has been formed.
    addresses: list[str]  # Where workers were last known to be.


def write_briefing(folder: Path, briefing: Briefing) -> None:
    _publish(folder / "briefing", json.dumps(briefing).encode())


def read_briefing() -> Briefing | None:
    """Returns None if `run` has not started this worker."""
    folder = os.environ.get(FOLDER)
    return Briefing(*json.loads(Path(folder, "briefing").read_bytes())) if folder else None


def write_status(status: Status) -> None:
    if folder := os.environ.get(FOLDER):
        _publish(Path(folder, f"status-{os.environ[WORKER]}"), status.encode())


def read_status(folder: Path, worker: int) -> Status | None:
    """Returns None until the worker has opened its door."""
    path = folder / f"status-{worker}"
    return Status.decode(path.read_bytes()) if path.exists() else None


def _publish(path: Path, content: bytes) -> None:
    """Writes a file in one step, so that a reader never sees half of it."""
    staged = path.with_suffix(".partial")
    staged.write_bytes(content)
    staged.replace(path)
