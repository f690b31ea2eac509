"""Applies a dataset's AutoShardPolicy."""

from typing import Any, TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.splitting import count_rows, split_batch

Policy: TypeAlias = tf.data.experimental.AutoShardPolicy


def policy_of(dataset: tf.data.Dataset) -> Policy:
    return dataset.options().experimental_distribute.auto_shard_policy


def with_policy(dataset: tf.data.Dataset, policy: Policy) -> tf.data.Dataset:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = policy
    return dataset.with_options(options)


def own_data(strategy: Any, dataset: tf.data.Dataset) -> tf.data.Dataset | None:
    """The batches that this worker alone reads, or None if all workers share every batch."""
    ops = strategy.extended.cross_device_ops
    policy = policy_of(dataset) if ops.num_workers > 1 else Policy.DATA
    if policy == Policy.DATA:
        return None
    if policy == Policy.OFF:
        return dataset
    if policy != Policy.AUTO:
        return _shard(strategy, dataset)
    if not tf.executing_eagerly():  # Only running it shows whether there are files to share out.
        return None
    try:
        shard = _shard(strategy, with_policy(dataset, Policy.FILE))
        has_files = bool(iter(shard).get_next_as_optional().has_value())
    except (tf.errors.NotFoundError, tf.errors.InvalidArgumentError):
        has_files = False
    return shard if all(ops.from_each_worker(has_files, "sharding by file")) else None


def _shard(strategy: Any, dataset: tf.data.Dataset) -> tf.data.Dataset:
    return _tf.AutoShardDataset(
        dataset, strategy.num_workers, strategy.rank, strategy.num_replicas_in_sync
    )


def pieces(dataset: tf.data.Dataset, replicas: list[int], num_replicas: int) -> tf.data.Dataset:
    """Cuts each batch up, and yields the rows of each of `replicas` in turn."""
    if num_replicas == 1:
        return dataset
    order = tf.data.Dataset.from_tensor_slices(replicas)

    def cut(*batch: Any) -> tf.data.Dataset:
        return order.map(
            lambda replica: split_batch(whole(dataset, batch), [replica], num_replicas)[0]
        )

    return dataset.flat_map(cut)


def all_pieces(dataset: tf.data.Dataset, first: int, num_replicas: int) -> tf.data.Dataset:
    """For batches that are this worker's own: each lasts it several steps. Starting at its first
    replica's piece makes the workers' uneven pieces add up to the global batch size."""
    replicas = [(first + offset) % num_replicas for offset in range(num_replicas)]
    return pieces(dataset, replicas, num_replicas).filter(lambda *piece: count_rows(piece) > 0)


def whole(dataset: tf.data.Dataset, arguments: tuple[Any, ...]) -> Any:
    """The element that tf.data passed to a function as `arguments`."""
    return arguments if type(dataset.element_spec) is tuple else arguments[0]
