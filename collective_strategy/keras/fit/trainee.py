"""Presents a model as what an elastic job hands from worker to worker."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Protocol, cast

import keras
import tensorflow as tf

from collective_strategy.elastic.trainee import Traces, Trainee
from collective_strategy.keras.fit import derived_state
from collective_strategy.keras.fit.adoption import optimizers_of
from collective_strategy.partition import PartitionedFunction
from collective_strategy.partition.tracer import Signature


class Runner(Protocol):
    """Runs one of a model's steps."""

    function: PartitionedFunction
    times_reseeded: int

    def signatures(self) -> list[Signature]:
        """Returns those of the batches that the step was traced for."""

    def rehearse(self, signatures: Sequence[Signature]) -> None:
        """Does what those batches have done on another worker, apart from training."""


class _Notes(Protocol):
    """What the workers have told each other along with the batches."""

    must_sync: bool
    times_reseeded: int

    def take_over(self, must_sync: bool, times_reseeded: int) -> None:
        """Replaces them by another worker's."""


class ModelTrainee(Trainee):
    """The weights, optimizers, metrics and steps of a model.

    Attributes:
        runners: By "train", "test" or "predict".
    """

    def __init__(self, model: keras.Model, notes: _Notes) -> None:
        self._model, self._notes = weakref.proxy(model), weakref.proxy(notes)
        self.runners: weakref.WeakValueDictionary[str, Runner] = weakref.WeakValueDictionary()

    def _in_use(self) -> dict[str, Runner]:
        """Leaves out those that `compile` has dropped."""
        made = self.runners.copy().items()
        return {name: x for name, x in made if getattr(self._model, f"{name}_function") is not None}

    def functions(self) -> Mapping[str, PartitionedFunction]:
        return {name: each.function for name, each in self._in_use().items()}

    def variables(self) -> list[tf.Variable]:
        model = self._model
        owned = [each for owner in (model, *optimizers_of(model)) for each in owner.variables]
        values = (each._value for each in (*owned, *model.metrics_variables))
        return list({id(each): each for each in values if each is not None}.values())

    def traces(self) -> Traces:
        runners = self._in_use()  # The first step builds what the others only use.
        return {x: runners[x].signatures() for x in ("train", "test", "predict") if x in runners}

    def rehearse(self, traces: Traces) -> None:
        for name, signatures in traces.items():
            if signatures and (name == "predict" or self._model.compiled):
                getattr(self._model, f"make_{name}_function")()
                self.runners[name].rehearse(signatures)

    def export(self) -> object:
        reseeds = {name: each.times_reseeded for name, each in self._in_use().items()}
        return super().export(), self._notes.must_sync, self._notes.times_reseeded, reseeds

    def load(self, exported: object) -> None:
        state, must_sync, times, reseeds = cast(tuple[object, bool, int, dict[str, int]], exported)
        self._notes.take_over(must_sync, times)
        super().load(state)
        for name, runner in self._in_use().items():
            runner.times_reseeded = reseeds.get(name, 0)
        derived_state.refresh(self.variables(), self._model._flatten_layers())
