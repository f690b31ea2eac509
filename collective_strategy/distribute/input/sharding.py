"""Applies a dataset's AutoShardPolicy."""

from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input.splitting import count_rows, split_batch

Policy: TypeAlias = tf.data.experimental.AutoShardPolicy


def policy_of(dataset: tf.data.Dataset) -> Policy:
    return dataset.options().experimental_distribute.auto_shard_policy


def with_policy(dataset: tf.data.Dataset, policy: Policy) -> tf.data.Dataset:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = policy
    return dataset.with_options(options)


def own_data(strategy: GroupStrategy, dataset: tf.data.Dataset) -> tf.data.Dataset | None:
    """Returns the batches that this worker alone reads, or None if all share every batch."""
    group = strategy.extended.visible_group
    policy = policy_of(dataset) if group.num_workers > 1 else Policy.DATA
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
    return shard if all(from_each_worker(group, has_files, "sharding by file")) else None


def _shard(strategy: GroupStrategy, dataset: tf.data.Dataset) -> tf.data.Dataset:
    return _tf.AutoShardDataset(
        dataset, strategy.num_workers, strategy.rank, strategy.num_replicas_in_sync
    )


def pieces(dataset: tf.data.Dataset, replicas: list[int], num_replicas: int) -> tf.data.Dataset:
    """Cuts each batch up, and yields the rows of each of `replicas` in turn."""
    if num_replicas == 1:
        return dataset
    order = tf.data.Dataset.from_tensor_slices(replicas)

    def cut(*batch: Nest) -> tf.data.Dataset:
        return order.map(
            lambda replica: split_batch(whole(dataset, batch), [replica], num_replicas)[0]
        )

    return dataset.flat_map(cut)


def all_pieces(dataset: tf.data.Dataset, first: int, num_replicas: int) -> tf.data.Dataset:
    """Cuts up batches that are this worker's own, so that each lasts it several steps.

    Starting at the piece of its `first` replica makes the workers' uneven pieces add up to the
    global batch size.
    """
    replicas = [(first + offset) % num_replicas for offset in range(num_replicas)]
    return pieces(dataset, replicas, num_replicas).filter(lambda *piece: count_rows(piece) > 0)


def whole(dataset: tf.data.Dataset, arguments: tuple[Nest, ...]) -> Nest:
    """Returns the element that tf.data passed to a function as `arguments`."""
    return arguments if type(dataset.element_spec) is tuple else arguments[0]
