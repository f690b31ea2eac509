"""Brings a newcomer's `fit` to where the job's is, callbacks and all."""

import warnings
from typing import cast

import keras

from collective_strategy.elastic.joining import JoinableCall
from collective_strategy.keras.elastic.callback_state import CallbackStates
from collective_strategy.keras.fit.progress import Fit, FitListener
from collective_strategy.keras.recovery import notes
from collective_strategy.keras.recovery.backup import Backups
from collective_strategy.keras.recovery.preemption import Preemption
from collective_strategy.logs import ParityWarning

# What the newcomer's callbacks must have had before the end of its first step, in this order.
_OPENING_EVENTS = ("on_train_begin", "on_epoch_begin", "on_train_batch_begin")
_HANDLED = "_handled_by_any_worker"


class Entering(FitListener):
    """Makes a `fit` one that newcomers can enter, and is the `Keeper` of its own state."""

    def __init__(self, fit: Fit, call: JoinableCall) -> None:
        super().__init__(fit)
        self._call, self._size = call, None if call.journal.is_behind else fit.group.size
        fit.joinable, call.guest, call.before_entering = call, self, self._give_opening_events

    def before_event(self, event: str) -> None:
        if event == "on_train_begin":
            self._states = CallbackStates(self.fit.callbacks)
        elif event == "on_epoch_end" and self._size not in (None, self.fit.group.size):
            self._size = None
            _warn_if_size_matters(self.fit.model)

    def after_event(self, event: str) -> None:
        if event != "on_train_begin":
            return
        fit = self.fit
        if not self._call.journal.is_behind:
            self._call.start = fit.model._initial_epoch, fit.listener(Backups).resumed
            return
        fit.model._initial_epoch, note = cast(tuple[int, notes.Note | None], self._call.start)
        if note:
            notes.resume(fit, {**note, "monitors": {}}, {})

    def _give_opening_events(self) -> None:
        for event in _OPENING_EVENTS:
            self.fit.held_events.pop(event, lambda: None)()

    def export(self) -> object:
        fit = self.fit
        has_backup = fit.listener(Backups).has_callback
        return self._states.export(), vars(fit.callbacks)[_HANDLED], has_backup, dict(fit.logs)

    def load(self, exported: object) -> None:
        fit = self.fit
        states, vars(fit.callbacks)[_HANDLED], has_backup, fit.logs = cast(
            tuple[object, set[str], bool, dict[str, float]], exported
        )
        self._states.load(states)
        fit.listener(Backups).has_callback = has_backup
        if has_backup:
            fit.listener(Preemption).catch_sigterm()


def _warn_if_size_matters(model: keras.Model) -> None:
    layers = model._flatten_layers()
    norms = (each for each in layers if isinstance(each, keras.layers.BatchNormalization))
    if norm := next((each for each in norms if each.trainable and not each.synchronized), None):
        cause = f"The layer {norm.name!r} normalises each replica's rows, unless it is synchronized"
    elif model.distribute_strategy.extended.gradient_codec.adasum:
        cause = "Adasum compares the replicas' gradients"
    else:
        return
    message = f"{cause}. Their number has changed, so the result is not that of an unbroken run."
    warnings.warn(message, ParityWarning, stacklevel=1)
