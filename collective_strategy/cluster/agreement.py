"""Tells sources that nest, such as torchrun under Slurm, from sources that disagree.

The innermost source describes the job. If it takes no account of the processes that an outer
manager has started, they would each train alone, or all claim one rank.
"""

from collective_strategy.cluster import host_names, managers, slurm
from collective_strategy.cluster.description import Cluster, host_and_port
from collective_strategy.cluster.places import Place, Variables

_LAUNCHERS = (managers.TORCHRUN, managers.OPEN_MPI, managers.MPICH)
_SCHEDULERS = (slurm.SOURCE, managers.KUBEFLOW, managers.SAGEMAKER)


def check_tf_config(cluster: Cluster, outer: Place, variables: Variables) -> None:
    """Raises a ValueError unless the job in TF_CONFIG has room for all that `outer` started."""
    # Ray Train writes TF_CONFIG itself, and any manager has only started Ray.
    if cluster.task_type == "evaluator" or "RAY_RAYLET_PID" in variables:
        return
    rank, size = cluster.rank, cluster.num_workers
    evaluators = len(cluster.jobs.get("evaluator", []))
    if evaluators and size + evaluators == outer.size and 0 <= outer.rank - rank <= evaluators:
        return
    hosts = [host_and_port(each)[0] for each in cluster.addresses]
    # Ranks that were given out by host name need not be in the manager's order.
    if len(set(hosts)) >= outer.size and host_names.is_own_name(hosts[rank]):
        return
    if not _divides(rank, size, outer):
        raise _disagreement("TF_CONFIG", rank, size, outer)


def check_manager(inner: Place, outer: Place, variables: Variables) -> str:
    """Raises a ValueError unless `inner` can run inside `outer`. Returns a warning, or ""."""
    if inner.source == managers.TORCHRUN and "TORCHELASTIC_RUN_ID" in variables:
        # This is torchrun itself, and its user has said how many nodes it has.
        if inner.size == 1 or inner.is_on_one_host:
            return (
                f"{outer.source} started {outer.size} tasks, but this one's torchrun has a single "
                "node, so its workers are a job of their own. To join all in one job, give "
                "torchrun --nnodes."
            )
        return ""
    is_nested = inner.source in _LAUNCHERS and outer.source in _SCHEDULERS and inner.size > 1
    if not (is_nested or _divides(inner.rank, inner.size, outer)):
        raise _disagreement(inner.sign, inner.rank, inner.size, outer)
    return ""


def _divides(rank: int, size: int, outer: Place) -> bool:
    """Whether each outer task can hold an equal share of the ranks, with `rank` in this task's."""
    share, rest = divmod(size, outer.size)
    return not rest and outer.rank in (rank // share, rank % outer.size)


def _disagreement(variable: str, rank: int, size: int, outer: Place) -> ValueError:
    return ValueError(
        f"{variable} and {outer.source} disagree: by {variable} this process is rank {rank} of "
        f"{size}, and by {outer.sign} it is rank {outer.rank} of {outer.size}. Unset the one that "
        "is not meant for this job, or give the strategy a `cluster_resolver` to override both."
    )
