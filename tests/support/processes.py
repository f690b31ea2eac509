"""Real worker processes on loopback, kept between tests because TensorFlow is slow to start."""

import functools
import json
import multiprocessing.connection
import multiprocessing.reduction
import os
import pathlib
import signal
import socket
import subprocess
import sys
import tempfile
import time

import cloudpickle

ROOT = pathlib.Path(__file__).absolute().parents[2]
DEADLINE = float(os.environ.get("TEST_DEADLINE", 180))  # Seconds, for each call or command.

# Nothing in the caller's environment may turn a test into part of another job.
_OF_A_JOB = ("TF_CONFIG", "COLLECTIVE_", "SLURM_", "OMPI_", "PMI", "RANK", "WORLD_SIZE", "MASTER_")
ENVIRONMENT = {
    **{k: v for k, v in os.environ.items() if not k.startswith(_OF_A_JOB)},
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "CUDA_VISIBLE_DEVICES": "",
    "NCCL_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
}


def reserve_port():
    """The socket keeps its port from other programs, and lets a worker listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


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


class Fatal(Exception):
    """Not reported to the test: the worker dies of it."""


class _Forked:
    """A worker that was forked from a process that has only imported TensorFlow and Keras."""

    def __init__(self, env, pipe, log):
        link = _fork_server(env.get("LD_LIBRARY_PATH", ""))
        link.send(env)
        for descriptor in (pipe, log):
            multiprocessing.reduction.send_handle(link, descriptor.fileno(), None)
        assert link.poll(DEADLINE), "the fork server does not answer"
        self.pid = link.recv()  # The server reaps none, so the id stays this worker's.

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def wait(self):
        deadline = time.monotonic() + DEADLINE
        while is_running(self.pid):
            assert time.monotonic() < deadline
            time.sleep(0.005)


@functools.cache
def _fork_server(library_path):
    """The loader reads its path when a process starts, so each path needs a server."""
    env = {**ENVIRONMENT, "LD_LIBRARY_PATH": library_path}
    ours, theirs = multiprocessing.connection.Pipe()
    command = [sys.executable, "-m", "tests.support.worker", str(theirs.fileno()), "fork"]
    ours.server = subprocess.Popen(command, env=env, cwd=ROOT, pass_fds=[theirs.fileno()])
    theirs.close()
    return ours


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Workers:
    """Processes with a TF_CONFIG each, that run the functions they are sent. Forked ones start at
    once, but `env` comes too late for anything that is read on import. With `share_gpus`, each
    sees only its part of those that `env` names."""

    def __init__(self, count, env=None, forked=False, share_gpus=False):
        self._ports = [reserve_port() for _ in range(count)]
        self.addresses = [f"127.0.0.1:{port.getsockname()[1]}" for port in self._ports]
        self.processes, self._pipes, self._logs = [], [], []
        for rank in range(count):
            config = {
                "cluster": {"worker": self.addresses},
                "task": {"type": "worker", "index": rank},
            }
            own_env = {**ENVIRONMENT, "TF_CONFIG": json.dumps(config), **(env or {})}
            if share_gpus:
                names = own_env["CUDA_VISIBLE_DEVICES"].split(",")
                own_env["CUDA_VISIBLE_DEVICES"] = ",".join(names[rank::count])
            ours, theirs = multiprocessing.connection.Pipe()
            log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
            self.processes.append(
                _Forked(own_env, theirs, log)
                if forked
                else subprocess.Popen(
                    [sys.executable, "-m", "tests.support.worker", str(theirs.fileno())],
                    env=own_env,
                    cwd=ROOT,
                    pass_fds=[theirs.fileno()],
                    stdout=log,
                    stderr=log,
                )
            )
            theirs.close()
            self._pipes.append(ours)
            self._logs.append(log)

    def run(self, function, *args, ranks=None):
        """Returns each rank's result, or None for a rank that exited."""
        self.start(function, *args, ranks=ranks)
        return self.collect(ranks)

    def start(self, function, *args, ranks=None):
        self.idle = False
        for rank in range(len(self.processes)) if ranks is None else ranks:
            self._pipes[rank].send_bytes(cloudpickle.dumps((function, args)))

    def collect(self, ranks=None):
        ranks = range(len(self.processes)) if ranks is None else ranks
        waiting, results, failures = {self._pipes[rank]: rank for rank in ranks}, {}, []
        deadline, exited = time.monotonic() + DEADLINE, False
        while waiting and (
            ready := multiprocessing.connection.wait(waiting, deadline - time.monotonic())
        ):
            for pipe in ready:
                rank = waiting.pop(pipe)
                try:
                    failure, results[rank] = cloudpickle.loads(pipe.recv_bytes())
                except EOFError:
                    failure, results[rank], exited = None, None, True
                if failure:
                    failures.append(f"rank {rank} failed:\n{failure}")
                    deadline = min(deadline, time.monotonic() + 2)
        self.idle = not waiting and not exited
        assert not failures, failures[0]
        assert not waiting, f"ranks {list(waiting.values())} hang:\n{self.output()[-6000:]}"
        return [results[rank] for rank in ranks]

    def output(self):
        for log in self._logs:
            log.seek(0)
        return "".join(log.read() for log in self._logs)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        for resource in self._ports + self._pipes + self._logs:
            resource.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
