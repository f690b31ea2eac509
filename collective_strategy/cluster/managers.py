"""Reads the variables of each cluster manager. Slurm's are read in `slurm`."""

import contextlib
import json
import socket
import struct
from collections.abc import Callable

from collective_strategy.cluster import settings, slurm
from collective_strategy.cluster.host_names import LOOPBACK
from collective_strategy.cluster.places import (
    Location,
    Place,
    Variables,
    number,
    port_of,
    rank_and_size,
    text,
)

OWN, TORCHRUN, OPEN_MPI, MPICH = "COLLECTIVE_RANK", "torchrun", "Open MPI", "MPICH"
KUBEFLOW, SAGEMAKER = "Kubeflow Trainer", "SageMaker"

_SET_COORDINATOR = "Set COLLECTIVE_COORDINATOR to rank 0's host and a free port, as in node1:29500"
_DEFAULT_MASTER_PORT = 29500
_PORTS_BESIDE_TORCHRUN = range(20000, 29000)  # Clear of its own defaults, 29400 and 29500.


def _from_own(variables: Variables) -> Place:
    """Reads the COLLECTIVE_* variables, which `run --nodes` or the user has set."""

    def locate() -> Location:
        raise ValueError("COLLECTIVE_COORDINATOR is not set")

    rank, size = rank_and_size(variables, "COLLECTIVE_RANK", "COLLECTIVE_NUM_WORKERS")
    job = variables.get(settings.JOB_ID, "")
    hosting = _hosting(variables, rank, size, "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE")
    return Place(OWN, "COLLECTIVE_RANK", rank, size, job, locate, *hosting)


def _from_torchrun(variables: Variables) -> Place:
    """Reads RANK, WORLD_SIZE and MASTER_*, from torchrun or anything that imitates it."""

    def locate() -> Location:
        port = number(variables, "MASTER_PORT")
        if variables.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            # torchrun listens on that one, and the user's next job is likely to have the next.
            ports = _PORTS_BESIDE_TORCHRUN
            port = ports[(port - ports.start + len(ports) // 2) % len(ports)]
        return Location(LOOPBACK if is_on_one_host else text(variables, "MASTER_ADDR"), port)

    rank, size = rank_and_size(variables, "RANK", "WORLD_SIZE")
    is_beside, is_on_one_host = _hosting(variables, rank, size, "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    job = variables.get("TORCHELASTIC_RUN_ID", "")
    return Place(TORCHRUN, "RANK", rank, size, job, locate, is_beside, is_on_one_host)


def _from_open_mpi(variables: Variables) -> Place:
    def locate() -> Location:
        return _locate_under_mpi(variables, rank, is_on_one_host, job, "mpirun -x")

    sign = "OMPI_COMM_WORLD_RANK"
    rank, size = rank_and_size(variables, sign, "OMPI_COMM_WORLD_SIZE")
    is_beside, is_on_one_host = _hosting(
        variables, rank, size, "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
    )
    job = variables.get("PMIX_NAMESPACE") or variables.get("OMPI_MCA_ess_base_jobid", "")
    return Place(OPEN_MPI, sign, rank, size, job, locate, is_beside, is_on_one_host)


def _from_mpich(variables: Variables) -> Place | None:
    """Reads the PMI_* variables of MPICH's mpiexec. Returns None for those of `srun --mpi=pmi2`."""

    def locate() -> Location:
        return _locate_under_mpi(variables, rank, is_on_one_host, job, "mpiexec -genv")

    is_slurms = variables.get("SLURM_PROCID") == variables["PMI_RANK"]
    if is_slurms and "MPI_LOCALNRANKS" not in variables:
        return None
    rank, size = rank_and_size(variables, "PMI_RANK", "PMI_SIZE")
    is_beside, is_on_one_host = _hosting(
        variables, rank, size, "MPI_LOCALRANKID", "MPI_LOCALNRANKS"
    )
    job = _hydra_proxy(variables) if is_on_one_host else ""
    return Place(MPICH, "PMI_RANK", rank, size, job, locate, is_beside, is_on_one_host)


def _hydra_proxy(variables: Variables) -> str:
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


def _locate_under_mpi(
    variables: Variables, rank: int, is_on_one_host: bool, job: str, passing: str
) -> Location:
    """Works out where rank 0 is under mpirun, which does not say.

    Args:
        variables: The environment, where the user or an outer manager may have named a host.
        job: The job's id, from which all workers derive the same port.
        passing: How this mpirun passes a variable on, for the error's advice.
    """
    if "MASTER_ADDR" in variables and "MASTER_PORT" in variables:
        return Location(variables["MASTER_ADDR"], number(variables, "MASTER_PORT"))
    if is_on_one_host and job:
        return Location(LOOPBACK, port_of(job))
    if "SLURM_JOB_NODELIST" in variables:
        port = port_of(f"{variables.get('SLURM_JOB_ID')} {job}")
        return slurm.locate(variables, "SLURM_JOB_NODELIST", rank, port)
    if "SM_HOSTS" in variables:
        return Location(_sagemaker_hosts(variables)[0], port_of(job))
    raise ValueError(f"nothing says where rank 0 is. {_SET_COORDINATOR}, with `{passing}`")


def _from_kubeflow(variables: Variables) -> Place:
    """Reads the PET_* variables. They are meant for a torchrun in each pod, which is not needed."""

    def locate() -> Location:
        given = {"PET_MASTER_PORT": str(_DEFAULT_MASTER_PORT), **variables}
        return Location(text(given, "PET_MASTER_ADDR"), number(given, "PET_MASTER_PORT"))

    least, _, most = variables["PET_NNODES"].partition(":")
    if most not in ("", least):
        raise ValueError(
            f"it is the range {variables['PET_NNODES']!r}, which gives a pod no rank. Give the job "
            "a fixed number of nodes, or start it with torchrun"
        )
    defaults = {"PET_NODE_RANK": "0"} if least == "1" else {}
    given = {**defaults, **variables, "PET_NNODES": least}
    rank, size = rank_and_size(given, "PET_NODE_RANK", "PET_NNODES")
    return Place(KUBEFLOW, "PET_NODE_RANK", rank, size, "kubeflow", locate)


def _from_sagemaker(variables: Variables) -> Place:
    hosts, own = _sagemaker_hosts(variables), text(variables, "SM_CURRENT_HOST")
    if own not in hosts:
        raise ValueError(f"SM_CURRENT_HOST is {own!r}, which is not one of {hosts}")
    job = f"sagemaker {' '.join(hosts)}"
    location = Location(hosts[0], port_of(job))
    return Place(SAGEMAKER, "SM_CURRENT_HOST", hosts.index(own), len(hosts), job, lambda: location)


def _sagemaker_hosts(variables: Variables) -> list[str]:
    with contextlib.suppress(ValueError, RecursionError):
        hosts = json.loads(variables["SM_HOSTS"])
        are_names = isinstance(hosts, list) and all(isinstance(each, str) for each in hosts)
        if are_names and 0 < len(hosts) == len(set(hosts)):
            return list(hosts)
    raise ValueError(
        f"SM_HOSTS is {variables['SM_HOSTS'][:200]!r}, which is not a JSON list of different hosts"
    )


def _hosting(
    variables: Variables, rank: int, size: int, local_rank_name: str, local_size_name: str
) -> tuple[bool, bool]:
    """Returns whether rank 0 is known to be on this host, and whether all ranks are."""
    return variables.get(local_rank_name) == str(rank), variables.get(local_size_name) == str(size)


# Each reader, by the variable that shows its manager. The innermost come first: any of them may run
# inside a later one. With torchrun under Slurm, Slurm counts the torchrun processes.
READERS: dict[str, Callable[[Variables], Place | None]] = {
    "COLLECTIVE_RANK": _from_own,
    "RANK": _from_torchrun,
    "OMPI_COMM_WORLD_RANK": _from_open_mpi,
    "PMI_RANK": _from_mpich,
    "SLURM_PROCID": slurm.read,
    "PET_NNODES": _from_kubeflow,
    "SM_HOSTS": _from_sagemaker,
}
