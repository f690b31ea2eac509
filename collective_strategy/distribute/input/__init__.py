"""Makes distributed datasets, which give each replica its part of the input."""

import contextvars
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import regrouper_of
from collective_strategy.devices.names import is_gpu
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input import elements, planning, sharding
from collective_strategy.distribute.input.elastic import ElasticBatches
from collective_strategy.distribute.input.elements import Delivery
from collective_strategy.distribute.input.feeds import Feed
from collective_strategy.distribute.input.own_datasets import OwnDatasets, OwnDatasetsV1
from collective_strategy.distribute.input.shared_batches import SharedBatches
from collective_strategy.distribute.input.splitting import require_batches
from collective_strategy.distribute.input.staging import stage_in_turn
from collective_strategy.distribute.input.unstaging import UnstagingDataset

_PER_REPLICA = tf.distribute.InputReplicationMode.PER_REPLICA
DatasetFunction = Callable[[tf.distribute.InputContext], tf.data.Dataset]
Planner: TypeAlias = Callable[[Group, tf.data.Dataset, Delivery], Feed]

# Keras sets its own for the datasets that it makes, since it knows what they do.
planner: contextvars.ContextVar[Planner] = contextvars.ContextVar("planner", default=planning.plan)


def distribute_dataset(
    strategy: GroupStrategy, dataset: tf.data.Dataset, options: tf.distribute.InputOptions | None
) -> tf.distribute.DistributedDataset:
    """Splits a dataset of global batches over the replicas."""
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"Only a tf.data.Dataset can be distributed, not {type(dataset).__name__}.")
    options = options or tf.distribute.InputOptions()
    if options.experimental_replication_mode == _PER_REPLICA:
        raise NotImplementedError("PER_REPLICA input needs distribute_datasets_from_function.")
    require_batches(dataset, strategy.num_replicas_in_sync)
    group = strategy.extended.visible_group
    own = sharding.own_data(strategy, dataset)
    if own is not None or not tf.compat.v1.executing_eagerly_outside_functions():
        return from_function(strategy, lambda _: _local_pieces(strategy, dataset, own), options)
    delivery = Delivery(to_device=options.experimental_fetch_to_device)
    if _goes_to_gpus(group, options):
        delivery = Delivery(staged=options.experimental_per_replica_buffer_size)
    with tf.device(HOST):
        feed = planner.get()(group, dataset, delivery) if tf.executing_eagerly() else None
        source = feed.first if feed else elements.of_whole_batches(group, dataset, delivery)
    regrouper = regrouper_of(group)
    shared = (
        ElasticBatches(regrouper, feed, delivery)
        if regrouper and feed
        else SharedBatches(group, source, feed)
    )
    return UnstagingDataset(shared, group.devices) if source.layout.is_staged else shared


def from_function(
    strategy: GroupStrategy, dataset_fn: DatasetFunction, options: tf.distribute.InputOptions | None
) -> tf.distribute.DistributedDataset:
    """Gives each local replica in turn the next element of this worker's own dataset."""
    workers, contexts = _pipelines(strategy, options or tf.distribute.InputOptions())
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return OwnDatasetsV1(workers, strategy, contexts, dataset_fn, options)
    group = strategy.extended.visible_group
    if not _goes_to_gpus(group, options or tf.distribute.InputOptions()):
        return OwnDatasets(workers, strategy, contexts, dataset_fn, options)
    fed = {each: workers.compute_devices_for_worker(i) for i, each in enumerate(contexts)}

    def staged(context: tf.distribute.InputContext) -> tf.data.Dataset:
        return stage_in_turn(dataset_fn(context), fed[context])

    hosts = zip(workers.worker_devices, fed.values(), strict=True)
    on_host = _tf.input_lib.InputWorkers([(host, (host,) * len(each)) for host, each in hosts])
    return UnstagingDataset(
        OwnDatasets(on_host, strategy, contexts, staged, options), group.devices
    )


def v1_iterator(
    strategy: GroupStrategy, input_fn: DatasetFunction
) -> tf.distribute.DistributedIterator:
    """Returns a TensorFlow 1 iterator over the dataset that `input_fn` makes for this worker."""
    workers, contexts = _pipelines(strategy, tf.distribute.InputOptions())
    return _tf.input_lib_v1.InputFunctionIterator(input_fn, workers, contexts, strategy)


def v1_dataset_iterator(
    strategy: GroupStrategy, dataset: tf.data.Dataset
) -> tf.distribute.DistributedIterator:
    """Returns a TensorFlow 1 iterator that splits global batches over the replicas."""
    require_batches(dataset, strategy.num_replicas_in_sync)
    pieces = _local_pieces(strategy, dataset, sharding.own_data(strategy, dataset))
    workers, contexts = _pipelines(strategy, tf.distribute.InputOptions())
    return OwnDatasetsV1(workers, strategy, contexts, lambda _: pieces)._get_iterator()


def _goes_to_gpus(group: Group, options: tf.distribute.InputOptions) -> bool:
    return options.experimental_fetch_to_device and any(map(is_gpu, group.devices))


def _local_pieces(
    strategy: GroupStrategy, dataset: tf.data.Dataset, own: tf.data.Dataset | None
) -> tf.data.Dataset:
    """Returns each local replica's rows in turn: of `own` if there is one, else of `dataset`."""
    group = strategy.extended.visible_group
    if own is not None:
        return sharding.all_pieces(own, group.rank, group.size)
    return sharding.pieces(dataset, [each.rank for each in group.launchers], group.size)


def _pipelines(
    strategy: GroupStrategy, options: tf.distribute.InputOptions
) -> tuple[_tf.input_lib.InputWorkers, list[tf.distribute.InputContext]]:
    """Returns the devices that each of this worker's input pipelines feeds, and its context."""
    group = strategy.extended.visible_group
    host = _tf.device_util.get_host_for_device(group.devices[0])
    on_device, to_device = (
        options.experimental_place_dataset_on_device,
        options.experimental_fetch_to_device,
    )
    per_replica = options.experimental_replication_mode == _PER_REPLICA
    if on_device and (to_device or not per_replica):
        raise ValueError(
            "experimental_place_dataset_on_device needs PER_REPLICA replication, and "
            "experimental_fetch_to_device=False."
        )
    feeds: list[tuple[str, tuple[str, ...]]]
    if per_replica:
        feeds = [(device if on_device else host, (device,)) for device in group.devices]
        count, numbers = group.size, [launcher.rank for launcher in group.launchers]
    else:
        feeds = [(host, group.devices if to_device else (host,) * len(group.devices))]
        count, numbers = group.num_workers, [group.worker if group.num_workers > 1 else 0]
    contexts = [tf.distribute.InputContext(count, number, group.size) for number in numbers]
    return _tf.input_lib.InputWorkers(feeds), contexts
