"""Makes BackupAndRestore resume exactly, and save when any worker gets SIGTERM.

Keras writes the weights and the epoch to two files, between which a worker may die. So the place
in training also goes into the weights file, as an attribute that Keras ignores.
"""

import contextlib
import contextvars
import inspect
import json
import logging
import os
import shutil
import signal
import threading
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.embedding.serving import workers_by_path
from collective_strategy.embedding.transfer import Team
from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.files.saving import is_local
from collective_strategy.keras.recovery import resuming, table_backup
from collective_strategy.keras.tables.table_layers import is_sharded

_ATTRIBUTE = "collective_strategy_backup"
_FORMAT = 1
_MONITOR_STATE = ("best", "wait", "cooldown_counter")

_current: contextvars.ContextVar["Fit | None"] = contextvars.ContextVar("fit", default=None)


class Fit:
    """How far one call of `fit` has got."""

    def __init__(self, model: Any, initial_epoch: int) -> None:
        self.model = model
        self.ops = model.distribute_strategy.extended.cross_device_ops
        self.epochs: Any = None
        self.callbacks: Any = None  # Its own list, and not that of a call from one of them.
        self.initial_epoch = self.epoch = initial_epoch
        self.steps = 0
        self.logs: Any = {}
        self.is_resuming = False  # Until its first step.
        self.terminated = False  # Whether this worker has had a SIGTERM.
        self.note: dict[str, Any] | None = None  # On its way to or from a weights file.
        self.in_backup = False
        self.cleanup = contextlib.ExitStack()

    @staticmethod
    def of(model: Any) -> "Fit | None":
        fit = _current.get()
        return fit if fit and fit.model is model else None

    def describe(self) -> dict[str, Any]:
        logs = {
            name: float(value)
            for name, value in self.logs.items()
            if not tf.nest.is_nested(value) and getattr(value, "shape", ()) == ()
            if isinstance(value, float | int) or (tf.is_tensor(value) and value.dtype.is_numeric)
        }
        seeds = [each.numpy().tolist() for each in _seed_states(self.model)]
        monitors = {
            name: {
                key: np.asarray(vars(each)[key]).item()
                for key in _MONITOR_STATE
                if key in vars(each)
            }
            for name, each in self._monitors().items()
        }
        place = {"epoch": self.epoch, "steps": self.steps}
        return {"format": _FORMAT, **place, "logs": logs, "seeds": seeds, "monitors": monitors}

    def resume(self, note: dict[str, Any]) -> None:
        self.epoch, self.steps, self.logs = note["epoch"], note["steps"], note["logs"]
        self.model._initial_epoch = self.epoch
        self.is_resuming = self.steps > 0
        for state, value in zip(_seed_states(self.model), note["seeds"], strict=False):
            state.assign(value)
        for name, each in self._monitors().items():
            vars(each).update(note["monitors"].get(name, {}))
        resuming.skip_to(self.epochs, self.epoch - self.initial_epoch, self.steps)

    def _monitors(self) -> dict[str, Any]:
        """The callbacks whose decisions depend on earlier epochs."""
        kinds = keras.callbacks.ReduceLROnPlateau, keras.callbacks.EarlyStopping
        found = [each for each in self.callbacks.callbacks if isinstance(each, kinds)]
        return {f"{type(each).__name__} {each.monitor}": each for each in found}

    def catch_sigterm(self) -> None:
        previous = signal.getsignal(signal.SIGTERM)
        if threading.current_thread() is not threading.main_thread() or previous in (
            None,
            signal.SIG_IGN,
        ):
            return

        def note(number: int, frame: Any) -> None:
            self.terminated = True
            if callable(previous):
                previous(number, frame)

        signal.signal(signal.SIGTERM, note)
        self.cleanup.callback(signal.signal, signal.SIGTERM, previous)

    def save_and_exit(self, rank: int) -> None:
        for callback in _backups(self.callbacks):
            callback._save_model()
        self.ops.from_each_worker(None, "the last backup")
        logging.getLogger("collective_strategy").warning(
            "rank %d got SIGTERM. The job exits, with a backup from step %d of epoch %d.",
            rank,
            self.steps,
            self.epoch + 1,
        )
        raise SystemExit(128 + signal.SIGTERM)


def _seed_states(model: Any) -> list[Any]:
    return [each.state for layer in model._flatten_layers() for each in layer._seed_generators]


def _backups(group: Any) -> list[Any]:
    return [each for each in group.callbacks if isinstance(each, keras.callbacks.BackupAndRestore)]


def follow_fit(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    if not any_strategy_of(model):
        return original(model, *args, **kwargs)
    given = inspect.signature(original).bind(model, *args, **kwargs).arguments
    fit = Fit(model, given.get("initial_epoch", 0))
    with fit.cleanup:
        fit.cleanup.callback(_current.reset, _current.set(fit))
        history = original(model, *args, **kwargs)
    if fit.terminated and not callable(signal.getsignal(signal.SIGTERM)):
        signal.raise_signal(signal.SIGTERM)  # It came after the last chance to agree on it.
    return history


def follow_epoch(original: Original, group: Any, epoch: int, *args: Any, **kwargs: Any) -> None:
    fit, rate = Fit.of(group._model), None
    if fit and fit.is_resuming:
        rate = getattr(fit.model.optimizer, "learning_rate", None)
    elif fit:
        fit.epoch, fit.steps = epoch, 0
    # The backup holds this epoch's rate, to which a schedule must not be applied again.
    saved = rate.numpy() if isinstance(rate, keras.Variable) else None
    original(group, epoch, *args, **kwargs)
    if rate is not None and saved is not None:
        rate.assign(saved)


def follow_ending(fit: Fit, event: str, *args: Any, **kwargs: Any) -> None:
    index: Any = args[0] if args else kwargs.get("batch", kwargs.get("epoch"))
    logs = args[1] if args[1:] else kwargs.get("logs")
    if event == "on_train_batch_end":
        fit.steps, fit.logs, fit.is_resuming = index + 1, logs or {}, False
    elif event == "on_epoch_end":
        fit.epoch, fit.steps, fit.logs, fit.is_resuming = index + 1, 0, {}, False


def logs_of_epoch(original: Original, model: Any, logs: Any) -> Any:
    """If the backup was made after an epoch's last step, no metric has a value."""
    if (fit := Fit.of(model)) and fit.is_resuming:
        fit.is_resuming = False
        return fit.logs
    return original(model, logs)


def share_backup(original: Original, group: Any, *args: Any, **kwargs: Any) -> None:
    """Whoever restored the latest backup gives it to all, so they need no shared disk."""
    original(group, *args, **kwargs)
    if not (fit := Fit.of(model := group._model)):
        return
    fit.callbacks, offer = group, None
    if fit.note or any(tf.io.gfile.exists(each._weights_path) for each in _backups(group)):
        from_keras: dict[str, Any] = {
            "epoch": model._initial_epoch or 0,
            "steps": 0,
            "logs": {},
            "seeds": [],
            "monitors": {},
        }
        offer = {**(fit.note or from_keras), "replica": fit.ops.first_replica}
    answers = fit.ops.from_each_worker([bool(_backups(group)), offer], "backups")
    if any(has_callback for has_callback, _ in answers):
        fit.catch_sigterm()
    if not (offers := [offer for _, offer in answers if offer]):
        return
    latest = max(offers, key=lambda offer: (offer["epoch"], offer["steps"]))
    places = {offer and (offer["epoch"], offer["steps"]) for _, offer in answers}
    if is_sharded(model) and len(places) > 1:
        raise ValueError(
            "The workers of a sharded model found different backups. Give them one folder."
        )
    if fit.ops.num_workers > 1 and not is_sharded(model):
        _broadcast_weights(model, fit.ops, latest["replica"])
    fit.resume(latest)


def _broadcast_weights(model: Any, ops: Any, root: int) -> None:
    for variable in [*model.weights, *(model.optimizer.variables if model.optimizer else [])]:
        copies = [tf.convert_to_tensor(variable)] * len(ops.devices)
        variable.assign(ops.on_each_replica(lambda each, own: each.broadcast(own, root), copies)[0])


def load_with_note(original: Original, callback: Any) -> None:
    fit = Fit.of(callback.model)
    if table_backup.is_in_checkpoint(callback):
        note = table_backup.load(callback)
        callback.model._initial_epoch = note["epoch"]
    elif not fit:
        return original(callback)
    else:
        fit.in_backup = True
        try:
            original(callback)
        finally:
            fit.in_backup = False
        note = fit.note
    if note and note["format"] > _FORMAT:
        raise ValueError(f"{callback._weights_path} was written by a newer collective_strategy.")
    if fit:
        fit.note = note


def delete_once(original: Original, callback: Any, *args: Any, **kwargs: Any) -> None:
    """All workers of a sharded model keep the callback."""
    if not is_sharded(callback.model):
        return original(callback, *args, **kwargs)
    with Team.working(callback.model.distribute_strategy, "deleting a backup") as team:
        if team.rank in [ranks[0] for ranks in workers_by_path(team, callback.backup_dir)]:
            original(callback, *args, **kwargs)


def save_with_note(original: Original, callback: Any) -> None:
    if not (fit := Fit.of(callback.model)):
        return original(callback)
    if is_sharded(callback.model):
        return table_backup.save(callback, fit.describe())
    fit.note, fit.in_backup, callback._current_epoch = fit.describe(), True, fit.epoch
    final = callback._training_metadata_path
    # The weights go through save_atomically; Keras would fail on half of its other file too.
    staged = callback._training_metadata_path = f"{final}.partial" if is_local(final) else final
    try:
        if staged != final and os.path.exists(final):
            shutil.copyfile(final, staged)  # For double_checkpoint to keep.
        original(callback)
        if staged != final:
            os.replace(staged, final)
    finally:
        fit.in_backup, callback._training_metadata_path = False, final


def carry_note(original: Original, store: Any) -> None:
    """Called as a weights file closes."""
    if (fit := _current.get()) and fit.in_backup:
        if store.mode == "w":
            store.h5_file.attrs[_ATTRIBUTE] = json.dumps(fit.note)
        else:
            fit.note = json.loads(store.h5_file.attrs.get(_ATTRIBUTE, "null"))
    original(store)
