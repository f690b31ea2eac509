"""Who this worker is, and what the build has."""

import os
from typing import Any

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cross_device import live_ranks
from collective_strategy.horovod import _world


def is_initialized() -> bool:
    return _world._world is not None


def size() -> int:
    return _world.current().size


def rank() -> int:
    return _world.current().rank


def local_size() -> int:
    return _world.current().local_size


def local_rank() -> int:
    return _world.current().local_rank


def cross_size() -> int:
    """The number of hosts that have a worker with this one's local rank."""
    return _world.current().cross_size


def cross_rank() -> int:
    return _world.current().cross_rank


def is_homogeneous() -> bool:
    """Whether every host has the same number of workers."""
    return _world.current().is_homogeneous


def size_op(process_set_id: int = 0, name: str | None = None) -> tf.Tensor:
    """Like the other `*_op`s, it gives the value at the time when it runs."""
    return _about_set("size", process_set_id, name)


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> tf.Tensor:
    return _about_set("included", process_set_id, name)


def _about_set(what: str, number: int, name: str | None) -> tf.Tensor:
    missing = f"Horovod has not been initialized, or has no process set {number}."
    return live_ranks.read(f"{what} {number}", missing, name)


def rank_op(name: str | None = None) -> tf.Tensor:
    return live_ranks.read("rank", _world.NOT_INITIALIZED, name)


def local_size_op(name: str | None = None) -> tf.Tensor:
    return live_ranks.read("local_size", _world.NOT_INITIALIZED, name)


def local_rank_op(name: str | None = None) -> tf.Tensor:
    return live_ranks.read("local_rank", _world.NOT_INITIALIZED, name)


def _absent(verbose: bool = False) -> bool:
    """This package has no such back end."""
    return False


mpi_built = mpi_enabled = gloo_built = gloo_enabled = ddl_built = ccl_built = rocm_built = _absent


def mpi_threads_supported() -> bool:
    raise ValueError("MPI is not enabled: collective_strategy does not use it.")


def nccl_built(verbose: bool = False) -> int:
    """The version code of the NCCL that would be loaded, or 0."""
    try:
        major, minor, patch = map(int, native._find_nccl()[1].split("."))
    except native.Error:
        return 0
    return major * 10000 + minor * 100 + patch


def cuda_built(verbose: bool = False) -> bool:
    """Whether the CUDA runtime can be loaded."""
    try:
        return bool(native._find_cuda())
    except native.Error:
        return False


def start_timeline(file_path: Any, mark_cycles: bool = False) -> None:
    """Rank 0 writes every rank's collectives to the file. There are no cycles to mark."""
    native._start_timeline(os.fsencode(file_path) if rank() == 0 else None)


def stop_timeline() -> None:
    _world.current()
    native._stop_timeline()
