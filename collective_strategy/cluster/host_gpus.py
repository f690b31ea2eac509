"""What a worker can know of its host's GPUs before it has met the other workers."""

import contextlib
import ctypes
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from collective_strategy.cluster.tf_config import parse_tf_config

_VISIBLE = "CUDA_VISIBLE_DEVICES"
# With any of these, Slurm gives each task its own GPUs.
_SLURM_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_NTASKS_PER_GPU")
_SLURM_RESOURCE_BINDINGS = ("SLURM_TRES_PER_TASK", "SLURM_TRES_BIND")
# In the order of `read_launcher_variables`: a launcher's sign, the local rank, and the local size.
_LAUNCHERS = (
    ("COLLECTIVE_RANK", "", ""),
    ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


class _LocalPlace(NamedTuple):
    rank: int
    size: int
    sign: str  # A variable that the workers have, and their launcher has not.


def count_driver_gpus() -> int:
    """The GPUs that NVIDIA's driver shows this process. It starts the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def may_share_gpus() -> bool:
    """Whether the launcher says that this host has other workers."""
    return bool(_share_from_run() or _local_place(os.environ))


def expected_share(count: int) -> list[int] | None:
    """This worker's CUDA ordinals among the `count` that it sees.

    None unless the host's other workers are known to see the same GPUs, because dividing GPUs that
    are already a worker's own would leave some idle.
    """
    if share := _share_from_run():
        return share if max(share) < count else None
    place = _local_place(os.environ)
    if place and place.size <= count and _all_see_the_same(place, count):
        return list(range(place.rank, count, place.size))
    return None


def show_all_gpus() -> None:
    """Undoes the share that `run` has put in CUDA_VISIBLE_DEVICES."""
    own, everyones = _gpus_from_run()
    if everyones and os.environ.get(_VISIBLE) == own:
        os.environ[_VISIBLE] = everyones


def _gpus_from_run() -> tuple[str, str]:
    own, _, everyones = os.environ.get("COLLECTIVE_HOST_GPUS", "").partition(" of ")
    return own, everyones


def _share_from_run() -> list[int] | None:
    """The ordinals that `run` meant for this worker, after `show_all_gpus`."""
    own, everyones = _gpus_from_run()
    if own == everyones or os.environ.get(_VISIBLE) != everyones:
        return None
    return [ordinal for ordinal, name in enumerate(everyones.split(",")) if name in own.split(",")]


def _local_place(variables: Mapping[str, str]) -> _LocalPlace | None:
    """None for a worker that is alone on its host, or whose launcher does not say."""
    # Variables that make no sense are for `find_cluster` to report, and not for some earlier op.
    with contextlib.suppress(ValueError, LookupError):
        place = _read_local_place(variables)
        return place if place.size > 1 and 0 <= place.rank < place.size else None
    return None


def _read_local_place(variables: Mapping[str, str]) -> _LocalPlace:
    if cluster := parse_tf_config(variables.get("TF_CONFIG", "")):
        hosts = [address.rpartition(":")[0] for address in cluster.addresses]
        own = hosts[cluster.rank]
        return _LocalPlace(hosts[: cluster.rank].count(own), hosts.count(own), "TF_CONFIG")
    for sign, rank, size in _LAUNCHERS:
        if sign in variables:
            return _LocalPlace(int(variables[rank]), int(variables[size]), sign)
    # "4(x2),3" means four tasks on each of two nodes, and three on the last.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])
    sizes = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = int(variables["SLURM_NODEID"])
    return _LocalPlace(int(variables["SLURM_LOCALID"]), sizes[node], "SLURM_LOCALID")


def _all_see_the_same(place: _LocalPlace, count: int) -> bool:
    if place.sign == "SLURM_LOCALID":
        bound = any(name in os.environ for name in _SLURM_BINDINGS) or any(
            "gpu" in os.environ.get(name, "") for name in _SLURM_RESOURCE_BINDINGS
        )
        sees_all = _VISIBLE not in os.environ or os.environ.get("SLURM_GPUS_ON_NODE") == str(count)
        return sees_all and not bound
    return _VISIBLE not in os.environ or os.environ[_VISIBLE] == _visible_to_launcher(place.sign)


def _visible_to_launcher(sign: str) -> str | None:
    """CUDA_VISIBLE_DEVICES of the nearest ancestor that is no part of a worker.

    All workers inherit that value. Any other was set on the way, perhaps for each worker.
    """
    process = os.getppid()
    with contextlib.suppress(OSError):
        while True:
            entries = os.fsdecode(Path(f"/proc/{process}/environ").read_bytes()).split("\0")
            variables = dict(entry.partition("=")[::2] for entry in entries)
            if sign not in variables:
                return variables.get(_VISIBLE)
            after_name = Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2]
            process = int(after_name.split()[1])
    return None
