"""Backs up a model without sharded tables in Keras's own files, with more in the weights file.

Keras writes the weights and the epoch to two files, between which a worker may die. So the place
in training also goes into the weights file, as a note in an attribute that Keras ignores.
"""

import contextlib
import contextvars
import dataclasses
import json
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator

import h5py
import keras
import tensorflow as tf
from keras.src.saving.saving_lib import H5IOStore

from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting
from collective_strategy.keras.files.saving import is_local
from collective_strategy.keras.recovery import notes
from collective_strategy.keras.recovery.copies import DamageError
from collective_strategy.keras.recovery.monitors import BestWeights
from collective_strategy.sharding.variable import BLOCK_BYTES

gfile = tf.io.gfile
_NOTE, _CHECKSUM = "collective_strategy_backup", "collective_strategy_checksum"
_BEST_WEIGHTS = "collective_strategy_best_weights"

_to_add: contextvars.ContextVar[tuple[notes.Note, BestWeights] | None] = contextvars.ContextVar(
    "to_add", default=None
)


def save(
    original: Original,
    callback: keras.callbacks.BackupAndRestore,
    note: notes.Note,
    best_weights: BestWeights,
    is_latest_damaged: bool,
) -> None:
    """Makes a backup that a crash cannot leave half written. A damaged one is not kept."""
    final, is_double = callback._training_metadata_path, callback.double_checkpoint
    # The weights go through save_atomically; Keras would fail on half of its other file too.
    staged = callback._training_metadata_path = f"{final}.partial" if is_local(final) else final
    callback._current_epoch = note["epoch"]
    callback.double_checkpoint = is_double and not is_latest_damaged
    try:
        if staged != final and os.path.exists(final):
            shutil.copyfile(final, staged)  # For double_checkpoint to keep.
        with setting(_to_add, (note, best_weights)):
            original(callback)
        if staged != final:
            os.replace(staged, final)
    finally:
        callback._training_metadata_path, callback.double_checkpoint = final, is_double


def add_note(original: Original, store: H5IOStore) -> None:
    """Adds the note, the best weights and a checksum as a backup's weights file closes."""
    if (added := _to_add.get()) and store.mode == "w":
        note, best_weights = added
        for number, name in enumerate(note["best_weights"]):
            entry = store.make(f"{_BEST_WEIGHTS}/{number}")
            for index, value in enumerate(best_weights[name]):
                entry[str(index)] = value
        store.h5_file.attrs[_NOTE] = json.dumps(note)
        store.h5_file.attrs[_CHECKSUM] = _checksum(store.h5_file)
    original(store)


def _checksum(file: h5py.File) -> int:
    """Reads the note and every array. HDF5 itself would not notice that their bytes changed."""
    names: list[str] = []
    file.visit(names.append)
    total = zlib.crc32(json.dumps([file.attrs.get(_NOTE), sorted(names)]).encode())
    for array in (file[name] for name in sorted(names)):
        if not isinstance(array, h5py.Dataset) or array.dtype.hasobject or not array.size:
            continue
        step = max(1, BLOCK_BYTES // (math.prod(array.shape[1:]) * array.dtype.itemsize))
        for start in range(0, len(array) if array.shape else 1, step):
            rows = array[start : start + step] if array.shape else array[...]
            total = zlib.crc32(rows.tobytes(), total)
    return total


@dataclasses.dataclass(frozen=True)
class PlainCopy:
    """A weights file, and the file of Keras's that has the epoch if there is no note."""

    path: str
    metadata_path: str

    def check(self, model: keras.Model, part: int, num_parts: int) -> notes.Note:
        with _blaming(self.path), self._local() as path, h5py.File(path, "r") as file:
            checksum = _checksum(file)
            if checksum != file.attrs.get(_CHECKSUM, checksum):
                raise ValueError("its checksum does not match")
            if _NOTE in file.attrs:
                return notes.parse(file.attrs[_NOTE])
        with _blaming(self.metadata_path), gfile.GFile(self.metadata_path) as metadata:
            return notes.note_for_epoch(int(json.load(metadata)["epoch"]))

    def load(self, model: keras.Model, note: notes.Note) -> BestWeights:
        best_weights: BestWeights = {}
        with self._local() as path:
            model.load_weights(path)
            with contextlib.closing(H5IOStore(path, mode="r")) as store:
                for number, name in enumerate(note["best_weights"]):
                    entry = store.get(f"{_BEST_WEIGHTS}/{number}")
                    best_weights[name] = [entry[str(index)] for index in range(len(entry))]
        return best_weights

    @contextlib.contextmanager
    def _local(self) -> Iterator[str]:
        """Yields a local path of the file, with the suffix that Keras insists on."""
        if is_local(self.path) and self.path.endswith(".weights.h5"):
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "backup.weights.h5")
            if is_local(self.path):
                os.symlink(os.path.abspath(self.path), path)
            else:
                gfile.copy(self.path, path)
            yield path


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Turns whatever a reader raises for a bad file into a DamageError."""
    if not gfile.exists(path):
        raise DamageError(f"{path} is missing.")
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, tf.errors.OpError) as error:
        raise DamageError(f"{path} is damaged: {error}.") from error


def copies_of(callback: keras.callbacks.BackupAndRestore) -> list[PlainCopy]:
    """Returns the copies of which the callback's folder has any trace, the newest first."""
    latest = PlainCopy(callback._weights_path, callback._training_metadata_path)
    older = PlainCopy(callback._prev_weights_path, callback._prev_training_metadata_path)
    if any(map(gfile.exists, dataclasses.astuple(older))):
        return [latest, older]
    return [latest] if any(map(gfile.exists, dataclasses.astuple(latest))) else []
