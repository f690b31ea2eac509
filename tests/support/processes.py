"""Commands and worker processes for our tests, which may also signal a worker or let it exit."""

import os
import pathlib
import subprocess
import sys

from collective_strategy.testing import _workers
from collective_strategy.testing._pool import Pool
from tests.support import worker
from tests.support.worker import Fatal as Fatal

ROOT = pathlib.Path(__file__).absolute().parents[2]
DEADLINE = float(os.environ.get("TEST_DEADLINE", 180))  # Seconds, for each call or command.

# Our tests also expect the default of every setting.
ENVIRONMENT = {
    **_workers.isolated({k: v for k, v in os.environ.items() if not k.startswith("COLLECTIVE_")}),
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
POOL = Pool(worker.__name__)


def run(*command, env=None, cwd=ROOT, timeout=DEADLINE, **kwargs):
    return subprocess.run(
        [str(word) for word in command],
        env={**ENVIRONMENT, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        **kwargs,
    )


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def _fork(env, connection, log):
    """The loader reads its path when a process starts, so each path needs a server."""
    path = env.get("LD_LIBRARY_PATH", "")
    return POOL.server(path, {**ENVIRONMENT, "LD_LIBRARY_PATH": path}).fork(env, connection, log)


def _spawn(env, connection, log):
    """A test finds the worker's connection in `sys.argv[1]`."""
    code = f"from {worker.__name__} import main; main({connection}, forking=False)"
    command = [sys.executable, "-c", code, str(connection)]
    return subprocess.Popen(
        command, env=env, cwd=ROOT, pass_fds=[connection], stdout=log, stderr=log
    )


class Workers(_workers.Workers):
    """`count` workers with `env`. Forked ones start at once, but `env` comes too late for anything
    that is read on import. The others start without TensorFlow."""

    def __init__(self, count, env=None, forked=False, share_gpus=False):
        starters = [_fork if forked else _spawn] * count
        super().__init__(starters, {**ENVIRONMENT, **(env or {})}, share_gpus)

    def run(self, function, *args, ranks=None):
        self.start(function, *args, ranks=ranks)
        return self.collect(ranks)

    def collect(self, ranks=None):
        """Returns each rank's result, or None for a rank that exited."""
        return self.results(DEADLINE, ranks, may_exit=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
