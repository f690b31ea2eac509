"""Tells sources that nest, such as torchrun under Slurm, from sources that disagree.

The innermost source describes the job. If it takes no account of the processes that an outer
manager has started, they would each train alone, or all claim one rank.
"""

from collective_strategy.cluster import host_names, managers, slurm
from collective_strategy.cluster.description import Cluster, host_and_port
from collective_strategy.cluster.places import Place, Variables

_SCHEDULERS = (slurm.SOURCE, managers.KUBEFLOW, managers.SAGEMAKER)


def check_tf_config(cluster: Cluster, outer: Place, variables: Variables) -> str:
    """Raises a ValueError unless `cluster` can run inside `outer`. Returns a warning, or ""."""
    # Ray Train writes TF_CONFIG itself, and any manager has only started Ray.
    if cluster.task_type == "evaluator" or "RAY_RAYLET_PID" in variables:
        return ""
    rank, size = cluster.rank, cluster.num_workers
    evaluators = len(cluster.jobs.get("evaluator", []))
    if evaluators and size + evaluators == outer.size and 0 <= outer.rank - rank <= evaluators:
        return ""
    hosts = [host_and_port(each)[0] for each in cluster.addresses]
    is_on_loopback = all(map(host_names.spells_loopback, hosts))
    if size > 1 and is_on_loopback and outer.source in _SCHEDULERS and _spans_hosts(outer):
        return _apart(outer, "TF_CONFIG has only this host")  # As in a sweep.
    if _divides(rank, size, outer):
        return ""
    # Ranks that were given out by host need not be in the manager's order, nor use all its hosts.
    is_by_host = len(set(hosts)) >= (2 if outer.source in _SCHEDULERS else outer.size)
    own = hosts[rank] if is_by_host and not is_on_loopback else ""
    if own and (host_names.is_own_name(own) or host_names.leads_here(own)):
        return ""
    raise _disagreement("TF_CONFIG", rank, size, outer)


def check_manager(inner: Place, outer: Place, variables: Variables) -> str:
    """Raises a ValueError unless `inner` can run inside `outer`. Returns a warning, or ""."""
    if inner.source == managers.OWN and inner.size == 1:
        return ""  # The user has asked for a job of one.
    if inner.source == managers.TORCHRUN and "TORCHELASTIC_RUN_ID" in variables:
        # This is torchrun itself, and its user has said how many nodes it has.
        is_alone = inner.size == 1 or inner.is_on_one_host
        return _apart(outer, "torchrun has a single node (see --nnodes)") if is_alone else ""
    # Under a scheduler, a launcher has the tasks to use as it likes. But a RANK of one process may
    # be left over from elsewhere, and a job of our own variables must have room for all tasks.
    least = {
        managers.OPEN_MPI: 1,
        managers.MPICH: 1,
        managers.TORCHRUN: 2,
        managers.OWN: outer.size + 1,
    }.get(inner.source)
    is_nested = outer.source in _SCHEDULERS and least is not None and inner.size >= least
    if not (is_nested or _divides(inner.rank, inner.size, outer)):
        raise _disagreement(inner.sign, inner.rank, inner.size, outer)
    if is_nested and (inner.size == 1 or (inner.is_on_one_host and _spans_hosts(outer))):
        return _apart(outer, f"{inner.source} has only this host")
    return ""


def _spans_hosts(outer: Place) -> bool:
    try:
        return not (outer.is_on_one_host or host_names.spells_loopback(outer.locate().host))
    except ValueError:
        return False


def _apart(outer: Place, why: str) -> str:
    return (
        f"{outer.source} started {outer.size} tasks, but this one's {why}, so its workers are a "
        "job of their own."
    )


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
