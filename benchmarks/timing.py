"""What all of compare.py's workers time alike."""

import json
import os
import statistics
import time
from collections.abc import Callable

Call = Callable[[], object]
SIZES = {"4 B": 4, "4 KiB": 4 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
MARK = "RESULT "
_WARM_UP = 3


def median_times(calls: dict[str, Call], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_WARM_UP + repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[_WARM_UP:]) for name, each in times.items()}


def time_sums(make_chain: Callable[[int, int], Call]) -> dict[str, float]:
    """`make_chain(elements, length)` gives a call that makes so many float32 sums in a row."""
    times = {}
    for name, size in SIZES.items():
        length = 50 if size < 1 << 20 else max(2, (16 << 20) // size)
        times[name] = median_times({name: make_chain(size // 4, length)}, 9)[name] / length
    return times


def place_in_job() -> tuple[int, int, str]:
    """Returns this worker's rank, the number of workers and rank 0's address, as `run` set them."""
    if "COLLECTIVE_RANK" in os.environ:
        rank, count = (int(os.environ[f"COLLECTIVE_{each}"]) for each in ("RANK", "NUM_WORKERS"))
        return rank, count, os.environ["COLLECTIVE_COORDINATOR"]
    config = json.loads(os.environ["TF_CONFIG"])
    addresses = config["cluster"]["worker"]
    return config["task"]["index"], len(addresses), addresses[0]


def report(rank: int, seconds: dict[str, float]) -> None:
    if rank == 0:
        print(MARK + json.dumps(seconds), flush=True)
