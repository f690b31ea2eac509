"""Reads the variables that cluster managers (torchrun, mpirun, Slurm) give their processes."""

import contextlib
import logging
import re
import socket
import struct
import zlib
from collections.abc import Callable, Mapping
from typing import TypeAlias

from collective_strategy.cluster import settings
from collective_strategy.cluster.description import Cluster, address_of, checked_address

_Variables: TypeAlias = Mapping[str, str]

_LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 32768)  # Below those that Linux hands out to connections.
_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # Ids from here up mark a batch script or a shell.
_SET_COORDINATOR = "Set COLLECTIVE_COORDINATOR to rank 0's host and a free port, as in node1:29500"
# These show a job of several workers, from a cluster manager that is unknown or said too little.
_OTHER_RANKS = (
    "PMIX_RANK",
    "PMI_ID",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "JSM_NAMESPACE_RANK",
    "FLUX_TASK_RANK",
    "HOROVOD_RANK",
)
_SIZES = ("COLLECTIVE_NUM_WORKERS", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# Every variable that places a process in a job, by its whole name or by its start.
_JOB_NAMES = frozenset(
    {
        *_OTHER_RANKS,
        *_SIZES,
        *("TF_CONFIG", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
        *("COLLECTIVE_RANK", "COLLECTIVE_COORDINATOR", "COLLECTIVE_TOKEN", "COLLECTIVE_HOST_GPUS"),
        *("COLLECTIVE_RESTARTS", "COLLECTIVE_VICTIM_FILE", "COLLECTIVE_MIN_WORKERS"),
        *(settings.STARTED_BY_RUN, settings.JOB_ID),
        *("HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
        *("HOROVOD_CROSS_RANK", "HOROVOD_CROSS_SIZE", "HOROVOD_HOSTNAME"),
    }
)
_JOB_PREFIXES = (
    *("COLLECTIVE_ELASTIC_", "TORCHELASTIC_", "SLURM_"),
    *("OMPI_", "PMI_", "PMIX_", "MPI_LOCAL"),
)


def without_job(variables: _Variables) -> dict[str, str]:
    """Returns `variables` less those that would make a new process a part of the caller's job."""
    return {
        name: value
        for name, value in variables.items()
        if name not in _JOB_NAMES and not name.startswith(_JOB_PREFIXES)
    }


def read_manager_variables(environment: _Variables) -> Cluster | None:
    """Returns the job that a cluster manager's variables describe, or None if there are none.

    Raises:
        ValueError: If they show that there is a job, but not this process's place in it.
    """
    variables = {name: value.strip() for name, value in environment.items() if value.strip()}
    # The first match wins, because each may run inside a later one. With torchrun under Slurm,
    # Slurm's variables count the torchrun processes, and not the workers.
    readers: dict[str, Callable[[_Variables], Cluster | None]] = {
        "COLLECTIVE_RANK": _from_own,
        "RANK": _from_torchrun,
        "OMPI_COMM_WORLD_RANK": _from_open_mpi,
        "PMI_RANK": _from_mpich,
        "SLURM_PROCID": _from_slurm,
    }
    for sign, read in readers.items():
        if sign not in variables:
            continue
        try:
            return read(variables)
        except ValueError as error:
            raise ValueError(
                f"{sign} says that a launcher started this job, but {error}."
            ) from None
    for name in (*_OTHER_RANKS, *_SIZES):
        if name in variables and not (name in _SIZES and variables[name] == "1"):
            raise ValueError(
                f"{name} is {variables[name]!r}, so a launcher started this process, but its place "
                "in the job is not known. Set COLLECTIVE_RANK, COLLECTIVE_NUM_WORKERS and "
                "COLLECTIVE_COORDINATOR, or TF_CONFIG."
            )
    return None


def _from_own(variables: _Variables) -> Cluster:
    """Reads the COLLECTIVE_* variables, which `run --nodes` or the user has set."""

    def no_default() -> str:
        raise ValueError("COLLECTIVE_COORDINATOR is not set")

    job = variables.get(settings.JOB_ID, "")
    return _cluster(variables, "COLLECTIVE_RANK", "COLLECTIVE_NUM_WORKERS", job, no_default)


def _from_torchrun(variables: _Variables) -> Cluster:
    """Reads RANK, WORLD_SIZE and MASTER_*, from torchrun or anything that imitates it."""

    def address() -> str:
        port = _number(variables, "MASTER_PORT")
        if variables.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            port += 1  # torchrun itself listens on that one.
        local = variables.get("LOCAL_WORLD_SIZE") == variables["WORLD_SIZE"]
        return address_of(_LOOPBACK if local else _text(variables, "MASTER_ADDR"), port)

    job = variables.get("TORCHELASTIC_RUN_ID", "")
    return _cluster(variables, "RANK", "WORLD_SIZE", job, address)


def _from_open_mpi(variables: _Variables) -> Cluster:
    def address() -> str:
        local = variables.get("OMPI_COMM_WORLD_LOCAL_SIZE") == variables["OMPI_COMM_WORLD_SIZE"]
        return _find_address(variables, local, job, "mpirun -x")

    job = variables.get("PMIX_NAMESPACE") or variables.get("OMPI_MCA_ess_base_jobid", "")
    return _cluster(variables, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", job, address)


def _from_mpich(variables: _Variables) -> Cluster | None:
    """Reads the PMI_* variables, which come from MPICH's mpiexec or from `srun --mpi=pmi2`."""
    if (
        "MPI_LOCALNRANKS" not in variables
        and variables.get("SLURM_PROCID") == variables["PMI_RANK"]
    ):
        return _from_slurm(variables)
    local = "PMI_SIZE" in variables and variables.get("MPI_LOCALNRANKS") == variables["PMI_SIZE"]
    job = _hydra_proxy(variables) if local else ""
    return _cluster(
        variables,
        "PMI_RANK",
        "PMI_SIZE",
        job,
        lambda: _find_address(variables, local, job, "mpiexec -genv"),
    )


def _hydra_proxy(variables: _Variables) -> str:
    """Returns a job id for MPICH, which gives none, or "" if it cannot be found.

    The id names MPICH's proxy process, to which all ranks of a host have a socket.
    """
    with (
        contextlib.suppress(OSError, ValueError),
        socket.fromfd(int(variables.get("PMI_FD", "")), socket.AF_UNIX, socket.SOCK_STREAM) as link,
    ):
        credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return f"hydra {struct.unpack('3i', credentials)[0]}"
    return ""


def _from_slurm(variables: _Variables) -> Cluster | None:
    """Reads srun's variables. Returns None in a batch script or shell, which has some of them."""
    step = variables.get("SLURM_STEP_ID", "")
    in_step = variables["SLURM_PROCID"] != "0" or any(
        name in variables
        for name in ("SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST")
    )
    if not in_step or (step.isdecimal() and int(step) >= _FIRST_SPECIAL_SLURM_STEP):
        if variables.get("SLURM_NTASKS", "1") != "1":
            logging.getLogger("collective_strategy").warning(
                "Slurm allotted %s tasks, but this process was not started by srun, so it is a job "
                "of one worker.",
                variables["SLURM_NTASKS"],
            )
        return None
    size = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in variables else "SLURM_NTASKS"
    job = f"slurm {variables.get('SLURM_JOB_ID', '')}.{step}"

    def address() -> str:
        name = "SLURM_STEP_NODELIST"
        if name not in variables and "SLURM_JOB_NODELIST" in variables:
            name = "SLURM_JOB_NODELIST"
        host, alone = _first_host(variables, name)
        return address_of(_LOOPBACK if alone else host, _port_of(job))

    return _cluster(variables, "SLURM_PROCID", size, job, address)


def _first_host(variables: _Variables, name: str) -> tuple[str, bool]:
    """Returns the first host of a list like `gpu[08-11,14],big2`, and whether it is alone."""
    hosts = _text(variables, name)
    one = r"(?:[\w.-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+"
    match = re.fullmatch(rf"({one})(?:,{one})*", hosts, re.ASCII)
    if not match:
        raise ValueError(f"{name} is {hosts!r}, which is not a list of hosts")
    first = re.sub(r"\[(\d+)[^]]*\]", r"\1", match[1])
    return first, first == re.sub(r"[\[\]]", "", hosts)


def _find_address(variables: _Variables, local: bool, job: str, passing: str) -> str:
    """Works out rank 0's address under mpirun, which does not give it.

    Args:
        variables: The environment, where the user or Slurm may have named a host.
        local: Whether all workers are on this host.
        job: The job's id, from which all workers derive the same port.
        passing: How this mpirun passes a variable on, for the error's advice.
    """
    if "MASTER_ADDR" in variables and "MASTER_PORT" in variables:
        return address_of(variables["MASTER_ADDR"], _number(variables, "MASTER_PORT"))
    if local and job:
        return address_of(_LOOPBACK, _port_of(job))
    if "SLURM_JOB_NODELIST" in variables:
        host, _ = _first_host(variables, "SLURM_JOB_NODELIST")
        return address_of(host, _port_of(f"{variables.get('SLURM_JOB_ID')} {job}"))
    raise ValueError(f"nothing says where rank 0 is. {_SET_COORDINATOR}, with `{passing}`")


def _cluster(
    variables: _Variables, rank_name: str, size_name: str, job: str, default: Callable[[], str]
) -> Cluster:
    """Builds a cluster from the two named variables, which hold the rank and the job's size.

    Rank 0 is at COLLECTIVE_COORDINATOR if that is set, and otherwise at `default()`.
    """
    rank, size = _number(variables, rank_name), _number(variables, size_name)
    if rank >= size:
        raise ValueError(f"it is {rank}, and {size_name} is only {size}")
    if size == 1:
        return Cluster()
    given = variables.get("COLLECTIVE_COORDINATOR")
    address = checked_address(given or default(), "COLLECTIVE_COORDINATOR" if given else "rank 0")
    # Only rank 0's address is known, or needed.
    return Cluster({"worker": [address] * size}, "worker", rank, job_id=job or "launched")


def _port_of(job: str) -> int:
    """Derives a port from a job's id, so that its workers agree on one without talking."""
    return _PORTS[zlib.crc32(job.encode(errors="replace")) % len(_PORTS)]


def _text(variables: _Variables, name: str) -> str:
    if name not in variables:
        raise ValueError(f"{name} is not set")
    return variables[name]


def _number(variables: _Variables, name: str) -> int:
    text = _text(variables, name)
    if not (text.isascii() and text.isdecimal()):
        raise ValueError(f"{name} is {text!r}, which is not a whole number")
    return int(text)
