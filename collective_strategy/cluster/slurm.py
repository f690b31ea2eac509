"""Reads Slurm's variables."""

import re

from collective_strategy.cluster import host_names
from collective_strategy.cluster.places import (
    Location,
    Place,
    Variables,
    port_of,
    rank_and_size,
    text,
)

SOURCE = "Slurm"

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Ids from here up mark a batch script or a shell.
_STEP_VARIABLES = ("SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST")


def read(variables: Variables) -> Place | None:
    """Reads srun's variables. Returns None in a batch script or shell, which has some of them."""
    step = variables.get("SLURM_STEP_ID", "")
    in_step = variables["SLURM_PROCID"] != "0" or any(name in variables for name in _STEP_VARIABLES)
    if not in_step or (step.isdecimal() and int(step) >= _FIRST_SPECIAL_STEP):
        return None
    size_name = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in variables else "SLURM_NTASKS"
    rank, size = rank_and_size(variables, "SLURM_PROCID", size_name)
    job = f"slurm {variables.get('SLURM_JOB_ID', '')}.{step}"

    def locate_in_step() -> Location:
        name = "SLURM_STEP_NODELIST"
        if name not in variables and "SLURM_JOB_NODELIST" in variables:
            name = "SLURM_JOB_NODELIST"
        if len(host_names.expand(text(variables, name), name)) == 1:
            return Location(host_names.LOOPBACK, port_of(job))
        return locate(variables, name, rank, port_of(job))

    neighbours = variables.get("SLURM_GTIDS", "").split(",")
    is_beside = "0" in neighbours or variables.get("SLURM_LOCALID") == str(rank)
    is_alone = variables.get("SLURM_STEP_NUM_NODES") == "1"
    return Place(SOURCE, "SLURM_PROCID", rank, size, job, locate_in_step, is_beside, is_alone)


def locate(variables: Variables, list_name: str, rank: int, port: int) -> Location:
    """Says where rank 0 is, among the hosts that the variable `list_name` has.

    It is mostly on the first, but `-m arbitrary` and heterogeneous steps can put it on any, and no
    variable tells the other tasks so. They start at MASTER_ADDR or the first host, and then search.
    """
    hosts = host_names.expand(variables[list_name], list_name)
    node = variables.get("SLURMD_NODENAME")
    own = node if node in hosts else next(filter(host_names.is_own_name, hosts), None)
    # MASTER_ADDR is only a hint, as scripts for other programs leave all kinds of values in it.
    hint = variables.get("MASTER_ADDR", "")
    is_usable = re.fullmatch(r"[\w.-]+", hint, re.ASCII) and not host_names.spells_loopback(hint)
    likeliest = own if rank == 0 and own else hint if is_usable else hosts[0]
    return Location(likeliest, port, variables[list_name])
