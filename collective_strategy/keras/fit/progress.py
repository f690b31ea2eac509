"""Holds the state of one call of `fit`, and the listeners that follow it."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar, cast

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import TFEpochIterator

from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.elastic.joining import JoinableCall

Logs = Mapping[str, float | tf.Tensor]
Listeners: TypeAlias = Sequence[Callable[["Fit"], "FitListener"]]
_Listener = TypeVar("_Listener", bound="FitListener")

_current: contextvars.ContextVar["Fit | None"] = contextvars.ContextVar("fit", default=None)


class Fit:
    """Tracks how far one call of `fit` has got.

    Attributes:
        group: The replicas that train, as the calling thread sees them.
        epochs: Keras's iterator over the training data, once it has made it.
        callbacks: The list of this `fit`, not that of an `evaluate` or `predict` within it.
        epoch: The epoch in progress, from 0.
        steps: How many steps of that epoch are done.
        logs: The logs of the last of these steps.
        is_resuming: Whether it began in the middle of this epoch, and has made no step yet.
        cleanup: Undoes what listeners have set up, as the call ends.
        joinable: Counts the steps for newcomers, if they can enter between two.
        held_events: On such a newcomer, what gives the callbacks the latest event of each kind.
    """

    def __init__(
        self,
        model: keras.Model,
        initial_epoch: int,
        listeners: Listeners,
    ) -> None:
        self.model = model
        self.group: Group = model.distribute_strategy.extended.visible_group
        self.epochs: TFEpochIterator = None
        self.callbacks: keras.callbacks.CallbackList = None
        self.initial_epoch = self.epoch = initial_epoch
        self.steps, self.is_resuming = 0, False
        self.logs: Logs = {}
        self.cleanup = contextlib.ExitStack()
        self.joinable: JoinableCall | None = None
        self.held_events: dict[str, Callable[[], None]] = {}
        self.listeners = [each(self) for each in listeners]

    @classmethod
    @contextlib.contextmanager
    def running(
        cls,
        model: keras.Model,
        initial_epoch: int,
        listeners: Listeners,
    ) -> Iterator[None]:
        """Makes a new `Fit` the current one for the block."""
        fit = cls(model, initial_epoch, listeners)
        with fit.cleanup, setting(_current, fit):
            yield
        for listener in fit.listeners:
            listener.after_fit()

    @staticmethod
    def current() -> "Fit | None":
        """Returns the innermost call of `fit` that this thread is in."""
        return _current.get()

    @staticmethod
    def of(model: keras.Model | None) -> "Fit | None":
        """Returns the current call of `fit`, if it is this model's."""
        fit = _current.get()
        return fit if fit and fit.model is model else None

    def listener(self, kind: type[_Listener]) -> _Listener:
        return next(each for each in self.listeners if isinstance(each, kind))

    def before_event(
        self, event: str, callbacks: keras.callbacks.CallbackList, *args: object, **kwargs: object
    ) -> None:
        """Updates the place in training from an event and its arguments, and tells listeners."""
        given = dict(zip(("batch", "logs"), args, strict=False)) | kwargs
        index, logs = (
            cast(int, given.get("epoch", given.get("batch"))),
            cast(Logs, given.get("logs")),
        )
        if event == "on_train_begin" and self.callbacks is None:
            self.callbacks = callbacks
        if callbacks is not self.callbacks:  # A callback passes the event on to a list of its own.
            return
        if event == "on_epoch_begin" and not self.is_resuming:
            self.epoch, self.steps = index, 0
        elif event == "on_train_batch_end":
            self.steps, self.logs, self.is_resuming = index + 1, logs or {}, False
        elif event == "on_epoch_end":
            self.epoch, self.steps, self.logs, self.is_resuming = index + 1, 0, {}, False
        for listener in self.listeners:
            listener.before_event(event)


class FitListener:
    """Takes part in a `fit` on every worker, whatever callbacks each of them was given."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    def before_event(self, event: str) -> None:
        """Runs before the callbacks get an event, such as "on_epoch_begin"."""

    def after_event(self, event: str) -> None:
        """Runs when the callbacks have had it, and the workers have agreed on what follows."""

    def flags(self) -> list[str]:
        """Returns what to tell all workers at the end of a step or an epoch."""
        return []

    def act_on(self, flags_by_rank: Sequence[Sequence[str]]) -> None:
        """Runs on all workers at once, with what `flags` returned on each."""

    def after_fit(self) -> None:
        """Runs once `fit` has returned and cleaned up."""
