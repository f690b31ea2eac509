"""Makes BackupAndRestore resume exactly, on every worker."""

import contextlib
import dataclasses
import functools
import os
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.regrouping import attempt
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.keras.files.parts import all_optimizers, all_slots
from collective_strategy.keras.fit.progress import Fit, FitListener, Logs
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.fit.sync_points import as_callbacks
from collective_strategy.keras.recovery import (
    building,
    copies,
    monitors,
    notes,
    plain_backup,
    table_backup,
)
from collective_strategy.keras.recovery.preemption import Preemption, backup_callbacks
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.sharding.serving import workers_by_path
from collective_strategy.sharding.transfer import transferring
from collective_strategy.sharding.variable import sharded_value

_Callback: TypeAlias = keras.callbacks.BackupAndRestore


@dataclasses.dataclass
class _Found:
    """A whole copy that this worker has found.

    Attributes:
        best_weights: None until the copy has been loaded.
    """

    copy: copies.Copy
    note: notes.Note
    best_weights: monitors.BestWeights | None = None

    def load(self, model: keras.Model) -> None:
        self.best_weights = self.copy.load(model, self.note)
        model._initial_epoch = self.note["epoch"]


class Backups(FitListener):
    """Resumes a `fit` from the latest backup that any worker has.

    Attributes:
        found: What this worker's callbacks have restored, until that is shared.
        problems: What was wrong with newer copies, until then.
        damaged: The paths of those copies, until the next backup has replaced them.
        has_callback: Whether any worker makes backups.
        resumed: The note of the backup that the `fit` has resumed from, if it has.
    """

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        self.found: _Found | None = None
        self.problems: list[str] = []
        self.damaged: set[str] = set()
        self.has_callback = False
        self.resumed: notes.Note | None = None
        self._resumed_rate: np.ndarray | None = None
        self._awaits_first_step = False

    def before_event(self, event: str) -> None:
        # The backup holds this epoch's rate, to which a schedule must not be applied again.
        if event == "on_epoch_begin" and self.fit.is_resuming:
            rate = getattr(self.fit.model.optimizer, "learning_rate", None)
            self._resumed_rate = rate.numpy() if isinstance(rate, keras.Variable) else None
        elif event == "on_train_batch_end" and self._awaits_first_step:
            self._awaits_first_step = False
            monitors.prepare_to_compare(self.fit)

    def after_event(self, event: str) -> None:
        if event == "on_train_begin":
            self._share()
        elif event == "on_epoch_begin" and self._resumed_rate is not None:
            self.fit.model.optimizer.learning_rate.assign(self._resumed_rate)
            self._resumed_rate = None

    def _share(self) -> None:
        """Gives all workers the latest backup that any restored, so they need no shared disk."""
        fit, found, problems = self.fit, self.found, self.problems
        self.found, self.problems = None, []
        agree, trainee = (
            functools.partial(self._agree, found, problems),
            ModelState.of(fit.model).trainee,
        )
        self.has_callback, self.resumed, best_weights = attempt(fit.group, agree, trainee)
        if self.has_callback:
            fit.listener(Preemption).catch_sigterm()
        if self.resumed:
            notes.resume(fit, self.resumed, best_weights)
            self._awaits_first_step = True

    def _agree(
        self, found: _Found | None, problems: list[str]
    ) -> tuple[bool, notes.Note | None, monitors.BestWeights]:
        """Returns `has_callback`, and the note and best weights of the backup that all now have."""
        fit = self.fit
        offer = found and (found.note, fit.group.rank, found.copy.path)
        answers = from_each_worker(
            fit.group, (bool(backup_callbacks(fit)), offer, problems), "backups"
        )
        has_callback = any(each for each, _, _ in answers)
        offers = [offer for _, offer, _ in answers if offer]
        chosen = max(offers, key=lambda offer: notes.place(offer[0]), default=None)
        copies.report([each for _, _, own in answers for each in own], chosen and chosen[2])
        if not chosen:
            return has_callback, None, {}
        latest, root, _ = chosen
        alike = [note for note, _, _ in offers if notes.place(note) == notes.place(latest)]
        for note in alike:  # Only the worker that writes a ModelCheckpoint's file has it.
            latest["monitors"] = note["monitors"] | latest["monitors"]
        if is_sharded(fit.model) and len(alike) < len(answers):
            raise ValueError(
                "The workers of a sharded model found different backups. Give them one folder."
            )
        if fit.group.num_workers > 1 and not is_sharded(fit.model):
            # Different backups have been mixed in the shards.
            is_mixed = len(alike) < len(offers) and bool(all_slots(fit.model))
            self._finish_loading(found if fit.group.rank == root else None, latest, is_mixed)
            best_weights = self._broadcast(root, latest, found)
        else:
            best_weights = (found and found.best_weights) or {}
        return has_callback, latest, best_weights

    def _finish_loading(self, own: _Found | None, note: notes.Note, is_mixed: bool) -> None:
        """Builds the backup's optimizers, and has the worker that gives `own` load it if due."""
        model, failure = self.fit.model, None
        building.build(model, note["optimizers"])
        with as_callbacks(model.distribute_strategy, "loading the latest backup"):
            try:
                if own and (is_mixed or own.best_weights is None):
                    own.load(model)
            except Exception as error:  # It is raised on all, once they have stopped helping.
                failure = error
        with transferring(model.distribute_strategy, "loading the latest backup"):
            if failure:
                raise failure

    def _broadcast(self, root: int, note: notes.Note, own: _Found | None) -> monitors.BestWeights:
        """Gives all workers the variables of the replica `root`, and returns its best weights."""
        model, group = self.fit.model, self.fit.group

        def from_root(value: object) -> tf.Tensor:
            given = [tf.convert_to_tensor(value)] * len(group.devices)
            return on_each_replica(group, lambda each, x: each.broadcast(x, root), given)[0]

        optimizers = all_optimizers(model).values()
        for variable in [*model.weights, *(x for each in optimizers for x in each.variables)]:
            if sharded_value(variable) is None:  # Loading has reached all shards.
                variable.assign(from_root(variable))
        stored = (own and group.rank == root and own.best_weights) or {}
        return {
            name: [from_root(each).numpy() for each in stored.get(name, model.weights)]
            for name in note["best_weights"]
        }


def logs_of_epoch(original: Original, model: keras.Model, logs: Logs) -> Logs:
    """Returns the backup's logs for an epoch with no step left, as no metric has a value."""
    if (fit := Fit.of(model)) and fit.is_resuming:
        fit.is_resuming = False
        return fit.logs
    # A newcomer that enters as the data ends has made no step either.
    return original(model, fit.logs if fit and fit.joinable and not logs else logs)


def load_with_note(original: Original, callback: _Callback) -> None:
    """Restores the newest whole copy of a backup, and keeps it for `Backups`.

    The other workers may lack the callback. So if an optimizer has to be built first, which takes
    all of them, `Backups` does the loading.
    """
    model, fit = callback.model, Fit.of(callback.model)
    checkpoints = table_backup.copies_of(callback)
    if not (fit or checkpoints):
        return original(callback)
    if not model.built:
        raise ValueError(
            "To use the BackupAndRestore callback, the model must be built before `fit`. Call it "
            "on a batch of data first."
        )
    is_together = is_sharded(model)
    with (
        transferring(model.distribute_strategy, "reading a backup")
        if is_together
        else contextlib.nullcontext()
    ) as transfer:
        candidates = checkpoints or plain_backup.copies_of(callback)
        whole, damage = copies.choose(model, os.fsdecode(callback.backup_dir), candidates, transfer)
    found = _Found(*whole) if whole else None
    if fit:
        backups = fit.listener(Backups)
        backups.found = found or backups.found
        backups.problems += damage.values()
        backups.damaged.update(damage)
    else:
        copies.report(list(damage.values()), found.copy.path if found else None)
    if not found:
        return None
    if found.note["format"] > notes.FORMAT:
        raise ValueError(f"{found.copy.path} was written by a newer collective_strategy.")
    if is_together or not fit or fit.group.num_workers == 1:
        building.build(model, found.note["optimizers"])
    if not building.unbuilt(model, found.note["optimizers"]):
        found.load(model)
    return None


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
    damaged = fit.listener(Backups).damaged
    if is_sharded(callback.model):
        table_backup.save(callback, fit, damaged)
    else:
        best = monitors.best_weights_of(fit)
        note = notes.note_of(fit, best)
        plain_backup.save(original, callback, note, best, callback._weights_path in damaged)
    folder = os.path.dirname(callback._weights_path)
    damaged -= {each for each in damaged if os.path.dirname(each) == folder}
    return None
