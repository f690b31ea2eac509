"""Applies a dataset's AutoShardPolicy, under which each worker may have batches of its own."""

import warnings
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import may_have_peers
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input.pipeline import caches, file_lists
from collective_strategy.distribute.input.pipeline.reasons import method_of
from collective_strategy.distribute.input.pipeline.shuffles import Shuffles
from collective_strategy.distribute.input.pipeline.stages import Stage, read_stages
from collective_strategy.distribute.input.splitting import count_rows, split_batch, whole
from collective_strategy.logs import ParityWarning

Policy: TypeAlias = tf.data.experimental.AutoShardPolicy

_BY_POSITION = ("TakeDataset", "SkipDataset", "ZipDataset")
_REMEDY = "The default auto_shard_policy never changes the rows."


def own_data(strategy: GroupStrategy, dataset: tf.data.Dataset) -> tf.data.Dataset | None:
    """Returns the batches that this worker alone reads, or None if all share every batch."""
    group = strategy.extended.visible_group
    if not may_have_peers(group):
        return None
    policy = dataset.options().experimental_distribute.auto_shard_policy
    if policy == Policy.OFF or strategy.extended.has_own_data:
        return dataset
    if policy in (Policy.AUTO, Policy.DATA):
        return None
    if policy == Policy.FILE and tf.executing_eagerly():
        with tf.device(HOST):
            dataset = _ready_for_files(group, dataset)
    return _tf.AutoShardDataset(dataset, group.num_workers, group.worker, group.size)


def _ready_for_files(group: Group, dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Returns the dataset such that each file goes to one worker. Warns if rows will change."""
    last, _functions = read_stages(dataset)
    last, problem = file_lists.in_common_order(group, last)
    shuffles = Shuffles(last)
    everyone = from_each_worker(group, shuffles.read(), "sharding by file")
    if len(everyone[0]) == len(shuffles):
        shuffles.write(everyone[0])
    if problem:
        message = f"The workers list different files, so sharding loses or repeats some: {problem}."
        warnings.warn(message, ParityWarning, stacklevel=1)
    if last is None:
        return dataset
    if stage := next(filter(_counts_rows, last.walk()), None):
        warnings.warn(
            f"Under the FILE policy, the dataset's `{method_of(stage)}` counts only the rows of "
            f"each worker's own files, so it gives other rows than on one device. {_REMEDY}",
            ParityWarning,
            stacklevel=1,
        )
    last = last.rewritten(lambda each: caches.for_shard(each, group.worker, group.num_workers))
    remade = last.build(dataset.element_spec)
    remade.made_of = dataset  # It owns the shuffles' generators.
    return remade


def _counts_rows(stage: Stage) -> bool:
    """Whether the stage picks or pairs what has been read from files by its position."""
    readers = ("FlatMap", "Interleave", "ParallelInterleave", "TFRecord", "TextLine", "CSV")
    return stage.op in _BY_POSITION and any(x.op.startswith(readers) for x in stage.walk())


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
