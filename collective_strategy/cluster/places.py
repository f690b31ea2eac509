"""What one source of variables, such as Slurm, says about this process's place in a job."""

import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from collective_strategy.cluster import settings
from collective_strategy.cluster.description import Cluster, address_of, checked_address

Variables: TypeAlias = Mapping[str, str]  # Without blank ones.

_PORTS = range(20000, 32768)  # Below those that Linux hands out to connections.
_MOST_WORKERS = 1 << 16


class Location(NamedTuple):
    """Where rank 0 listens.

    Attributes:
        other_hosts: Where it may be instead, at the same port, as a list in Slurm's notation.
    """

    host: str
    port: int
    other_hosts: str = ""


class Place(NamedTuple):
    """One of the processes that a cluster manager has started.

    Attributes:
        source: The manager, in words for a message.
        sign: The variable that holds the rank, or shows the manager.
        job_id: Tells the job from others.
        locate: Finds rank 0, or raises a ValueError. An outer manager need not be able to.
        is_beside_rank_0: Whether this process is known to be on rank 0's host.
        is_on_one_host: Whether all the processes are known to be on this host.
    """

    source: str
    sign: str
    rank: int
    size: int
    job_id: str
    locate: Callable[[], Location]
    is_beside_rank_0: bool = False
    is_on_one_host: bool = False

    def cluster(self, variables: Variables) -> Cluster:
        """Returns the job. Its rank 0 is at COLLECTIVE_COORDINATOR if that is set."""
        if self.size == 1:
            return Cluster()
        if given := variables.get("COLLECTIVE_COORDINATOR"):
            address = checked_address(given, "COLLECTIVE_COORDINATOR")
            other_hosts = variables.get(settings.OTHER_HOSTS, "")
        else:
            host, port, other_hosts = self.locate()
            address = checked_address(address_of(host, port), "rank 0")
        return Cluster(
            {"worker": [address] * self.size},  # Only rank 0's address is known, or needed.
            "worker",
            self.rank,
            self.job_id or "launched",
            other_hosts,
            self.is_beside_rank_0,
            self.is_on_one_host,
        )


def rank_and_size(variables: Variables, rank_name: str, size_name: str) -> tuple[int, int]:
    rank, size = number(variables, rank_name), number(variables, size_name)
    if rank >= size:
        raise ValueError(f"{rank_name} is too large: it is {rank}, and {size_name} is only {size}")
    if size > _MOST_WORKERS:
        raise ValueError(f"{size_name} is {size}, and a job has at most {_MOST_WORKERS} workers")
    return rank, size


def port_of(job_id: str) -> int:
    """Derives a port from a job's id, so that its workers agree on one without talking."""
    return _PORTS[zlib.crc32(job_id.encode(errors="replace")) % len(_PORTS)]


def text(variables: Variables, name: str) -> str:
    if name not in variables:
        raise ValueError(f"{name} is not set")
    return variables[name]


def number(variables: Variables, name: str) -> int:
    value = text(variables, name)
    if not (value.isascii() and value.isdecimal()):
        raise ValueError(f"{name} is {value!r}, which is not a whole number")
    return int(value)
