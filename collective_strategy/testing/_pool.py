"""Keeps workers and fork servers between tests, because TensorFlow is slow to start."""

import atexit
import contextlib
import os
from collections.abc import Callable, Hashable, Iterator, Mapping

from collective_strategy.testing._fork_server import ForkServer
from collective_strategy.testing._workers import Workers


class Pool:
    """Workers and fork servers under keys of the caller's choice. They end with this process."""

    def __init__(self, module: str) -> None:
        """`module` names the module that has the workers' `main`."""
        self._module = module
        self._owner = os.getpid()
        self._servers: dict[Hashable, ForkServer] = {}
        self._workers: dict[Hashable, Workers] = {}
        atexit.register(self.close)

    def server(self, key: Hashable, environment: Mapping[str, str]) -> ForkServer:
        """Returns the fork server under `key`, which is started with `environment` if need be."""
        if key in self._servers and not self._servers[key].is_running:
            self._servers.pop(key).close()
        if key not in self._servers:
            self._servers[key] = ForkServer(environment, self._module)
        return self._servers[key]

    @contextlib.contextmanager
    def workers(self, key: Hashable, start: Callable[[], Workers]) -> Iterator[Workers]:
        """Lends the workers under `key`, which come from `start()` if there are none alive.

        They are kept only if their last call has returned in all of them. After anything else,
        some may be stuck in a collective or hold a broken strategy.
        """
        kept = self._workers.get(key)
        if kept and any(process.poll() is not None for process in kept.processes):
            self._workers.pop(key).close()
        if key not in self._workers:
            self._workers[key] = start()
        workers = self._workers[key]
        try:
            yield workers
        finally:
            if not workers.is_clean and self._workers.get(key) is workers:
                self._workers.pop(key).close()

    def close(self) -> None:
        """Ends every process. The pool starts new ones if it is used again."""
        if os.getpid() != self._owner:  # A fork of the test process must leave them alone.
            return
        while self._workers:
            self._workers.popitem()[1].close()
        while self._servers:
            self._servers.popitem()[1].close()
