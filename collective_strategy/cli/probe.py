"""The worker that `doctor` and `bench` start. It uses the native communicator alone."""

import json
import statistics
import sys
import time
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from collective_strategy import native
from collective_strategy.cli import resources
from collective_strategy.cluster import find_cluster, settings

_TIMEOUT_SECONDS = 120


class Timing(TypedDict):
    """The time of an all-reduce of one size, with its bandwidths as nccl-tests defines them."""

    bytes: int
    microseconds: float
    algbw_gb_s: float
    busbw_gb_s: float


class Report(TypedDict):
    """What `bench --json` prints."""

    transport: str
    workers: int
    results: list[Timing]


def check(comm: native.Communicator) -> str:
    """Makes an all-reduce with a known answer, and returns a line that says so, or raises.

    The array is large enough to take every part of the data path.
    """
    base = np.arange(1 << 20, dtype=np.int32)
    total = comm.all_reduce(_place(comm, base + comm.rank))
    expected = base * comm.size + sum(range(comm.size))
    if not np.array_equal(
        total.numpy() if isinstance(total, native.DeviceArray) else total, expected
    ):
        raise native.Error(f"rank {comm.rank} got a wrong sum over {comm.transport}")
    return f"{comm.size} workers got the right sum of 4 MiB over {comm.transport}"


def measure(comm: native.Communicator, sizes: Sequence[int]) -> Report:
    """Times a float32 all-reduce of each size in bytes: the ranks' mean of a median of 7 runs."""
    results: list[Timing] = []
    for size in sizes:
        data = _place(comm, np.zeros(size // 4, np.float32))
        calls = max(2, min(100, (64 << 20) // size))
        times = []
        for _ in range(7):
            comm.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                comm.all_reduce(data, out=data)
            times.append((time.perf_counter() - start) / calls)
        seconds = statistics.fmean(map(float, comm.exchange(b"%r" % statistics.median(times))))
        bandwidth = size / seconds / 1e9
        # As in nccl-tests: the load on each link, which compares across numbers of ranks.
        bus_bandwidth = bandwidth * 2 * (comm.size - 1) / comm.size
        results.append(
            {
                "bytes": size,
                "microseconds": seconds * 1e6,
                "algbw_gb_s": bandwidth,
                "busbw_gb_s": bus_bandwidth,
            }
        )
    return {"transport": comm.transport, "workers": comm.size, "results": results}


def tabulate(report: Report) -> str:
    """Formats a report as a table, with a row for each size."""
    lines = [
        f"float32 all-reduce, {report['workers']} workers, {report['transport']}",
        f"{'bytes':>12}{'time, µs':>12}{'algbw, GB/s':>14}{'busbw, GB/s':>14}",
    ]
    lines += [
        "{:>12,}{:>12,.1f}{:>14.2f}{:>14.2f}".format(*row.values()) for row in report["results"]
    ]
    return "\n".join(lines)


def _place(
    comm: native.Communicator, values: NDArray[np.generic]
) -> NDArray[np.generic] | native.DeviceArray:
    """Copies `values` to the communicator's GPU, if it has one."""
    return values if comm.gpu is None else native.DeviceArray(values, comm.gpu)


def main(task: str, *sizes: str) -> None:
    """Does `task`, which is "check", "json" or "table", and prints the result on rank 0."""
    job = find_cluster().rendezvous()
    device = "GPU:0" if resources.visible_gpus() else "CPU:0"
    [comm] = job.connect([device], transport=settings.transport(), timeout=_TIMEOUT_SECONDS)
    if task == "check":
        text = check(comm)
    else:
        report = measure(comm, [int(size) for size in sizes])
        text = json.dumps(report) if task == "json" else tabulate(report)
    if comm.rank == 0:
        print(text)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (native.Error, ValueError) as error:
        sys.exit(str(error))
