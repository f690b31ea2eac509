"""Backs up a model with sharded tables as a TensorFlow checkpoint, which all workers write."""

import json
import os
import tempfile
from typing import Any

import h5py
import keras
import tensorflow as tf

from collective_strategy.keras.recovery.notes import Note
from collective_strategy.sharding import serving
from collective_strategy.sharding.transfer import transferring

# Set on a weights file that holds no weights. Keras then fails on it where this package is absent,
# instead of starting afresh and deleting the backup at the end.
_ATTRIBUTE = "collective_strategy_weights_are_in_checkpoint"
_LARGEST_MARKER = 1 << 16


class _Note(tf.train.experimental.PythonState):
    """Carries a backup's note, and the number of variables, in a checkpoint as JSON."""

    def __init__(self, content: object = None) -> None:
        self.content: Any = content  # Whatever JSON the checkpoint holds, once it is read.

    def serialize(self) -> str:
        return json.dumps(self.content)

    def deserialize(self, string_value: str) -> None:
        self.content = json.loads(string_value)


def _checkpoint(model: keras.Model, note: _Note) -> tf.train.Checkpoint:
    # TensorFlow does not find the layers that a Keras model keeps in a list or dict.
    return tf.train.Checkpoint(model=model, variables=_variables(model), progress=note)


def _variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *getattr(model.optimizer, "variables", ())]


def save(callback: keras.callbacks.BackupAndRestore, note: Note) -> None:
    """Writes the next checkpoint in the backup's folder. All workers must call it."""
    model, folder = callback.model, os.fsdecode(callback.backup_dir)
    with transferring(model.distribute_strategy, "making a backup") as transfer:
        checkpoint = _checkpoint(model, _Note({**note, "variables": len(_variables(model))}))
        manager = tf.train.CheckpointManager(checkpoint, folder, 1 + callback.double_checkpoint)
        numbers = [int(path.rpartition("-")[2]) for path in manager.checkpoints]
        manager.save(max(transfer.check_in(max(numbers, default=0))) + 1)
        if transfer.rank in [ranks[0] for ranks in serving.workers_by_path(transfer, folder)]:
            _mark(callback._weights_path)


def _mark(path: str) -> None:
    """Writes a weights file that holds only the mark that the weights are in a checkpoint."""
    with tempfile.NamedTemporaryFile() as local:
        with h5py.File(local.name, "w") as marker:
            marker.attrs[_ATTRIBUTE] = True
        tf.io.gfile.copy(local.name, f"{path}.partial", overwrite=True)
    tf.io.gfile.rename(f"{path}.partial", path, overwrite=True)


def is_in_checkpoint(callback: keras.callbacks.BackupAndRestore) -> bool:
    """Returns whether the callback's folder holds a backup that `save` made."""
    if not tf.io.gfile.exists(os.path.join(callback.backup_dir, "checkpoint")):
        return False
    if not tf.io.gfile.exists(callback._weights_path):  # Killed during the first backup.
        return True
    if tf.io.gfile.stat(callback._weights_path).length > _LARGEST_MARKER:
        return False
    with tf.io.gfile.GFile(callback._weights_path, "rb") as file:
        return _ATTRIBUTE.encode() in file.read()


def load(callback: keras.callbacks.BackupAndRestore) -> Note:
    """Restores the latest checkpoint, and returns its note. The model need not be sharded."""
    model, note = callback.model, _Note()
    if not model.built:
        raise ValueError("A model must be built before `fit` can restore its backup.")
    if model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    state = tf.train.get_checkpoint_state(os.fsdecode(callback.backup_dir))
    *older, latest = state.all_model_checkpoint_paths
    try:
        _checkpoint(model, note).read(latest).expect_partial()
    except (tf.errors.DataLossError, tf.errors.NotFoundError):
        if not (callback.double_checkpoint and older):
            raise
        _checkpoint(model, note).read(older[-1]).expect_partial()
    if note.content["variables"] != len(_variables(model)):
        raise ValueError(
            f"The backup in {callback.backup_dir} has {note.content['variables']} variables, but "
            f"this model and its optimizer have {len(_variables(model))}."
        )
    return note.content
