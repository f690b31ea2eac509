"""Notices mistakes in how a worker was started, which would otherwise only show as slowness."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from collective_strategy import native
from collective_strategy.cluster import ancestors, settings
from collective_strategy.logs import warn_once

_HINT_AFTER_SECONDS = 5
# How to give a worker more cores, by a variable that shows the manager.
_REMEDIES = {
    "OMPI_COMM_WORLD_RANK": "mpirun --bind-to none",
    "MPI_LOCALNRANKS": "mpiexec -bind-to none",
    "SLURM_PROCID": "srun -c CORES (--cpus-per-task), with each task's share of the cores",
}


def warn_if_on_one_core(workers_on_host: int) -> None:
    """Warns if a cluster manager has confined this worker to one core, on a host that has more."""
    remedies = [remedy for sign, remedy in _REMEDIES.items() if sign in os.environ]
    if not remedies:
        return
    # `run` divides the cores that it was given, so those are what count.
    is_under_run = settings.STARTED_BY_RUN in os.environ
    starter = ancestors.nearest_without(settings.STARTED_BY_RUN) if is_under_run else None
    if is_under_run and not starter:
        return
    with contextlib.suppress(OSError):  # A sandbox may hide the host's cores.
        cpus = os.sched_getaffinity(starter.pid if starter else 0)
        sharers = 1 if starter else workers_on_host
        if _are_one_core(cpus) and len(cpus) * sharers < (os.cpu_count() or 1):
            warn_once(
                f"This worker may use only one core, though its host has {os.cpu_count()} CPUs, "
                f"which slows TensorFlow and the input. Start it with {remedies[0]}."
            )


def _are_one_core(cpus: set[int]) -> bool:
    """Linux counts each of a core's hardware threads as a CPU."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len(cpus) == 1 or len({Path(siblings.format(each)).read_text() for each in cpus}) == 1


def take_place(place: str) -> str:
    """Notes, for its child processes to see, that this process is the worker at `place`.

    Returns:
        A hint if this process is itself the child of that worker, or else "".
    """
    owner, _, owners_place = os.environ.get(settings.PLACE_TAKEN, "").partition(" ")
    if owner == str(os.getpid()):
        return ""
    if owners_place != place:
        os.environ[settings.PLACE_TAKEN] = f"{os.getpid()} {place}"
        return ""
    return (
        f"This process has inherited the variables of its parent, process {owner}, and so takes "
        "itself for the same worker of the job. Make the strategy only in the parent (under "
        '`if __name__ == "__main__":`), or start this process without TF_CONFIG, COLLECTIVE_* and '
        "the cluster manager's variables."
    )


@contextlib.contextmanager
def hinting(hint: str) -> Iterator[None]:
    """Warns with any `hint` if the block is slow, and adds it to an error of the start-up.

    It is no error by itself: the children of all the workers may form a job together.
    """
    if not hint:
        yield
        return
    timer = threading.Timer(_HINT_AFTER_SECONDS, warn_once, [f"The job has not started. {hint}"])
    timer.start()
    try:
        yield
    except native.Error as error:
        error.args = (f"{str(error).removesuffix('.')}. {hint}",)
        raise
    finally:
        timer.cancel()
