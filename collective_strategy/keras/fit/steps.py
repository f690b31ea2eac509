"""Runs the steps of `fit`, `evaluate` and `predict` through the partitioner."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import concat

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import from_first_worker
from collective_strategy.distribute.input.global_batch import GlobalBatch, read_batch, restructured
from collective_strategy.distribute.sync_on_read import SyncOnReadVariable
from collective_strategy.elastic.steps import take_step
from collective_strategy.keras.context import any_strategy_of, has_replicas, strategy_of
from collective_strategy.keras.fit import differences
from collective_strategy.keras.fit.progress import Fit
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.logs import ParityWarning, warn_once
from collective_strategy.partition.agreement import StepsDifferError
from collective_strategy.partition.commit import Undo
from collective_strategy.partition.locations import where
from collective_strategy.partition.tracer import Signature

_Step = Callable[[Nest], Nest]
# Later releases do so only with `steps_per_execution` above 1.
_ALWAYS_READS_IN_GRAPH = tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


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
    run = _Runner(model, step, "train" if step == model.train_step else "test")
    by_keras = functools.cache(lambda: original(model, step))

    def function(iterator: Iterator[Nest]) -> Nest:
        if not strategy_of(model):  # This worker is alone.
            return by_keras()(iterator)
        if model.distribute_strategy.extended.regrouper:
            return _elastic_round(model, run, iterator)
        batches = itertools.islice(batches_of(model, iterator), model.steps_per_execution)
        if not (logs := list(map(run, batches))):
            raise StopIteration
        return logs[-1]

    return function


def _elastic_round(model: keras.Model, run: "_Runner", iterator: Iterator[Nest]) -> Nest:
    """Takes the steps between two callbacks. Before those of `fit`, newcomers may enter."""
    fit, count = Fit.of(model), model.steps_per_execution
    is_of_fit = run.name == "train" and isinstance(iterator, tf.distribute.DistributedIterator)
    call = fit.joinable if fit and is_of_fit else None
    if call and not call.begin_round(iterator, count):
        return {}
    logs: list[Nest] = []
    while len(logs) < count and (step := run.on_next(iterator, admits=bool(call) and not logs)):
        logs += step
    if not logs:
        if call:
            call.note_end_of_data()
        raise StopIteration
    return logs[-1]


class Predicted(NamedTuple):
    """The outputs for a batch. An elastic job has to predict as it reads, to repeat both."""

    outputs: Nest


def inputs_to_predict(
    model: keras.Model, iterator: Iterator[Nest]
) -> Iterator[GlobalBatch | Predicted]:
    """Returns what the function of `make_predict_function` takes for each of the batches."""
    if not model.distribute_strategy.extended.regrouper:
        return batches_of(model, iterator)
    run = cast(_Runner, ModelState.of(model).trainee.runners["predict"])
    steps = itertools.takewhile(len, map(run.on_next, itertools.repeat(iterator)))
    return (Predicted(*each) for each in steps)


def make_predict_function(original: Original, model: keras.Model, force: bool = False) -> None:
    """Replaces Keras's predict function by one that partitions `predict_step` over the replicas.

    Like Keras's, the function takes a list of batches.
    """
    is_due = force or model.predict_function is None
    original(model, force)
    if not (is_due and has_replicas(model.distribute_strategy)):
        return
    run, by_keras = _Runner(model, model.predict_step, "predict"), model.predict_function

    # Either all are from `inputs_to_predict`, or all are as the dataset gave them.
    def function(batches: list[Any]) -> Nest:
        if not strategy_of(model):
            return by_keras(batches)
        is_read = isinstance(batches[0], GlobalBatch | Predicted)
        inputs = batches if is_read else inputs_to_predict(model, iter(batches))
        outputs = [each.outputs if isinstance(each, Predicted) else run(each) for each in inputs]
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
    """Runs one of a model's steps on a batch. Its name is "train", "test" or "predict"."""

    def __init__(self, model: keras.Model, step: _Step, name: str) -> None:
        if model.jit_compile and is_sharded(model):
            raise ValueError(
                "XLA cannot compile the lookups of a sharded table, whose sizes are known only at "
                "run time. Leave `jit_compile` off."
            )
        self._model, self._step, self._strategy = model, step, model.distribute_strategy
        self._is_eager, self.times_reseeded = model.run_eagerly, 0
        self.function = partition.PartitionedFunction(self._strategy, step, bool(model.jit_compile))
        self.name, self._first_eager_batch = name, list[Signature]()
        steps, is_predict = model.steps_per_execution, name == "predict"
        self._per_dataset = not is_predict and (steps > 1 or _ALWAYS_READS_IN_GRAPH)
        # Whether Keras's graph for one device holds several copies of the step.
        self._is_unrolled = steps > 1 and (is_predict or model.unrolled_steps_per_execution > 1)
        ModelState.of(model).trainee.runners[name] = self

    def on_next(self, iterator: Iterator[Nest], admits: bool = False) -> list[Nest]:
        """Does `take_step` in an elastic job."""
        state, regrouper = ModelState.of(self._model), self._strategy.extended.regrouper
        return take_step(regrouper, iterator, self, state.trainee, state.note, admits)

    def signatures(self) -> list[Signature]:
        return [*self._first_eager_batch, *self.function.tracer.signatures]

    def rehearse(self, signatures: Sequence[Signature]) -> None:
        if not (self._is_eager or tf.config.functions_run_eagerly()):
            self.function.tracer.rehearse(signatures)
        elif not self._first_eager_batch:  # A step on zeros builds the variables.
            [(structure, specs, _)] = self._first_eager_batch = list(signatures[:1])
            data = restructured(structure, [tf.zeros(each.shape, each.dtype) for each in specs])
            partition.as_one_device(self._strategy, lambda: self._step(data))

    def __call__(self, batch: GlobalBatch) -> Nest:
        state = ModelState.of(self._model)
        with state.stepping(batch.notes):
            if self._is_eager or tf.config.functions_run_eagerly():
                with self._undoing_on_failure(state):
                    return self._run_eagerly(state, batch)
            if self.times_reseeded != state.times_reseeded:
                self.times_reseeded = state.times_reseeded
                self.function.restart_draws()
            try:
                outputs = self.function(batch, self._per_dataset)
            except StepsDifferError:
                differences.require_same_layers(self._model)  # Its error names the layer.
                raise
            if self._is_unrolled and (draw := self.function.seeded_draw()):
                self._is_unrolled = False  # It is said once.
                warnings.warn(
                    f"The seeded {draw.kind} {where(draw)} draws other numbers than on one device, "
                    "where Keras gives each of the `steps_per_execution` steps its own copy of "
                    "it. Draw with `keras.random` or a Keras layer, or leave that setting at 1.",
                    ParityWarning,
                    stacklevel=1,
                )
            state.also_used.update(self.function.variables)
            return outputs

    def _undoing_on_failure(self, state: ModelState) -> contextlib.AbstractContextManager[None]:
        """In an elastic job, has an eager step that loses a worker leave the variables be."""
        regrouper = self._strategy.extended.regrouper
        if not regrouper or regrouper.shards:
            return contextlib.nullcontext()
        copies = (
            copy
            for each in state.trainee.variables()
            for copy in (*getattr(each, "values", [each]), getattr(each, "spare", None))
        )
        return Undo(each.handle for each in copies if each is not None).on_failure()

    def _run_eagerly(self, state: ModelState, batch: GlobalBatch) -> Nest:
        """Runs the whole batch on each worker, for lack of a graph, and keeps rank 0's results."""
        warn_once(
            "With run_eagerly, every worker computes the whole batch. The result is right, but no "
            "faster than on one device."
        )
        group, data = self._strategy.group, restructured(batch.structure, batch.whole)
        self._first_eager_batch = self._first_eager_batch or [Signature.of(batch)]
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
