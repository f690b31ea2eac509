"""Finds the job that the environment describes, where several sources may have a say."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from collective_strategy.cluster import agreement, managers, settings
from collective_strategy.cluster.description import Cluster
from collective_strategy.cluster.places import Place, Variables
from collective_strategy.cluster.tf_config import parse_tf_config

# These show a job of several workers, from a cluster manager that is unknown or said too little.
_OTHER_RANKS = (
    *("PMIX_RANK", "PMI_ID", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "JSM_NAMESPACE_RANK"),
    *("FLUX_TASK_RANK", "HOROVOD_RANK"),
)
_STRAY_RANKS = ("PET_NODE_RANK", "SM_CURRENT_HOST")
_SIZES = ("COLLECTIVE_NUM_WORKERS", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# Every variable that places a process in a job, by its whole name or by its start.
_JOB_NAMES = frozenset(
    {
        *_OTHER_RANKS,
        *_STRAY_RANKS,
        *_SIZES,
        *("TF_CONFIG", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
        *("COLLECTIVE_RANK", "COLLECTIVE_COORDINATOR", "COLLECTIVE_TOKEN", "COLLECTIVE_HOST_GPUS"),
        *("COLLECTIVE_RESTARTS", "COLLECTIVE_VICTIM_FILE", "COLLECTIVE_MIN_WORKERS"),
        *(settings.STARTED_BY_RUN, settings.JOB_ID, settings.OTHER_HOSTS, settings.PLACE_TAKEN),
        *("HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
        *("HOROVOD_CROSS_RANK", "HOROVOD_CROSS_SIZE", "HOROVOD_HOSTNAME", settings.HOROVOD_BY_RUN),
        *("SM_HOSTS", "SLURMD_NODENAME", "RAY_RAYLET_PID"),
    }
)
_JOB_PREFIXES = (
    *("COLLECTIVE_ELASTIC_", "TORCHELASTIC_", "SLURM_", "PET_"),
    *("OMPI_", "PMI_", "PMIX_", "MPI_LOCAL"),
)


class Finding(NamedTuple):
    """What the environment says about this process.

    Attributes:
        source: What describes the job, in words for a message. It is "" if nothing does.
        warning: What the user should hear about a job that may be smaller than was meant, or "".
    """

    source: str
    cluster: Cluster
    warning: str = ""


def without_job(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns `variables` less those that would make a new process a part of the caller's job."""
    return {
        name: value
        for name, value in variables.items()
        if name not in _JOB_NAMES and not name.startswith(_JOB_PREFIXES)
    }


def without_blanks(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip() for name, value in environment.items() if value.strip()}


def read_job(variables: Variables) -> Finding:
    """Returns the job of the innermost source: TF_CONFIG, or else one of `managers.READERS`.

    Raises:
        ValueError: If it is not valid, if an outer manager disagrees with it, or if the variables
            show that there is a job but not this process's place in it.
    """
    if _has_rank_of_pod(variables):
        variables = {k: v for k, v in variables.items() if k not in ("RANK", "WORLD_SIZE")}
    if cluster := parse_tf_config(variables.get("TF_CONFIG", "")):
        outer = _outer_place(variables, "TF_CONFIG")
        warning = agreement.check_tf_config(cluster, outer, variables) if outer else ""
        finding = Finding("TF_CONFIG", cluster, warning)
    else:
        finding = _read_innermost_manager(variables)
    if finding.cluster.num_workers == 1 and finding.cluster.task_type != "evaluator":
        _check_alone(variables, is_described=bool(finding.source))
    return finding


def _has_rank_of_pod(variables: Variables) -> bool:
    """Whether this is a pod of a PyTorchJob, whose RANK counts pods and WORLD_SIZE processes."""
    names = {"RANK", "WORLD_SIZE", "PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR"}
    is_pod = names <= variables.keys() and "LOCAL_RANK" not in variables
    return is_pod and variables["RANK"] == variables["PET_NODE_RANK"]


def _read_innermost_manager(variables: Variables) -> Finding:
    for sign, read in managers.READERS.items():
        with _naming(sign):
            if sign not in variables or not (place := read(variables)):
                continue
        outer = _outer_place(variables, sign)
        warning = agreement.check_manager(place, outer, variables) if outer else ""
        with _naming(sign):
            return Finding(place.source, place.cluster(variables), warning)
    tasks = variables.get("SLURM_NTASKS", "1") if "SLURM_PROCID" in variables else "1"
    warning = (
        f"Slurm allotted {tasks} tasks, but this process was not started by srun, so it is a job "
        "of one worker."
    )
    return Finding("", Cluster(), warning if tasks != "1" else "")


def _outer_place(variables: Variables, inner_sign: str) -> Place | None:
    """Returns the place that the next manager outwards gives, of those with several processes."""
    signs = ["TF_CONFIG", *managers.READERS]
    outer_signs = signs[signs.index(inner_sign) + 1 :]
    if settings.STARTED_BY_RUN in variables:  # The managers' variables describe `run`.
        outer_signs = [each for each in outer_signs if each == "COLLECTIVE_RANK"]
    if "SLURM_PTY_PORT" in variables:  # Only the first task of `srun --pty` has the user's shell.
        outer_signs = [each for each in outer_signs if each != "SLURM_PROCID"]
    for sign in filter(variables.__contains__, outer_signs):
        # Half a description, such as the PET_NNODES that a script sets for torchrun, gives none.
        with contextlib.suppress(ValueError):
            if (place := managers.READERS[sign](variables)) and place.size > 1:
                return place
    return None


def _check_alone(variables: Variables, is_described: bool) -> None:
    """Raises a ValueError if a process that seems to be a job of one shows signs of peers."""
    if settings.STARTED_BY_RUN in variables:
        return
    if is_described:
        signs = [name for name in _OTHER_RANKS if variables.get(name, "0") != "0"]
    else:
        signs = [name for name in (*_OTHER_RANKS, *_STRAY_RANKS) if name in variables]
        signs += [name for name in _SIZES if variables.get(name, "1") != "1"]
    if variables.get("HOROVOD_SIZE") == "1" or settings.HOROVOD_BY_RUN in variables:
        signs = [name for name in signs if name != "HOROVOD_RANK"]
    if signs:
        raise ValueError(
            f"{signs[0]} is {variables[signs[0]]!r}, so a launcher started this process, but its "
            "place in the job is not known. Set COLLECTIVE_RANK, COLLECTIVE_NUM_WORKERS and "
            "COLLECTIVE_COORDINATOR, or TF_CONFIG."
        )


@contextlib.contextmanager
def _naming(sign: str) -> Iterator[None]:
    """Makes a reader's complaint a whole sentence."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{sign} says that a launcher started this job, but {error}.") from None
