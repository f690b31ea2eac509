"""Distributed datasets."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveCrossDeviceOps
from collective_strategy.devices.names import is_gpu
from collective_strategy.distribute.input import sharding
from collective_strategy.distribute.input.shared_batches import share_batches, share_staged_batches
from collective_strategy.distribute.input.splitting import require_batches
from collective_strategy.distribute.input.staging import stage_in_turn
from collective_strategy.distribute.input.unstaging import UnstagingDataset

_PER_REPLICA = tf.distribute.InputReplicationMode.PER_REPLICA
_DatasetFunction = Callable[[tf.distribute.InputContext], Any]


def distribute_dataset(
    strategy: Any, dataset: tf.data.Dataset, options: tf.distribute.InputOptions | None
) -> tf.distribute.DistributedDataset:
    """Splits a dataset of global batches over the replicas."""
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"Only a tf.data.Dataset can be distributed, not {type(dataset).__name__}.")
    options = options or tf.distribute.InputOptions()
    if options.experimental_replication_mode == _PER_REPLICA:
        raise NotImplementedError("PER_REPLICA input needs distribute_datasets_from_function.")
    require_batches(dataset, strategy.num_replicas_in_sync)
    ops = strategy.extended.cross_device_ops
    own = sharding.own_data(strategy, dataset)
    if own is not None or not tf.compat.v1.executing_eagerly_outside_functions():
        return from_function(strategy, lambda _: _local_pieces(strategy, dataset, own), options)
    if _goes_to_gpus(ops, options):
        ahead = options.experimental_per_replica_buffer_size
        return UnstagingDataset(share_staged_batches(ops, dataset, ahead), ops.devices)
    return share_batches(ops, dataset, options.experimental_fetch_to_device)


def from_function(
    strategy: Any, dataset_fn: _DatasetFunction, options: tf.distribute.InputOptions | None
) -> tf.distribute.DistributedDataset:
    """Gives each local replica in turn the next element of this worker's own dataset."""
    workers, contexts = _pipelines(strategy, options or tf.distribute.InputOptions())
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return _OwnDatasetsV1(workers, strategy, contexts, dataset_fn, options)
    ops = strategy.extended.cross_device_ops
    if not _goes_to_gpus(ops, options or tf.distribute.InputOptions()):
        return _OwnDatasets(workers, strategy, contexts, dataset_fn, options)
    fed = {each: workers.compute_devices_for_worker(i) for i, each in enumerate(contexts)}

    def staged(context: tf.distribute.InputContext) -> tf.data.Dataset:
        return stage_in_turn(dataset_fn(context), fed[context])

    hosts = zip(workers.worker_devices, fed.values(), strict=True)
    on_host = _tf.input_lib.InputWorkers([(host, (host,) * len(each)) for host, each in hosts])
    return UnstagingDataset(_OwnDatasets(on_host, strategy, contexts, staged, options), ops.devices)


def v1_iterator(strategy: Any, input_fn: _DatasetFunction) -> tf.distribute.DistributedIterator:
    workers, contexts = _pipelines(strategy, tf.distribute.InputOptions())
    return _tf.input_lib_v1.InputFunctionIterator(input_fn, workers, contexts, strategy)


def v1_dataset_iterator(
    strategy: Any, dataset: tf.data.Dataset
) -> tf.distribute.DistributedIterator:
    require_batches(dataset, strategy.num_replicas_in_sync)
    pieces = _local_pieces(strategy, dataset, sharding.own_data(strategy, dataset))
    workers, contexts = _pipelines(strategy, tf.distribute.InputOptions())
    return _OwnDatasetsV1(workers, strategy, contexts, lambda _: pieces)._get_iterator()


class _OwnDatasets(_tf.input_lib.DistributedDatasetsFromFunction):
    @property
    def cardinality(self) -> int:
        """In steps. The base class counts one worker's elements, which differ between workers."""
        endless = self._cardinality == tf.data.INFINITE_CARDINALITY
        return tf.data.INFINITE_CARDINALITY if endless else tf.data.UNKNOWN_CARDINALITY


class _OwnDatasetsV1(_tf.input_lib_v1.DistributedDatasetsFromFunctionV1):
    def make_initializable_iterator(self) -> tf.distribute.DistributedIterator:
        return self._make_initializable_iterator()


def _goes_to_gpus(ops: CollectiveCrossDeviceOps, options: tf.distribute.InputOptions) -> bool:
    return options.experimental_fetch_to_device and any(map(is_gpu, ops.devices))


def _local_pieces(
    strategy: Any, dataset: tf.data.Dataset, own: tf.data.Dataset | None
) -> tf.data.Dataset:
    ops = strategy.extended.cross_device_ops
    if own is not None:
        return sharding.all_pieces(own, ops.first_replica, ops.num_replicas)
    return sharding.pieces(dataset, [each.rank for each in ops.launchers], ops.num_replicas)


def _pipelines(
    strategy: Any, options: tf.distribute.InputOptions
) -> tuple[_tf.input_lib.InputWorkers, list[tf.distribute.InputContext]]:
    ops = strategy.extended.cross_device_ops
    host = _tf.device_util.get_host_for_device(ops.devices[0])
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
    if per_replica:
        feeds = [(device if on_device else host, (device,)) for device in ops.devices]
        count, numbers = ops.num_replicas, [launcher.rank for launcher in ops.launchers]
    else:
        feeds = [(host, ops.devices if to_device else (host,) * len(ops.devices))]
        count, numbers = ops.num_workers, [strategy.rank]
    contexts = [tf.distribute.InputContext(count, number, ops.num_replicas) for number in numbers]
    return _tf.input_lib.InputWorkers(feeds), contexts
