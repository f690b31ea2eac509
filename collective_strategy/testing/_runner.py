"""Gives each layout its workers, with the environment and the GPUs that a user's test expects."""

import functools
import os
import secrets
import threading
import unittest
from collections.abc import Callable

from collective_strategy.cli import resources
from collective_strategy.testing import _serving
from collective_strategy.testing._layouts import Layout
from collective_strategy.testing._pool import Pool
from collective_strategy.testing._workers import Workers, isolated


class Runner:
    """Runs one call at a time, on workers that have this process's current environment."""

    def __init__(self) -> None:
        self._pool = Pool(_serving.__name__)
        self._environment: dict[str, str] = {}
        self._lock = threading.Lock()

    def run(self, layout: Layout, call: Callable[[], object], timeout: float) -> list[object]:
        """Returns the result of `call()` in each worker of `layout`, and prints their output."""
        with self._lock:
            self._follow_environment()
            gpus = _choose_gpus(layout)
            with self._pool.workers((layout, gpus), lambda: self._start(layout, gpus)) as workers:
                workers.start(call)
                try:
                    return workers.results(timeout)
                finally:
                    _show_output(workers)

    def _follow_environment(self) -> None:
        """Ends all workers if a variable has changed, since many are read only on import."""
        environment = {
            "PYTHONUNBUFFERED": "1",  # A worker that dies must not take its output with it.
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Idle workers of other layouts share the GPUs.
            **isolated(os.environ),
        }
        environment.pop("PYTEST_CURRENT_TEST", None)
        if environment != self._environment:
            self._pool.close()
            self._environment = environment

    def _start(self, layout: Layout, gpus: str) -> Workers:
        # Forks of one server would share a hash seed, and so hide a model that is built in the
        # order of a set. Each rank has its own server, as each has its own Python in a real job.
        servers = [self._pool.server(rank, self._environment) for rank in range(layout.workers)]
        own = {"CUDA_VISIBLE_DEVICES": gpus, "COLLECTIVE_TOKEN": secrets.token_hex(32)}
        return Workers([server.fork for server in servers], own, share_gpus=layout.on_gpus)


@functools.cache
def of_process(pid: int) -> Runner:
    """Returns the runner of the process `pid`. A fork cannot use its parent's workers."""
    return Runner()


def _choose_gpus(layout: Layout) -> str:
    """Returns CUDA_VISIBLE_DEVICES for all of a layout's workers, or skips the test."""
    needed = layout.workers * layout.gpus_each
    gpus = resources.visible_gpus() if needed else []
    if len(gpus) < needed:
        raise unittest.SkipTest(f"The layout needs {needed} GPU(s), and there are {len(gpus)}.")
    return ",".join(gpus[:needed])


def _show_output(workers: Workers) -> None:
    """Prints what the workers printed, where the test runner can capture it."""
    for rank in range(len(workers.processes)):
        for line in workers.output_of_call(rank).splitlines():
            print(f"[rank {rank}] {line}")
