"""Runs the steps of `fit`, `evaluate` and `predict` through the partitioner."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import concat

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import from_first_worker
from collective_strategy.distribute.input.global_batch import GlobalBatch, read_batch
from collective_strategy.distribute.sync_on_read import SyncOnReadVariable
from collective_strategy.keras.context import any_strategy_of, has_replicas, strategy_of
from collective_strategy.keras.fit import differences
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.logs import warn_once
from collective_strategy.partition.agreement import StepsDifferError

_Step = Callable[[Nest], Nest]


def bars_xla(original: Original, model: keras.Model) -> bool:
    """Keeps Keras from refusing `jit_compile` because our strategy has several replicas."""
    return not any_strategy_of(model) and original(model)


def make_function(
    original: Original, model: keras.Model, step: _Step
) -> Callable[[Iterator[Nest]], Nest]:
    """Replaces Keras's train or test function by one that partitions `step` over the replicas.

    Like Keras's, the function takes an iterator and returns the logs of its last step.
    """
    if not has_replicas(model.distribute_strategy):
        return original(model, step)
    run = _Runner(model, step)
    by_keras = functools.cache(lambda: original(model, step))

    def function(iterator: Iterator[Nest]) -> Nest:
        if not strategy_of(model):  # This worker is alone.
            return by_keras()(iterator)
        batches = itertools.islice(batches_of(model, iterator), model.steps_per_execution)
        if not (logs := list(map(run, batches))):
            raise StopIteration
        return logs[-1]

    return function


def make_predict_function(original: Original, model: keras.Model, force: bool = False) -> None:
    """Replaces Keras's predict function by one that partitions `predict_step` over the replicas.

    Like Keras's, the function takes a list of batches.
    """
    is_due = force or model.predict_function is None
    original(model, force)
    if not (is_due and has_replicas(model.distribute_strategy)):
        return
    run, by_keras = _Runner(model, model.predict_step), model.predict_function

    # Either all are a `GlobalBatch` already, or all are as the dataset gave them.
    def function(batches: list[Any]) -> Nest:
        if not strategy_of(model):
            return by_keras(batches)
        is_read = isinstance(batches[0], GlobalBatch)
        outputs = list(map(run, batches if is_read else batches_of(model, iter(batches))))
        if len(outputs) == 1:
            return outputs[0]
        return keras.tree.map_structure(lambda *parts: concat(list(parts), axis=0), *outputs)

    model.predict_function = function


def batches_of(model: keras.Model, source: Iterable[Nest]) -> Iterator[GlobalBatch]:
    """Yields the global batches of `source`, each with the workers' notes on the model's state."""
    group, state = model.distribute_strategy.group, ModelState.of(model)
    iterator = iter(source)
    while batch := read_batch(group, iterator, state.note()):
        yield batch


class _Runner:
    """Runs one of a model's steps on a batch."""

    def __init__(self, model: keras.Model, step: _Step) -> None:
        if model.jit_compile and is_sharded(model):
            raise ValueError(
                "XLA cannot compile the lookups of a sharded table, whose sizes are known only at "
                "run time. Leave `jit_compile` off."
            )
        self._model, self._step, self._strategy = model, step, model.distribute_strategy
        self._is_eager, self._times_reseeded = model.run_eagerly, 0
        self._function = partition.PartitionedFunction(
            self._strategy, step, bool(model.jit_compile)
        )

    def __call__(self, batch: GlobalBatch) -> Nest:
        state = ModelState.of(self._model)
        with state.stepping(batch.notes):
            if self._is_eager or tf.config.functions_run_eagerly():
                return self._run_eagerly(state, batch)
            if self._times_reseeded != state.times_reseeded:
                self._times_reseeded = state.times_reseeded
                self._function.restart_draws()
            try:
                outputs = self._function(batch)
            except StepsDifferError:
                differences.require_same_layers(self._model)  # Its error names the layer.
                raise
            state.also_used.update(self._function.variables)
            return outputs

    def _run_eagerly(self, state: ModelState, batch: GlobalBatch) -> Nest:
        """Runs the whole batch on each worker, for lack of a graph, and keeps rank 0's results."""
        warn_once(
            "With run_eagerly, every worker computes the whole batch. The result is right, but no "
            "faster than on one device."
        )
        group, data = self._strategy.group, batch.restructurer()(batch.whole)
        for variable in self._metric_variables():
            variable.count_initial_value_once()
            variable.values[0].assign(variable.read_value())
        outputs = partition.as_one_device(self._strategy, lambda: self._step(data))
        for variable in self._metric_variables():
            variable.keep_only_first_copy()
        state.compare(quietly=True)

        def from_first(leaf: Nest) -> Nest:
            is_dense = isinstance(leaf, tf.Tensor)
            return from_first_worker(group, leaf, "a step's result")[0] if is_dense else leaf

        return keras.tree.map_structure(from_first, outputs)

    def _metric_variables(self) -> list[SyncOnReadVariable]:
        values = {id(each): each._value for each in self._model.metrics_variables}.values()
        return [each for each in values if isinstance(each, SyncOnReadVariable)]
