"""Long runs of the native module: `python -m tests.support.soak`. test_soak.py runs short ones."""

import ctypes
import functools
import gc
import glob
import os
import pathlib
import random
import time

import numpy as np

from collective_strategy import native
from collective_strategy.cluster import find_cluster
from tests.support.processes import Workers

TRANSPORTS = ("shm", "ucx")


def connect(transport):
    [comm] = find_cluster().rendezvous().connect(transport=transport, timeout=60)
    return comm


@functools.cache
def lasting(transport):
    return connect(transport)


def checked_call(comm, choices):
    """One collective of a kind and size that `choices` picks alike on every rank."""
    size, own = comm.size, comm.rank + 1
    count = (
        choices.choice([0, 1, 7, 500]) if choices.random() < 0.99 else choices.randrange(200_000)
    )
    base = np.arange(count, dtype=choices.choice([np.int32, np.float32, np.float64])) % 100
    kind, total = choices.randrange(6), base * (size * (size + 1) // 2)
    if kind == 0:
        got, expected = comm.all_reduce(base * own), total
    elif kind == 1:
        root = choices.randrange(size)
        got, expected = comm.broadcast(base * own, root), base * (root + 1)
    elif kind == 2:
        got, expected = (
            comm.all_gather(base[comm.rank :]),
            np.concatenate([base[r:] for r in range(size)]),
        )
    elif kind == 3:
        got, expected = comm.reduce_scatter(base * own), np.array_split(total, size)[comm.rank]
    elif kind == 4:
        part = np.array_split(base, size)[comm.rank]
        got, expected = (
            comm.all_to_all(base * own)[0],
            np.concatenate([part * (r + 1) for r in range(size)]),
        )
    else:
        got, expected = comm.exchange(b"%d" % own), [b"%d" % (r + 1) for r in range(size)]
    assert np.array_equal(got, expected), (kind, count)


class _HeapFigures(ctypes.Structure):
    _fields_ = [("figures", ctypes.c_size_t * 10)]  # The mapped bytes are [4], and the others [7].


def resources():
    """Allocated KiB, resident KiB, threads and descriptors."""
    gc.unfreeze()  # A test worker keeps each request that it has served.
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _HeapFigures
    heap = mallinfo().figures
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    counts = (len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))
    return np.array([heap[4] + heap[7] >> 10, pages * os.sysconf("SC_PAGE_SIZE") >> 10, *counts])


def growth(transport, calls, ranks=3):
    """The most that any rank gains over `calls` collectives, once its buffers are in place."""
    piece = 10_000  # Each has a deadline.

    def body(seed, count):
        comm, choices = lasting(transport), random.Random(seed)
        for number in range(count):
            checked_call(comm, choices)
            if number % 2000 == 0:
                comm.split(0).barrier()
        return resources()

    with Workers(ranks) as workers:
        before = after = np.array(workers.run(body, 0, piece))
        for done in range(0, calls, piece):
            after = np.array(workers.run(body, 1 + done, min(piece, calls - done)))
    return (after - before).max(0).tolist()


def kills(transport, count, ranks=3):
    """Kills a worker at a random moment, from its start-up on. Returns the slowest report of it."""

    def body(seed):
        choices = random.Random(seed)
        try:
            comm = connect(transport)
            while True:
                checked_call(comm, choices)
                if choices.random() < 0.02:
                    checked_call(comm.split(0), choices)
        except native.Error as error:
            return time.monotonic(), str(error)

    slowest = 0
    for seed in range(count):
        choices = random.Random(seed)
        victim = choices.randrange(ranks)
        with Workers(ranks, {"COLLECTIVE_STARTUP_TIMEOUT": "1"}) as workers:
            workers.run(lambda: connect(transport).barrier())
            workers.start(body, seed)
            time.sleep(10 ** choices.uniform(-2.2, -0.5))
            killed = time.monotonic()
            workers.processes[victim].kill()
            for when, message in workers.collect(set(range(ranks)) - {victim}):
                never_joined = "start" in message and not message.startswith(f"rank {victim} left")
                # One that comes after the start-up has failed finds only that rank 0 is gone.
                too_late = never_joined and "rank 0 was not found" in message
                assert too_late or f"rank {victim}" in message, (seed, message)
                slowest = max(slowest, 0 if never_joined else when - killed)
        assert not glob.glob(f"/dev/shm/collective-strategy-{os.getpgrp()}-*"), seed
    return slowest


def crowd(transport, ranks=32, calls=300):
    def body():
        comm, choices = connect(transport), random.Random(0)
        for _ in range(calls):
            checked_call(comm, choices)
        return int(comm.all_reduce(np.ones(1 << 20)).min())

    with Workers(ranks) as workers:
        assert workers.run(body) == [ranks] * ranks


def main():
    for transport in TRANSPORTS:
        gained = "{} KiB allocated, {} KiB resident, {} threads, {} descriptors"
        print(transport, "1,000,000 collectives add", gained.format(*growth(transport, 1_000_000)))
        print(transport, f"200 kills: all reported within {kills(transport, 200):.2f} s")
        crowd(transport)
        print(transport, "32 workers: right results", flush=True)


if __name__ == "__main__":
    from tests.support import soak

    soak.main()
