"""Tells a worker its place in the job and what the build supports, and controls the timeline."""

import os

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cross_device import live_ranks
from collective_strategy.horovod import _world


def is_initialized() -> bool:
    """Returns whether `init` has made this worker part of a job that it has not left since."""
    return _world._world is not None


def size() -> int:
    """Returns the number of ranks in the job.

    Raises:
        ValueError: Before `init`, as do the other functions that return a rank or a size.
    """
    return _world.current().size


def rank() -> int:
    """Returns this worker's number in the job, from 0 to `size() - 1`."""
    return _world.current().rank


def local_size() -> int:
    """Returns the number of ranks on this host."""
    return _world.current().local_size


def local_rank() -> int:
    """Returns this worker's number among those on its host."""
    return _world.current().local_rank


def cross_size() -> int:
    """Returns the number of hosts that have a worker with this one's local rank."""
    return _world.current().cross_size


def cross_rank() -> int:
    """Returns this host's number among those that `cross_size` counts."""
    return _world.current().cross_rank


def is_homogeneous() -> bool:
    """Returns whether every host has the same number of workers."""
    return _world.current().is_homogeneous


def size_op(process_set_id: int = 0, name: str | None = None) -> tf.Tensor:
    """Reads the number of ranks in a process set each time that the op runs.

    A traced function that uses this, or another `*_op`, stays right when the workers change. The op
    fails if it runs before `init`, or if there is no such set.

    Args:
        process_set_id: The set's `process_set_id`. 0 is the whole job.
        name: A name for the op.

    Returns:
        An integer scalar.
    """
    return _about_set("size", process_set_id, name)


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> tf.Tensor:
    """Returns a tensor that is 1 if this rank is in a process set, else 0. See `size_op`."""
    return _about_set("included", process_set_id, name)


def _about_set(what: str, number: int, name: str | None) -> tf.Tensor:
    missing = f"Horovod has not been initialized, or has no process set {number}."
    return live_ranks.read(f"{what} {number}", missing, name)


def rank_op(name: str | None = None) -> tf.Tensor:
    """Returns `rank()` as a tensor that is read when the op runs. See `size_op`."""
    return live_ranks.read("rank", _world.NOT_INITIALIZED, name)


def local_size_op(name: str | None = None) -> tf.Tensor:
    """Returns `local_size()` as a tensor that is read when the op runs. See `size_op`."""
    return live_ranks.read("local_size", _world.NOT_INITIALIZED, name)


def local_rank_op(name: str | None = None) -> tf.Tensor:
    """Returns `local_rank()` as a tensor that is read when the op runs. See `size_op`."""
    return live_ranks.read("local_rank", _world.NOT_INITIALIZED, name)


def _absent(verbose: bool = False) -> bool:
    """Returns False, because this package has no such back end. `verbose` is ignored."""
    return False


mpi_built = mpi_enabled = gloo_built = gloo_enabled = ddl_built = ccl_built = rocm_built = _absent


def mpi_threads_supported() -> bool:
    """Raises a ValueError, because this package does not use MPI."""
    raise ValueError("MPI is not enabled: collective_strategy does not use it.")


def nccl_built(verbose: bool = False) -> int:
    """Returns the version code of the NCCL that would be loaded, or 0. `verbose` is ignored."""
    try:
        major, minor, patch = map(int, native._find_nccl()[1].split("."))
    except native.Error:
        return 0
    return major * 10000 + minor * 100 + patch


def cuda_built(verbose: bool = False) -> bool:
    """Returns whether the CUDA runtime can be loaded. `verbose` is ignored."""
    try:
        return bool(native._find_cuda())
    except native.Error:
        return False


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Starts to record every rank's collectives in a file, which rank 0 writes.

    Args:
        file_path: Where to write. Only rank 0's is used.
        mark_cycles: Ignored, as there are no cycles to mark.

    Raises:
        ValueError: Before `init`.
    """
    native._start_timeline(os.fsencode(file_path) if rank() == 0 else None)


def stop_timeline() -> None:
    """Stops the recording that `start_timeline` began. On rank 0, this ends the file.

    Raises:
        ValueError: Before `init`.
    """
    _world.current()
    native._stop_timeline()
