"""What a worker can know of its host's GPUs before the rendezvous."""

import contextlib
import ctypes
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from collective_strategy.cluster import ancestors
from collective_strategy.cluster.tf_config import parse_tf_config

_VISIBLE = "CUDA_VISIBLE_DEVICES"
# With any of these, Slurm gives each task its own GPUs.
_SLURM_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_NTASKS_PER_GPU")
_SLURM_RESOURCE_BINDINGS = ("SLURM_TRES_PER_TASK", "SLURM_TRES_BIND")
# For each cluster manager, in the order of `managers.READERS`: the variable that identifies
# it, and those with the worker's rank on its host and the number of workers there.
_MANAGERS = (
    ("COLLECTIVE_RANK", "", ""),
    ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


class _LocalPlace(NamedTuple):
    """A worker's rank among those on its host, and their number."""

    rank: int
    size: int
    sign: str  # A variable that the workers have, and the process that started them has not.


def count_driver_gpus() -> int:
    """Counts the GPUs that NVIDIA's driver shows this process. Doing so starts the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def may_share_gpus() -> bool:
    """Whether `run`, TF_CONFIG or a cluster manager says that this host has other workers."""
    return bool(_share_from_run() or _local_place(os.environ))


def expected_share(count: int) -> list[int] | None:
    """Returns the CUDA ordinals that this worker should take, of the `count` that it sees.

    Returns None unless the host's other workers are known to see the same GPUs, because dividing
    GPUs that are already a worker's own would leave some idle.
    """
    if share := _share_from_run():
        return share if max(share) < count else None
    place = _local_place(os.environ)
    if place and place.size <= count and _all_see_the_same(place, count):
        return list(range(place.rank, count, place.size))
    return None


def show_all_gpus() -> None:
    """Widens CUDA_VISIBLE_DEVICES from the share that `run` gave this worker to all the host's."""
    own, everyones = _gpus_from_run()
    if everyones and os.environ.get(_VISIBLE) == own:
        os.environ[_VISIBLE] = everyones


def _gpus_from_run() -> tuple[str, str]:
    """Returns the lists of GPUs that `run` gave to this worker and to all on the host, or ""."""
    own, _, everyones = os.environ.get("COLLECTIVE_HOST_GPUS", "").partition(" of ")
    return own, everyones


def _share_from_run() -> list[int] | None:
    """Returns the ordinals that `run` meant for this worker, if `show_all_gpus` has added more."""
    own, everyones = _gpus_from_run()
    if own == everyones or os.environ.get(_VISIBLE) != everyones:
        return None
    return [ordinal for ordinal, name in enumerate(everyones.split(",")) if name in own.split(",")]


def _local_place(variables: Mapping[str, str]) -> _LocalPlace | None:
    """Returns the worker's place on its host, or None if it is alone there or nothing says."""
    # This can run in the program's first op. Bad variables are left for `find_cluster` to report.
    with contextlib.suppress(ValueError, LookupError):
        place = _read_local_place(variables)
        return place if place.size > 1 and 0 <= place.rank < place.size else None
    return None


def _read_local_place(variables: Mapping[str, str]) -> _LocalPlace:
    """Reads the place from TF_CONFIG or a cluster manager. Raises if it is missing or invalid."""
    if cluster := parse_tf_config(variables.get("TF_CONFIG", "")):
        hosts = [address.rpartition(":")[0] for address in cluster.addresses]
        own = hosts[cluster.rank]
        return _LocalPlace(hosts[: cluster.rank].count(own), hosts.count(own), "TF_CONFIG")
    for sign, rank, size in _MANAGERS:
        if sign in variables:
            return _LocalPlace(int(variables[rank]), int(variables[size]), sign)
    # A heterogeneous step numbers its nodes in another order than the list below has them.
    if tasks := variables.get("SLURM_GTIDS"):
        return _LocalPlace(int(variables["SLURM_LOCALID"]), len(tasks.split(",")), "SLURM_LOCALID")
    # "4(x2),3" means four tasks on each of two nodes, and three on the last.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])
    sizes = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    node = int(variables["SLURM_NODEID"])
    return _LocalPlace(int(variables["SLURM_LOCALID"]), sizes[node], "SLURM_LOCALID")


def _all_see_the_same(place: _LocalPlace, count: int) -> bool:
    """Whether every worker on this host is known to see the same `count` GPUs as this one."""
    if place.sign == "SLURM_LOCALID":
        bound = any(name in os.environ for name in _SLURM_BINDINGS) or any(
            "gpu" in os.environ.get(name, "") for name in _SLURM_RESOURCE_BINDINGS
        )
        sees_all = _VISIBLE not in os.environ or os.environ.get("SLURM_GPUS_ON_NODE") == str(count)
        return sees_all and not bound
    return _VISIBLE not in os.environ or os.environ[_VISIBLE] == _visible_to_ancestor(place.sign)


def _visible_to_ancestor(sign: str) -> str | None:
    """Returns CUDA_VISIBLE_DEVICES of the nearest ancestor process without the variable `sign`.

    That process started the workers, so all inherit its value. A different value was set on the
    way, perhaps by a wrapper script that gives each worker its own GPUs.
    """
    starter = ancestors.nearest_without(sign)
    return starter.variables.get(_VISIBLE) if starter else None
