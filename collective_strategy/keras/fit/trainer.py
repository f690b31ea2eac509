"""Hooks into `compile`, and into how `fit`, `evaluate` and `predict` get their input."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.trainers.data_adapters.array_data_adapter import can_convert_arrays

from collective_strategy.compat.patching import Original
from collective_strategy.distribute import drift
from collective_strategy.distribute.extended import CollectiveExtended
from collective_strategy.distribute.input import sharding
from collective_strategy.distribute.input.global_batch import GlobalBatch
from collective_strategy.distribute.input.shared_batches import SharedBatches
from collective_strategy.distribute.input.staging import HOST
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.keras.context import any_strategy_of, is_collective, strategy_of
from collective_strategy.keras.fit import adoption, calls, steps
from collective_strategy.keras.recovery.backup import Fit


def compile_in_scope(original: Original, model: Any, *args: Any, **kwargs: Any) -> None:
    """A model that was built in the scope may be compiled outside it."""
    strategy = strategy_of(model)
    if not strategy:
        return original(model, *args, **kwargs)
    given = keras.tree.flatten((args, kwargs))
    owners = [each for each in given if isinstance(each, keras.Optimizer | keras.Metric)]
    if adopted := adoption.adopt(strategy, owners):
        drift.reconcile(strategy.extended.cross_device_ops, adopted)
    with _scope(strategy):
        original(model, *args, **kwargs)


def _scope(strategy: Any) -> Any:
    return (
        contextlib.nullcontext() if tf.distribute.get_strategy() is strategy else strategy.scope()
    )


def build_optimizer(original: Original, model: Any, *args: Any, **kwargs: Any) -> None:
    """Keras would build from the mean of a first batch, which fails on uneven or string batches
    and loses a generator's rows. The first step builds instead, as it does on one device."""
    if not any_strategy_of(model):
        return original(model, *args, **kwargs)
    if fit := Fit.of(model):
        fit.epochs = fit.epochs or kwargs["iterator"]
    built = all(layer.built for layer in model._flatten_layers())
    if built and model.optimizer is not None and not model.optimizer.built:
        with _scope(model.distribute_strategy):  # A backup's restore would build it outside.
            model.optimizer.build(model.trainable_variables)


class _AdapterOfLength:
    def __init__(self, adapter: Any, num_batches: int | None) -> None:
        self._adapter = adapter
        self.num_batches = num_batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)


class _GlobalBatches:
    """For `predict`, which takes the batches from the iterator itself."""

    def __init__(self, model: keras.Model, dataset: tf.distribute.DistributedDataset) -> None:
        self._model, self._dataset = model, dataset

    def __iter__(self) -> Iterator[GlobalBatch]:
        return steps.batches_of(self._model, self._dataset)


def _shared_unless_told(x: object) -> object:
    """Sharding by file makes other batches than one device's, so it is done only on request."""
    if isinstance(x, tf.data.Dataset) and sharding.policy_of(x) == sharding.Policy.AUTO:
        return sharding.with_policy(x, sharding.Policy.DATA)
    return x


def _place_for_input(
    strategy: tf.distribute.Strategy | None, x: object
) -> contextlib.AbstractContextManager[None]:
    """Keras would make tensors of whole arrays on the first GPU, and tf.data fetch them back."""
    is_ours = isinstance(getattr(strategy, "extended", None), CollectiveExtended)
    return tf.device(HOST) if is_ours and can_convert_arrays(x) else contextlib.nullcontext()


def agree_on_epoch_length(original: Original, epochs: Any, *args: Any, **kwargs: Any) -> None:
    """Keras would count this worker's batches. They are rank 0's, or run until all have ended."""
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
    if model is not None and hasattr(type(model).make_predict_function, "_collective_hooks"):
        epochs._distributed_dataset = _GlobalBatches(model, epochs._distributed_dataset)
    if strategy.num_workers == 1:
        return
    length = None
    if isinstance(dataset, SharedBatches):
        length = strategy.extended.cross_device_ops.from_each_worker(
            epochs._num_batches, "epoch length"
        )[0]
    epochs.data_adapter = _AdapterOfLength(epochs.data_adapter, length)
    epochs._num_batches = length
