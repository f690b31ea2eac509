"""Works out which worker of which job this process is. It does not import TensorFlow."""

import logging
import os
from collections.abc import Mapping
from typing import Protocol

from collective_strategy.cluster.description import Cluster
from collective_strategy.cluster.environment import read_job, without_blanks

__all__ = ["Cluster", "find_cluster"]


class _ClusterSpec(Protocol):
    """What is needed of a `tf.train.ClusterSpec`."""

    def as_dict(self) -> Mapping[str, object]: ...


class _Resolver(Protocol):
    """What is needed of a `tf.distribute.cluster_resolver.ClusterResolver`."""

    @property
    def task_type(self) -> str | None: ...
    @property
    def task_id(self) -> int | None: ...
    def cluster_spec(self) -> _ClusterSpec: ...


def find_cluster(resolver: _Resolver | None = None) -> Cluster:
    """Returns the job that this process is in, and its place there.

    It asks `resolver` if there is one, else TF_CONFIG, else a cluster manager's variables. If none
    says anything, the process is a job of one worker.

    Raises:
        ValueError: If the description is not valid, or if two descriptions disagree.
    """
    if resolver is not None:
        # This comes first, because some resolvers learn their task only as they make the spec.
        jobs = resolver.cluster_spec().as_dict()
        return Cluster.from_tasks(jobs, resolver.task_type, resolver.task_id, "cluster_resolver")
    finding = read_job(without_blanks(os.environ))
    if finding.warning:
        logging.getLogger("collective_strategy").warning(finding.warning)
    return finding.cluster
