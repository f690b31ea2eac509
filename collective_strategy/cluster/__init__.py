"""Works out which worker of which job this process is. It does not import TensorFlow."""

import os
from typing import Any

from collective_strategy.cluster import elastic
from collective_strategy.cluster.description import Cluster
from collective_strategy.cluster.environment import read_launcher_variables
from collective_strategy.cluster.tf_config import parse_tf_config

__all__ = ["Cluster", "find_cluster"]


def find_cluster(resolver: Any = None) -> Cluster:
    """From a ClusterResolver, else TF_CONFIG, else a launcher's variables, else a job of one."""
    if resolver is not None:
        jobs = resolver.cluster_spec().as_dict()  # First: some resolvers find their task in it.
        return Cluster.from_tasks(jobs, resolver.task_type, resolver.task_id, "cluster_resolver")
    if os.environ.get(elastic.FOLDER):
        raise ValueError(
            "This job was started with --min-np or --max-np, which only Horovod's API supports. "
            "Give a CollectiveStrategy --max-restarts and BackupAndRestore instead."
        )
    return (
        parse_tf_config(os.environ.get("TF_CONFIG", ""))
        or read_launcher_variables(os.environ)
        or Cluster()
    )
