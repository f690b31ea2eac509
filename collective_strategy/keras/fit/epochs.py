"""Patches how `fit`, `evaluate` and `predict` get their input."""

import contextlib
import functools
from collections.abc import Iterator

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import TFEpochIterator
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter, can_convert_arrays
from keras.src.trainers.data_adapters.data_adapter import DataAdapter
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from collective_strategy.compat.patching import Original, is_patched
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import from_survivors, may_have_peers
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input import Planner, differences, planner, planning
from collective_strategy.distribute.input.elements import Delivery
from collective_strategy.distribute.input.feeds import Feed
from collective_strategy.distribute.input.global_batch import GlobalBatch
from collective_strategy.distribute.input.shared_batches import SharedBatches
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.keras.context import is_collective
from collective_strategy.keras.fit import calls, steps
from collective_strategy.keras.py_datasets.feed import AdapterWithFeed, PyDatasetFeed


class _AdapterOfLength:
    """Wraps a data adapter to report the number of batches that the workers agreed on."""

    def __init__(self, adapter: DataAdapter, num_batches: int | None) -> None:
        self._adapter = adapter
        self.num_batches = num_batches

    def __getattr__(self, name: str) -> object:
        return getattr(self._adapter, name)


class _GlobalBatches:
    """Wraps a dataset to yield global batches, for `predict`, which reads the iterator itself."""

    def __init__(self, model: keras.Model, dataset: tf.distribute.DistributedDataset) -> None:
        self._model, self._dataset = model, dataset

    def __iter__(self) -> Iterator[GlobalBatch | steps.Predicted]:
        # Keras makes a last iterator that it never reads, and that too moves a shuffle on.
        return steps.inputs_to_predict(self._model, iter(self._dataset))


def _plan(epochs: TFEpochIterator, group: Group, batches: tf.data.Dataset, to: Delivery) -> Feed:
    """Returns the feed for a dataset that Keras has made, which tells less than its adapter."""
    adapter = epochs.data_adapter
    if not isinstance(adapter, PyDatasetAdapter):
        return planning.plan(group, batches, to, of_arrays=isinstance(adapter, ArrayDataAdapter))
    feed = PyDatasetFeed(group, adapter, batches, to, epochs.steps_per_epoch)
    epochs.data_adapter = AdapterWithFeed(feed)
    return feed


def _place_for_input(
    strategy: tf.distribute.Strategy | None, x: object
) -> contextlib.AbstractContextManager[None]:
    """Returns a context that keeps input arrays on the host.

    Keras would make tensors of whole arrays on the first GPU, and tf.data would fetch them back.
    """
    is_ours = isinstance(strategy, GroupStrategy)
    return tf.device(HOST) if is_ours and can_convert_arrays(x) else contextlib.nullcontext()


def agree_on_epoch_length(
    original: Original, epochs: TFEpochIterator, *args: object, **kwargs: object
) -> None:
    """Makes Keras's epoch iterator count the same number of batches on all workers.

    Keras would count this worker's. If the workers share their batches, rank 0's count is used.
    Otherwise an epoch runs until the data of all has ended.
    """
    plan: Planner = functools.partial(_plan, epochs)
    with (
        _place_for_input(kwargs.get("distribute_strategy"), kwargs.get("x")),
        setting(planner, plan),
    ):
        original(epochs, *args, **kwargs)
    strategy = epochs._distribute_strategy
    dataset = on_host(epochs._distributed_dataset)
    if isinstance(dataset, SharedBatches):
        dataset.own_length = epochs._num_batches
    if not is_collective(strategy):
        return
    model = calls.predicting.get()
    if model is not None and is_patched(type(model).make_predict_function):
        epochs._distributed_dataset = _GlobalBatches(model, epochs._distributed_dataset)
    if not may_have_peers(strategy.group):
        return
    length = _length_on_first_worker(epochs) if isinstance(dataset, SharedBatches) else None
    epochs.data_adapter = _AdapterOfLength(epochs.data_adapter, length)
    epochs._num_batches = length


def _length_on_first_worker(epochs: TFEpochIterator) -> int | None:
    """Returns rank 0's number of batches. Keras stops there, so no step would show a longer one."""
    group = epochs._distribute_strategy.group
    first, *others = from_survivors(group, epochs._num_batches, "the length of an epoch")
    longer = [rank for rank, theirs in enumerate(others, 1) if first and (theirs or 0) > first]
    if longer:
        differences.refuse_if_needed(longer[0], "has more batches")
        differences.warn(longer, "has more batches", is_by_chance=False)
    return first
