"""Makes BackupAndRestore resume exactly, on every worker.

Keras writes the weights and the epoch to two files, between which a worker may die. So the place
in training also goes into the weights file, as a note in an attribute that Keras ignores.
"""

import json
import os
import shutil
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf
from keras.src.saving.saving_lib import H5IOStore

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.keras.files.saving import is_local
from collective_strategy.keras.fit.progress import Fit, FitListener, Logs
from collective_strategy.keras.fit.sync_points import as_callbacks
from collective_strategy.keras.recovery import notes, table_backup
from collective_strategy.keras.recovery.preemption import Preemption, backup_callbacks
from collective_strategy.keras.slots import slots_of
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.sharding.serving import workers_by_path
from collective_strategy.sharding.transfer import transferring
from collective_strategy.sharding.variable import sharded_value

_Callback: TypeAlias = keras.callbacks.BackupAndRestore
_ATTRIBUTE = "collective_strategy_backup"


class Backups(FitListener):
    """Resumes a `fit` from the latest backup that any worker has.

    Attributes:
        note: The note that is about to be written to a weights file, or was read from one.
        is_in_backup: Whether the weights file that is open is a backup's.
    """

    note: notes.Note | None = None
    is_in_backup = False
    _resumed_rate: np.ndarray | None = None

    def before_event(self, event: str) -> None:
        # The backup holds this epoch's rate, to which a schedule must not be applied again.
        if event == "on_epoch_begin" and self.fit.is_resuming:
            rate = getattr(self.fit.model.optimizer, "learning_rate", None)
            self._resumed_rate = rate.numpy() if isinstance(rate, keras.Variable) else None

    def after_event(self, event: str) -> None:
        if event == "on_train_begin":
            self._share()
        elif event == "on_epoch_begin" and self._resumed_rate is not None:
            self.fit.model.optimizer.learning_rate.assign(self._resumed_rate)
            self._resumed_rate = None

    def _share(self) -> None:
        """Gives all workers the latest backup that any restored, so they need no shared disk."""
        fit, own, callbacks = self.fit, self.note, backup_callbacks(self.fit)
        if not own and any(tf.io.gfile.exists(each._weights_path) for each in callbacks):
            own = notes.note_for_epoch(fit.model._initial_epoch or 0)
        answers = from_each_worker(fit.group, (bool(callbacks), own, fit.group.rank), "backups")
        if any(has_callback for has_callback, _, _ in answers):
            fit.listener(Preemption).catch_sigterm()
        if not (offers := [(note, replica) for _, note, replica in answers if note]):
            return
        latest, root = max(offers, key=lambda offer: _place(offer[0]))
        if is_sharded(fit.model):
            if len({_place(note) if note else None for _, note, _ in answers}) > 1:
                raise ValueError(
                    "The workers of a sharded model found different backups. Give them one folder."
                )
        elif fit.group.num_workers > 1:
            if slots_of(fit.model.optimizer) and len({_place(note) for note, _ in offers}) > 1:
                # The workers' backups have been mixed in the shards.
                with as_callbacks(fit.model.distribute_strategy, "loading the latest backup"):
                    for callback in callbacks if fit.group.rank == root else ():
                        callback._load_model()
            self._broadcast_weights(root)
        notes.resume(fit, latest)

    def _broadcast_weights(self, root: int) -> None:
        model, group = self.fit.model, self.fit.group
        for variable in [*model.weights, *(model.optimizer.variables if model.optimizer else [])]:
            if sharded_value(variable) is not None:  # Loading has reached all its shards.
                continue
            copies = [tf.convert_to_tensor(variable)] * len(group.devices)
            variable.assign(
                on_each_replica(group, lambda each, x: each.broadcast(x, root), copies)[0]
            )


def _place(note: notes.Note) -> tuple[int, int]:
    return note["epoch"], note["steps"]


def logs_of_epoch(original: Original, model: keras.Model, logs: Logs) -> Logs:
    """Returns the backup's logs for an epoch with no step left, as no metric has a value."""
    if (fit := Fit.of(model)) and fit.is_resuming:
        fit.is_resuming = False
        return fit.logs
    return original(model, logs)


def load_with_note(original: Original, callback: _Callback) -> None:
    """Restores a backup, and keeps its note for `Backups`."""
    fit = Fit.of(callback.model)
    backups = fit.listener(Backups) if fit else None
    note: notes.Note | None
    if table_backup.is_in_checkpoint(callback):
        note = table_backup.load(callback)
        callback.model._initial_epoch = note["epoch"]
    elif not backups:
        return original(callback)
    else:
        backups.is_in_backup = True
        try:
            original(callback)
        finally:
            backups.is_in_backup = False
        note = backups.note
    if note and note["format"] > notes.FORMAT:
        raise ValueError(f"{callback._weights_path} was written by a newer collective_strategy.")
    if backups:
        backups.note = note


def delete_once(original: Original, callback: _Callback, *args: object, **kwargs: object) -> None:
    """Has one worker delete each folder, where all keep the callback for a sharded model."""
    if not is_sharded(callback.model):
        return original(callback, *args, **kwargs)
    with transferring(callback.model.distribute_strategy, "deleting a backup") as transfer:
        if transfer.rank in [ranks[0] for ranks in workers_by_path(transfer, callback.backup_dir)]:
            original(callback, *args, **kwargs)


def save_with_note(original: Original, callback: _Callback) -> None:
    """Makes a backup that has a note, and that a crash cannot leave half written."""
    if not (fit := Fit.of(callback.model)):
        return original(callback)
    if is_sharded(callback.model):
        return table_backup.save(callback, notes.note_of(fit))
    backups = fit.listener(Backups)
    backups.note, backups.is_in_backup, callback._current_epoch = (
        notes.note_of(fit),
        True,
        fit.epoch,
    )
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
        backups.is_in_backup, callback._training_metadata_path = False, final


def carry_note(original: Original, store: H5IOStore) -> None:
    """Writes or reads the note as a backup's weights file closes."""
    if (fit := Fit.current()) and (backups := fit.listener(Backups)).is_in_backup:
        if store.mode == "w":
            store.h5_file.attrs[_ATTRIBUTE] = json.dumps(backups.note)
        else:
            backups.note = json.loads(store.h5_file.attrs.get(_ATTRIBUTE, "null"))
    original(store)
