"""The job that a cluster manager started, in each of whose tasks `run` starts several workers."""

import hashlib
import os
from typing import NamedTuple

from collective_strategy.cluster import settings
from collective_strategy.cluster.environment import read_manager_variables
from collective_strategy.cluster.tf_config import parse_tf_config


class OuterJob(NamedTuple):
    """A job whose tasks are `run` commands, one on each node.

    Attributes:
        source: What describes it, in words for a message, such as "Slurm" or "TF_CONFIG".
        nodes: How many tasks it has.
        node_rank: This task's number, from 0.
        variables: What the workers need, beside COLLECTIVE_RANK and COLLECTIVE_NUM_WORKERS, to
            find rank 0 and to tell jobs apart. A job of one task has none.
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
    source, cluster = "TF_CONFIG", parse_tf_config(os.environ.get("TF_CONFIG", ""))
    if not cluster:
        source, cluster = "the cluster manager", read_manager_variables(os.environ)
    if not cluster:
        return None
    variables = {}
    if cluster.num_workers > 1:
        name = cluster.job_id or " ".join(cluster.addresses)
        variables = {
            "COLLECTIVE_COORDINATOR": cluster.addresses[0],
            settings.JOB_ID: hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16],
        }
    return OuterJob(source, cluster.num_workers, cluster.rank, variables, None)
