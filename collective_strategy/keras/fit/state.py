"""Keeps the workers' copies of a model's variables equal, whatever is done to them between steps.

A worker that has reason to doubt them says so in a note that travels with the next batch.
"""

import contextlib
import json
import warnings
import weakref
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.regrouping import attempt, generation_of
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute import drift
from collective_strategy.distribute.mirrored import LikePlainVariable, MirroredVariable
from collective_strategy.keras.fit import derived_state
from collective_strategy.keras.fit.adoption import optimizers_of
from collective_strategy.keras.fit.trainee import ModelTrainee
from collective_strategy.keras.slots import slots_of
from collective_strategy.logs import ParityWarning

_MOST_IN_A_SETTING = 16
_states: "weakref.WeakKeyDictionary[keras.Model, ModelState]" = weakref.WeakKeyDictionary()


class ModelState:
    """Tracks whether this worker's copy of a model may differ from the others'.

    Attributes:
        also_used: Variables that the steps use and that Keras may not know of.
        is_doubted: Whether all variables are to be compared before the next step.
        wants_to_sync: Whether this worker has news for the others, such as a wish to stop.
        must_sync: Whether any worker had news, so that all sync after the step in progress.
        has_run_batch_callbacks: Whether a callback has handled a batch event since the last step.
        times_reseeded: How often rank 0 has called `tf.random.set_seed` between steps.
        trainee: What an elastic job hands over of the model.
    """

    def __init__(self, model: keras.Model) -> None:
        self.also_used: dict[int, tf.Variable] = {}
        self.is_doubted, self.wants_to_sync, self.must_sync = True, False, False
        self.has_run_batch_callbacks, self.times_reseeded = False, 0
        self._generator: object = None
        self._is_reseeded = False  # Until a step has heard of it.
        self.trainee = ModelTrainee(model, self)
        self._model = weakref.proxy(model)
        self._extended = model.distribute_strategy.extended
        self._writes_seen = self._extended.write_count
        self._generation = generation_of(self._extended.group)
        # A callback's tf.function may write these at any time, with no Python running.
        self._written_by_functions: set[int] | None = None

    @staticmethod
    def of(model: keras.Model) -> "ModelState":
        """Returns the model's state, which is new if the model or its strategy is."""
        state = _states.get(model)
        if state is None or state._extended is not model.distribute_strategy.extended:
            state = _states[model] = ModelState(model)
        return state

    @contextlib.contextmanager
    def watching_functions(self) -> Iterator[None]:
        """Treats a variable as written before every step, once the block traces a write to it."""
        outer, self._written_by_functions = self._written_by_functions, set()
        self._writes_seen = self._extended.write_count
        try:
            yield
        finally:
            self._written_by_functions = outer

    def note(self) -> bytes:
        """Returns what to tell the other workers with the next batch. It is empty with no news."""
        generator = _generator_of_seeds()
        self._is_reseeded |= generator is not self._generator
        is_reseeded = self._is_reseeded and self._extended.group.worker == 0
        self._notice_regrouping()
        self._generator, is_one_of_several = generator, self._extended.group.num_workers > 1
        news = [self.is_doubted, self.wants_to_sync, self._written()] if is_one_of_several else []
        return json.dumps([is_reseeded, *news]).encode() if is_reseeded or any(news) else b""

    def take_over(self, must_sync: bool, times_reseeded: int) -> None:
        """Takes what another worker has heard. This one's own seed so far is then no news."""
        self.must_sync, self.times_reseeded = must_sync, times_reseeded
        self._generator, self._is_reseeded = _generator_of_seeds(), False

    def _notice_regrouping(self) -> None:
        """Forgets what newcomers cannot know, and doubts, since a note may have been lost."""
        if self._generation != (generation := generation_of(self._extended.group)):
            self._generation, self.also_used, self.is_doubted = generation, {}, True

    def _written(self) -> list[int]:
        """Returns the indices of the variables that may have been written since the last step."""
        suspects = self.also_used.values() if self.has_run_batch_callbacks else ()
        settings, self.has_run_batch_callbacks = set(map(id, filter(_is_setting, suspects))), False
        always, seen = self._written_by_functions, self._writes_seen
        found = set(always or ())
        if settings or self._extended.write_count != seen:
            for index, variable in enumerate(self._variables()):
                is_mirrored = isinstance(variable, MirroredVariable)
                if id(variable) in settings or (is_mirrored and variable.written_at > seen):
                    found.add(index)
                if is_mirrored and variable.traced_at > seen and always is not None:
                    always.add(index)
        return sorted(found)

    @contextlib.contextmanager
    def stepping(self, notes: Sequence[bytes]) -> Iterator[None]:
        """Acts on all workers' notes before a step."""
        if any(notes):
            reseeds, *news = zip(*map(json.loads, filter(None, notes)), strict=True)
            self.times_reseeded += any(reseeds)
            doubts, wishes, written = news or [()] * 3
            self.must_sync |= any(wishes)
            if any(doubts) or any(written):
                self.compare(None if any(doubts) else set().union(*written))
        yield
        self._writes_seen, self._is_reseeded = self._extended.write_count, False

    def compare(self, only: set[int] | None = None, quietly: bool = False) -> None:
        """Compares the workers' variables, or those at the indices in `only`, and keeps rank 0's.

        All workers must call it.
        """
        attempt(self._extended.group, lambda: self._compare(only, quietly), self.trainee)

    def _compare(self, only: set[int] | None, quietly: bool) -> None:
        self._notice_regrouping()
        chosen = [each for i, each in enumerate(self._variables()) if only is None or i in only]
        changed = drift.reconcile(self._extended.group, chosen, quietly)
        if only is None and self._extended.shards_optimizer and not quietly:
            self._check_slots()
        self.is_doubted &= only is not None
        derived_state.refresh(changed, self._model._flatten_layers() if changed else ())

    def _check_slots(self) -> None:
        """Warns if only some workers have set the optimizer's state, which nothing can mend."""
        slots = [slot for each in optimizers_of(self._model) for slot in slots_of(each)]
        own = sum(each.times_set for each in slots)
        for each in slots:
            each.times_set = 0
        counts = from_each_worker(self._extended.group, own, "the state of the optimizer")
        if len(set(counts)) > 1:
            warnings.warn(
                f"rank {counts.index(max(counts))} has loaded or set the optimizer's state, and "
                f"rank {counts.index(min(counts))} has not. With shard_optimizer=True each worker "
                "keeps only its own part of what it is given, so load it on all of them.",
                ParityWarning,
                stacklevel=1,
            )

    def _variables(self) -> list[tf.Variable]:
        """Returns the variables of the model, its optimizers and its steps, each once."""
        owners = [self._model, *optimizers_of(self._model)]
        values = [each._value for owner in owners for each in owner.variables]
        found = {id(each): each for each in values if each is not None} | self.also_used
        return list(found.values())


def _generator_of_seeds() -> object:
    """Returns TensorFlow's, which `tf.random.set_seed` replaces."""
    return getattr(_tf.context.context(), "_rng", None)


def _is_setting(variable: tf.Variable) -> bool:
    """Returns whether it is a small variable from outside the scope, such as a loss weight.

    Nothing records a write to such a variable, so it is compared whenever a callback has run.
    """
    is_small = (variable.shape.num_elements() or 0) <= _MOST_IN_A_SETTING
    return is_small and not isinstance(variable, LikePlainVariable)
