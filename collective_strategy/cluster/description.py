"""A job's workers, and this process's place among them."""

import dataclasses
import functools
import numbers
import re
from collections.abc import Callable, Mapping

from collective_strategy import native
from collective_strategy.cluster import advice, host_names, settings

_TRAINING_TASKS = ("chief", "master", "worker")  # In rank order.
_ADDRESS = re.compile(r"(\[[\w:.%-]+\]|[\w.-]+):(\d{1,5})", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Cluster:
    """The tasks of a job in TensorFlow's terms, and which one this process is.

    The default is a job of one worker.

    Attributes:
        jobs: The addresses of each task type, such as "worker". TensorFlow calls these types jobs.
        task_type: This process's type, or None if it is alone.
        task_id: This process's index among the tasks of its type.
        job_id: Tells jobs apart where the list of addresses does not.
        other_hosts: Where rank 0 may be if it is not at its address, as a list in Slurm's notation.
        is_beside_rank_0: Whether this worker is known to be on rank 0's host.
        is_on_one_host: Whether all workers are known to be on this host.
    """

    jobs: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    task_type: str | None = None
    task_id: int | None = None
    job_id: str = ""
    other_hosts: str = ""
    is_beside_rank_0: bool = False
    is_on_one_host: bool = False

    @classmethod
    def from_tasks(cls, jobs: object, task_type: object, task_id: object, source: str) -> "Cluster":
        """Builds a cluster from unchecked values, or raises a ValueError that names `source`."""
        try:
            return _checked(jobs, task_type, task_id)
        except ValueError as error:
            raise ValueError(f"{source} is not valid: {error}.") from None

    @property
    def addresses(self) -> list[str]:
        """The addresses of the workers that train together, by rank. An evaluator has none."""
        if self.task_type not in _TRAINING_TASKS:
            return []
        return [address for job in _TRAINING_TASKS for address in self.jobs.get(job, [])]

    @property
    def num_workers(self) -> int:
        return max(len(self.addresses), 1)

    @property
    def rank(self) -> int:
        """This worker's number in the job: the chief is 0, and the workers follow it."""
        if self.task_type not in _TRAINING_TASKS or self.task_id is None:
            return 0
        earlier = _TRAINING_TASKS[: _TRAINING_TASKS.index(self.task_type)]
        return sum(len(self.jobs.get(job, [])) for job in earlier) + self.task_id

    @property
    def name(self) -> str:
        """What all workers of this job call it, and those of no other."""
        return self.job_id or " ".join(self.addresses)

    @property
    def other_addresses(self) -> list[str]:
        """Where to look for rank 0 if it is not at its address."""
        if self.num_workers == 1 or self.rank == 0:
            return []
        host, port = host_and_port(self.addresses[0])
        # On rank 0's own host, its name may be stale, or a service's that does not lead back.
        is_near = self.is_beside_rank_0 and not host_names.spells_loopback(host)
        hosts = [host_names.LOOPBACK] if is_near else []
        if self.other_hosts:
            hosts += host_names.expand(self.other_hosts, settings.OTHER_HOSTS)
        return [address_of(each, port) for each in hosts if each != host]

    def take_place(self) -> str:
        """Marks this process as the worker. Returns a hint if it is the child of that worker."""
        if self.num_workers == 1:
            return ""
        return advice.take_place(f"rank {self.rank} of {self.num_workers} at {self.addresses[0]}")

    def rendezvous(
        self, patience: float = 0, abandon: Callable[[], bool] | None = None
    ) -> native.Job:
        """Connects to the job's other workers, and returns once all have arrived.

        Args:
            patience: How many seconds to wait. 0 means COLLECTIVE_STARTUP_TIMEOUT.
            abandon: Asked during the wait, which fails as soon as it returns true.
        """
        with advice.hinting(self.take_place()):
            job = native.Job(
                self.rank,
                self.num_workers,
                next(iter(self.addresses), ""),
                name=self.name,
                token=settings.token(),
                startup_timeout=patience or settings.startup_timeout(),
                heartbeat_timeout=settings.heartbeat_timeout(),
                warning_interval=settings.warning_interval(),
                _other_addresses=self.other_addresses,
                _on_one_host=self.is_on_one_host,
                _abandon=abandon,
            )
        advice.warn_if_on_one_core(job._hosts.count(job._hosts[job.rank]))
        if path := settings.timeline():
            suffix = b".evaluator" if self.task_type == "evaluator" else b""
            _start_timeline_once(path + suffix if self.rank == 0 else None)
        return job


@functools.cache
def _start_timeline_once(path: bytes | None) -> None:
    """Starts the timeline for a process's first job, so that later ones add to the same file."""
    native._start_timeline(path)


def _checked(jobs: object, task_type: object, task_id: object) -> Cluster:
    """Builds a cluster, or raises a ValueError that says what is wrong with the description."""
    if not isinstance(jobs, Mapping):
        raise ValueError(f"the cluster must map task types to lists of addresses, not be {jobs!r}")
    given = {job: tasks for job, tasks in jobs.items() if tasks not in (None, [], {})}
    jobs = {job: _checked_addresses(job, tasks) for job, tasks in given.items()}
    if "ps" in jobs:
        raise ValueError("it has 'ps' tasks, but CollectiveStrategy uses no parameter servers")
    for job in jobs:
        if job not in (*_TRAINING_TASKS, "evaluator"):
            raise ValueError(f"task type {job!r} is not one of chief, master, worker, evaluator")
    if len(jobs.get("chief", []) + jobs.get("master", [])) > 1:
        raise ValueError("it has more than one 'chief' or 'master' task")

    task_type = task_type.strip() if isinstance(task_type, str) else task_type
    if isinstance(task_id, str) and task_id.strip().isdecimal():
        task_id = int(task_id)
    if isinstance(task_id, numbers.Integral) and not isinstance(task_id, bool):
        task_id = int(task_id)  # A resolver may give NumPy's.
    if task_type == "evaluator":
        return Cluster(jobs, "evaluator", task_id if isinstance(task_id, int) else None)
    everyone = [address for job in _TRAINING_TASKS for address in jobs.get(job, [])]
    if not task_type and len(everyone) <= 1:
        if task_id not in (None, 0):
            raise ValueError(f"the task index is {task_id!r}, but it lists no other workers")
        return Cluster(jobs)
    if not task_type:
        raise ValueError(f"it lists {len(everyone)} workers, but no task type for this one")
    if not isinstance(task_type, str) or task_type not in jobs:
        raise ValueError(f"the task type is {task_type!r}, but the cluster has only {list(jobs)}")

    count = len(jobs[task_type])
    if task_id is None and count == 1:
        task_id = 0
    if type(task_id) is not int or not 0 <= task_id < count:
        raise ValueError(
            f"the task index is {task_id!r}, but the {count} {task_type!r} task(s) "
            f"have indices 0 to {count - 1}"
        )
    if len(set(everyone)) < len(everyone):
        repeated = next(address for address in everyone if everyone.count(address) > 1)
        raise ValueError(f"two workers have the address {repeated}")
    cluster = Cluster(jobs, task_type, task_id)
    hosts = [host_and_port(address)[0] for address in everyone]
    return dataclasses.replace(
        cluster,
        is_beside_rank_0=hosts[cluster.rank] == hosts[0],
        is_on_one_host=len(set(hosts)) == 1,
    )


def _checked_addresses(job: str, tasks: object) -> list[str]:
    """Returns the addresses of one task type, given as a list or as a mapping from indices."""
    if isinstance(tasks, Mapping) and set(map(str, tasks)) == set(map(str, range(len(tasks)))):
        tasks = [tasks[index] for index in sorted(tasks, key=int)]
    if not isinstance(tasks, list | tuple):
        raise ValueError(f"{job!r} must be a list of addresses, not {tasks!r}")
    return [checked_address(address, repr(job)) for address in tasks]


def checked_address(address: object, owner: str) -> str:
    """Returns `address` as `host:port`, or raises a ValueError that names `owner`."""
    text = address.strip().removeprefix("grpc://") if isinstance(address, str) else ""
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError(f"{owner} has the address {address!r}, not host:port or [IPv6]:port")
    return text


def address_of(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
