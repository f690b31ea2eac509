"""Records which collectives rank 0 makes."""

import contextlib
import json
import os

from collective_strategy import native
from tests.support.layouts import scratch_folder


@contextlib.contextmanager
def recorded(strategy):
    """Yields a list that gets each call's operation and bytes at the end, on every worker."""
    path, calls = scratch_folder() / "timeline.json", []
    native._start_timeline(os.fsencode(path) if strategy.rank == 0 else None)
    try:
        yield calls
    finally:
        native._stop_timeline()
    events = json.loads(path.read_text()) if strategy.rank == 0 else []
    own = [each["args"] for each in events if each["pid"] == 0 and "bytes" in each.get("args", {})]
    calls += strategy.broadcast_object([(each["operation"], each["bytes"]) for each in own])


def bytes_of(calls, *operations):
    return sum(size for operation, size in calls if operation in operations)
