"""Tells a worker its place in the job before `hvd.init`."""

from collective_strategy.cluster import find_cluster


def get_env_rank_and_size() -> tuple[int, int]:
    """Returns this worker's rank and the number of workers, as its launcher has set them."""
    cluster = find_cluster()
    return cluster.rank, cluster.num_workers
