"""The test process's side of a job: it sends functions to the workers, and judges the replies."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing import connection
from typing import Protocol, TypeAlias

import cloudpickle

from collective_strategy.cluster import environment as cluster_environment
from collective_strategy.cluster import loopback
from collective_strategy.testing._serving import SHOW_STACKS, Reply, Status

_GRACE_SECONDS = 2  # After one worker has failed or skipped, for the others to reply.
_STACKS_SECONDS = 0.5  # For a worker that hangs to print its stacks.
_DEATH_CHECK_SECONDS = 1
_EXIT_SECONDS = 60
_SHOWN_CHARACTERS = 6000  # Of each worker's output, in a failure.


class Process(Protocol):
    """What is needed of a `subprocess.Popen`."""

    pid: int

    def poll(self) -> int | None: ...
    def send_signal(self, number: int, /) -> None: ...
    def kill(self) -> None: ...
    def wait(self, timeout: float) -> int: ...


# Starts one worker, given its variables and the descriptors of its connection and its log.
Starter: TypeAlias = Callable[[Mapping[str, str], int, int], Process]


def isolated(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns a copy of `variables` for a process that is in no outer job and stays on loopback.

    It sees no GPU until it is given some.
    """
    return {
        **cluster_environment.without_job(variables),
        "CUDA_VISIBLE_DEVICES": "",
        "NCCL_SOCKET_IFNAME": "lo",
        "UCX_NET_DEVICES": "lo",
    }


class Workers:
    """The processes of one job on loopback, which call the functions that they are sent.

    Attributes:
        addresses: Those in the workers' TF_CONFIG, by rank.
        processes: The workers, by rank.
        is_clean: Whether the last call has returned in every worker that was given it.
    """

    def __init__(
        self, starters: Sequence[Starter], environment: Mapping[str, str], share_gpus: bool = False
    ) -> None:
        """Starts one worker with each starter.

        With `share_gpus`, each sees only its part of the GPUs that `environment` names.
        """
        self.processes: list[Process] = []
        self.is_clean = True
        self._connections: list[connection.Connection] = []
        self._logs: list[int] = []
        self._call_offsets = [0] * len(starters)  # Where each log stood as its last call began.
        with contextlib.ExitStack() as stack:
            self.addresses = [loopback.reserve_address(stack) for _ in starters]
            for rank, start in enumerate(starters):
                own = {"TF_CONFIG": loopback.tf_config(self.addresses, rank), **environment}
                if share_gpus:
                    gpus = own["CUDA_VISIBLE_DEVICES"].split(",")
                    own["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[rank :: len(starters)])
                self._logs.append(stack.enter_context(tempfile.TemporaryFile("ab+")).fileno())
                ours, theirs = connection.Pipe()
                self._connections.append(stack.enter_context(ours))
                with theirs:
                    self.processes.append(start(own, theirs.fileno(), self._logs[rank]))
                stack.callback(_end, self.processes[rank])
            self._resources = stack.pop_all()

    def start(
        self, function: Callable[..., object], *args: object, ranks: Iterable[int] | None = None
    ) -> None:
        """Has the workers, or those of `ranks`, call `function(*args)`. It does not wait."""
        request = cloudpickle.dumps((function, args))
        self.is_clean = False
        for rank in self._ranks(ranks):
            self._call_offsets[rank] = os.fstat(self._logs[rank]).st_size
            self._connections[rank].send_bytes(request)

    def results(
        self, timeout: float, ranks: Iterable[int] | None = None, may_exit: bool = False
    ) -> list[object]:
        """Waits for the call that `start` began, and returns each rank's result.

        With `may_exit`, a worker that has ended gives None and is no failure.

        Raises:
            AssertionError: If a worker raised, died, or was still running after `timeout` seconds.
            unittest.SkipTest: If a worker skipped, and none failed.
        """
        ranks = self._ranks(ranks)
        harmless = {Status.RETURNED, Status.DIED} if may_exit else {Status.RETURNED}
        replies = self._receive(ranks, timeout, harmless)
        running = [rank for rank in ranks if rank not in replies]
        self.is_clean = not running and all(r.status is Status.RETURNED for r in replies.values())
        failures = [
            self._describe_failure(rank, reply)
            for rank, reply in replies.items()
            if reply.status not in {*harmless, Status.SKIPPED}
        ]
        if failures:
            unfinished = [f"{_name(running)} had not finished."] if running else []
            raise AssertionError("\n".join(failures + unfinished))
        for reply in replies.values():
            if reply.status is Status.SKIPPED:
                raise unittest.SkipTest(str(reply.value))
        if running:
            raise AssertionError(self._describe_hang(running, timeout))
        return [replies[rank].value for rank in ranks]

    def output(self) -> str:
        """Returns all that the workers have printed, one worker after another."""
        return "".join(_read(log, 0) for log in self._logs)

    def output_of_call(self, rank: int) -> str:
        """Returns what one worker has printed since its last call began."""
        return _read(self._logs[rank], self._call_offsets[rank])

    def close(self) -> None:
        """Kills the workers, and frees their ports and logs."""
        self._resources.close()

    def _ranks(self, ranks: Iterable[int] | None) -> list[int]:
        return list(range(len(self.processes)) if ranks is None else ranks)

    def _receive(self, ranks: list[int], timeout: float, harmless: set[Status]) -> dict[int, Reply]:
        """Returns the replies that come in time, by rank, in the order of their arrival.

        A reply that is not harmless cuts the wait short: the others may be waiting for that rank.
        """
        replies: dict[int, Reply] = {}
        deadline = time.monotonic() + timeout
        while waiting := [rank for rank in ranks if rank not in replies]:
            left = deadline - time.monotonic()
            connections = [self._connections[rank] for rank in waiting]
            ready = connection.wait(connections, min(left, _DEATH_CHECK_SECONDS))
            for rank, link in zip(waiting, connections, strict=True):
                # A worker's forked child can keep the connection open after the worker has died.
                if link in ready or (not ready and self.processes[rank].poll() is not None):
                    replies[rank] = _read_reply(link)
                    if replies[rank].status not in harmless:
                        deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if left <= 0:
                break
        return replies

    def _describe_failure(self, rank: int, reply: Reply) -> str:
        if reply.status is Status.FAILED:
            return f"rank {rank} failed:\n{reply.value}"
        try:
            code = self.processes[rank].wait(_EXIT_SECONDS)
            how = f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
        except subprocess.TimeoutExpired:
            how = "it closed its connection"
        return f"rank {rank} died ({how}). {self._quote_output(rank)}"

    def _describe_hang(self, ranks: list[int], timeout: float) -> str:
        for rank in ranks:
            self.processes[rank].send_signal(SHOW_STACKS)
        time.sleep(_STACKS_SECONDS)
        outputs = [f"rank {rank} hangs. {self._quote_output(rank)}" for rank in ranks]
        return "\n".join([f"{_name(ranks)} did not finish in {timeout:g} s.", *outputs])

    def _quote_output(self, rank: int) -> str:
        output = self.output_of_call(rank)[-_SHOWN_CHARACTERS:]
        return f"Its output ends:\n{output}" if output else "It printed nothing."


def _read_reply(link: connection.Connection) -> Reply:
    try:
        data = link.recv_bytes() if link.poll() else None
    except (EOFError, OSError):
        data = None
    return Reply(Status.DIED) if data is None else cloudpickle.loads(data)


def _read(log: int, offset: int) -> str:
    return os.pread(log, max(os.fstat(log).st_size - offset, 0), offset).decode(errors="replace")


def _name(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


def _end(process: Process) -> None:
    process.kill()
    process.wait(_EXIT_SECONDS)
