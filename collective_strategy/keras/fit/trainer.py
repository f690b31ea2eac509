"""Patches `compile`, and how `fit`, `evaluate` and `predict` get their input."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import TFEpochIterator
from keras.src.trainers.data_adapters.array_data_adapter import can_convert_arrays
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from collective_strategy.compat.patching import Original, is_patched
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute import drift
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input import sharding
from collective_strategy.distribute.input.global_batch import GlobalBatch
from collective_strategy.distribute.input.shared_batches import SharedBatches
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.keras.context import any_strategy_of, is_collective, strategy_of
from collective_strategy.keras.fit import adoption, calls, steps
from collective_strategy.keras.fit.progress import Fit


def compile_in_scope(
    original: Original, model: keras.Model, *args: object, **kwargs: object
) -> None:
    """Makes `compile` run in the model's scope, and adopt the optimizer and metrics it is given.

    A model that was built in the scope may then be compiled outside it.
    """
    strategy = strategy_of(model)
    if not strategy:
        return original(model, *args, **kwargs)
    given = keras.tree.flatten((args, kwargs))
    owners = [each for each in given if isinstance(each, keras.Optimizer | keras.Metric)]
    if adopted := adoption.adopt(strategy, owners):
        drift.reconcile(strategy.group, adopted)
    with _scope(strategy):
        original(model, *args, **kwargs)


def _scope(strategy: GroupStrategy) -> contextlib.AbstractContextManager[object]:
    """Returns the strategy's scope, or a context that does nothing if the caller is in it."""
    return (
        contextlib.nullcontext() if tf.distribute.get_strategy() is strategy else strategy.scope()
    )


def build_optimizer(
    original: Original, model: keras.Model, *args: object, **kwargs: object
) -> None:
    """Replaces Keras's build before the first step by one of the optimizer alone.

    Keras would build from the mean of a first batch, which fails on uneven or string batches and
    loses a generator's rows. The first step builds the model instead, as it does on one device.
    """
    if not any_strategy_of(model):
        return original(model, *args, **kwargs)
    if fit := Fit.of(model):
        fit.epochs = fit.epochs or kwargs["iterator"]
    built = all(layer.built for layer in model._flatten_layers())
    if built and model.optimizer is not None and not model.optimizer.built:
        with _scope(model.distribute_strategy):  # A backup's restore would build it outside.
            model.optimizer.build(model.trainable_variables)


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

    def __iter__(self) -> Iterator[GlobalBatch]:
        return steps.batches_of(self._model, self._dataset)


def _shared_unless_told(x: object) -> object:
    """Has a dataset with no sharding policy of its own split by rows, not by files.

    Sharding by file makes other batches than one device's, so it is done only on request.
    """
    if isinstance(x, tf.data.Dataset) and sharding.policy_of(x) == sharding.Policy.AUTO:
        return sharding.with_policy(x, sharding.Policy.DATA)
    return x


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
    if is_collective(kwargs.get("distribute_strategy")):
        kwargs["x"] = _shared_unless_told(kwargs["x"])
    with _place_for_input(kwargs.get("distribute_strategy"), kwargs.get("x")):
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
    if strategy.num_workers == 1:
        return
    length = None
    if isinstance(dataset, SharedBatches):
        length = from_each_worker(strategy.group, epochs._num_batches, "the length of an epoch")[0]
    epochs.data_adapter = _AdapterOfLength(epochs.data_adapter, length)
    epochs._num_batches = length
