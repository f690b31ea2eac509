"""The job that a cluster manager started, in each of whose tasks `run` starts several workers."""

import hashlib
import os
from typing import NamedTuple

from collective_strategy.cluster import managers, settings
from collective_strategy.cluster.environment import read_job, without_blanks
from collective_strategy.cluster.places import Variables

# What PET_NPROC_PER_NODE may hold instead of a number. They leave the count to the pod.
_COUNTS_BY_HARDWARE = ("auto", "cpu", "gpu", "xpu")


class OuterJob(NamedTuple):
    """A job whose tasks are `run` commands, one on each node.

    Attributes:
        source: What describes it, in words for a message, such as "Slurm" or "TF_CONFIG".
        nodes: How many tasks it has.
        node_rank: This task's number, from 0.
        variables: What the workers need, beside COLLECTIVE_RANK and COLLECTIVE_NUM_WORKERS, to
            find rank 0 and to tell jobs apart. A job of one task has none, but an evaluator
            keeps its TF_CONFIG.
        workers_per_node: How many workers each task is to start, if the manager says.
    """

    source: str
    nodes: int
    node_rank: int
    variables: dict[str, str]
    workers_per_node: int | None


def find_outer_job() -> OuterJob | None:
    """Returns the job that this process is a task of, or None if nothing describes one.

    Raises:
        ValueError: If the description is not valid.
    """
    variables = without_blanks(os.environ)
    source, cluster, _ = read_job(variables)
    if not source:
        return None
    passed_on = {"TF_CONFIG": variables["TF_CONFIG"]} if cluster.task_type == "evaluator" else {}
    if cluster.num_workers > 1:
        passed_on = {
            "COLLECTIVE_COORDINATOR": cluster.addresses[0],
            settings.JOB_ID: hashlib.sha256(cluster.name.encode(errors="replace")).hexdigest()[:16],
            **({settings.OTHER_HOSTS: cluster.other_hosts} if cluster.other_hosts else {}),
        }
    count = _workers_per_pod(variables) if source == managers.KUBEFLOW else None
    return OuterJob(source, cluster.num_workers, cluster.rank, passed_on, count)


def _workers_per_pod(variables: Variables) -> int | None:
    count = variables.get("PET_NPROC_PER_NODE", "auto")
    if count in _COUNTS_BY_HARDWARE:
        return None
    if not (count.isascii() and count.isdecimal() and int(count)):
        raise ValueError(f"PET_NPROC_PER_NODE is {count!r}, but must be a number from 1, or auto.")
    return int(count)
