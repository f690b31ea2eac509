"""Backs up a model with sharded tables as a TensorFlow checkpoint, which all workers write."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import tempfile
from collections.abc import Collection, Iterator

import h5py
import keras
import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.embedding.lookups import table_of
from collective_strategy.embedding.table import ShardedTable
from collective_strategy.embedding.views import Snapshot
from collective_strategy.keras.files.parts import all_optimizers
from collective_strategy.keras.fit.progress import Fit
from collective_strategy.keras.recovery import monitors, notes
from collective_strategy.keras.recovery.copies import DamageError
from collective_strategy.keras.tables.table_layers import tables_of
from collective_strategy.sharding import checkpoint, serving
from collective_strategy.sharding.transfer import transferring

gfile = tf.io.gfile
# Set on a weights file that holds no weights. Keras then fails on it where this package is absent,
# instead of starting afresh and deleting the backup at the end.
_ATTRIBUTE = "collective_strategy_weights_are_in_checkpoint"
_LARGEST_MARKER = 1 << 16
_STATE, _NOTE_KEY = "checkpoint", "progress/.ATTRIBUTES/py_state"
_FILE = re.compile(r"ckpt-(\d+)\.(index|data-\d+-of-\d+)")
# TensorFlow's reader gives some of its errors Python's types.
_UNREADABLE = tf.errors.OpError, ValueError, LookupError, RuntimeError


class _Note(tf.train.experimental.PythonState):
    """Carries a backup's note, and the number of variables, in a checkpoint as JSON."""

    def __init__(self, text: str = "") -> None:
        self._text = text

    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        self._text = string_value


def _checkpoint(
    model: keras.Model, note: _Note, best_weights: list[list[tf.Variable]]
) -> tf.train.Checkpoint:
    # TensorFlow does not find the layers and optimizers that a Keras model keeps in a list or dict.
    others = {
        name: list(each.variables)
        for name, each in all_optimizers(model).items()
        if each is not model.optimizer
    }
    return tf.train.Checkpoint(
        model=model,
        variables=_variables(model),
        progress=note,
        with_optimizers=others,
        with_best_weights=best_weights,
    )


def _variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *getattr(model.optimizer, "variables", ())]


def _holder(weight: keras.Variable, value: np.ndarray | Snapshot | None = None) -> tf.Variable:
    """Returns a new variable like `weight`, for a checkpoint. It takes no collective."""
    if (table := table_of(weight)) is not None:
        holder = ShardedTable(table.distribute_strategy, table.layout, 0, False)
        return holder if value is None else holder.assign(value)
    with tf.device(HOST):
        start = tf.zeros(weight.shape, weight.dtype) if value is None else value
        return _tf.ResourceVariable(start, False)


def save(callback: keras.callbacks.BackupAndRestore, fit: Fit, damaged: Collection[str]) -> None:
    """Writes the next checkpoint, and drops old and `damaged` ones. All workers must call it."""
    model, folder = callback.model, os.fsdecode(callback.backup_dir)
    with transferring(model.distribute_strategy, "making a backup") as transfer:
        own = monitors.best_weights_of(fit)
        names = transfer.check_in(list(own))  # Each worker has only its rows of them.
        best = {name: own[name] for name in sorted(set(own).intersection(*names))}
        note = json.dumps({**notes.note_of(fit, best), "variables": len(_variables(model))})
        holders = [list(map(_holder, model.weights, values)) for values in best.values()]
        older = _indexed(folder)
        number = max(transfer.check_in(max(older, default=0))) + 1
        written = _checkpoint(model, _Note(note), holders)
        written.save_counter.assign(number)
        written.write(_prefix(folder, number))
        if transfer.rank in [ranks[0] for ranks in serving.workers_by_path(transfer, folder)]:
            whole = [each for each in sorted(older) if _prefix(folder, each) not in damaged]
            _keep_only(folder, [*(whole[-1:] if callback.double_checkpoint else ()), number])
            _mark(callback._weights_path)


def _prefix(folder: str, number: int) -> str:
    return os.path.join(folder, f"ckpt-{number}")


def _files(folder: str) -> list[re.Match[str]]:
    names = gfile.listdir(folder) if gfile.isdir(folder) else []
    return [match for name in names if (match := _FILE.fullmatch(name))]


def _indexed(folder: str) -> set[int]:
    """Returns the numbers of the checkpoints that have an index, which is written last."""
    return {int(each[1]) for each in _files(folder) if each[2] == "index"}


def _keep_only(folder: str, numbers: list[int]) -> None:
    """Writes TensorFlow's state file for these checkpoints, and deletes all others."""
    kept = [_prefix(folder, each) for each in numbers]
    _tf.update_checkpoint_state(folder, kept[-1], kept, save_relative_paths=True)
    for file in sorted(_files(folder), key=lambda each: each[2] != "index"):
        if int(file[1]) not in numbers:
            gfile.remove(os.path.join(folder, file[0]))


def _mark(path: str) -> None:
    """Writes a weights file that holds only the mark that the weights are in a checkpoint."""
    with tempfile.NamedTemporaryFile() as local:
        with h5py.File(local.name, "w") as marker:
            marker.attrs[_ATTRIBUTE] = True
        gfile.copy(local.name, f"{path}.partial", overwrite=True)
    gfile.rename(f"{path}.partial", path, overwrite=True)


@dataclasses.dataclass(frozen=True)
class CheckpointCopy:
    """One checkpoint in a backup's folder. The model that it is loaded into need not be sharded."""

    path: str

    def check(self, model: keras.Model, part: int, num_parts: int) -> notes.Note:
        if not gfile.exists(index := f"{self.path}.index"):
            raise DamageError(f"{index} is missing.")
        with _blaming(index):
            reader = tf.train.load_checkpoint(self.path)
            shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        files = sorted(checkpoint.data_files(self.path))
        if missing := checkpoint.missing_data_files(self.path):
            name = missing[0] if files else f"{self.path}.data-*"
            raise DamageError(f"{name} is missing.")
        tables = {(tuple(each.shape), each.dtype): each for each in tables_of(model)}
        with _blaming(" or ".join([*files, index])):
            for number, key in enumerate(sorted(shapes)):
                if (table := tables.get((tuple(shapes[key]), dtypes[key]))) is not None:
                    for block in table.blocks(part, num_parts):
                        checkpoint.Stored(self.path, key, table).rows(block)
                elif number % num_parts == part:
                    with tf.device(HOST):
                        tf.raw_ops.RestoreV2(
                            prefix=self.path,
                            tensor_names=[key],
                            shape_and_slices=[""],
                            dtypes=[dtypes[key]],
                        )
            return notes.parse(reader.get_tensor(_NOTE_KEY))

    def load(self, model: keras.Model, note: notes.Note) -> monitors.BestWeights:
        if (count := dict(note)["variables"]) != len(_variables(model)):
            raise ValueError(
                f"The backup in {os.path.dirname(self.path)} has {count} variables, but this "
                f"model and its optimizer have {len(_variables(model))}."
            )
        holders = {name: list(map(_holder, model.weights)) for name in note["best_weights"]}
        _checkpoint(model, _Note(), list(holders.values())).read(self.path).expect_partial()
        return {
            name: [Snapshot.of(x) if isinstance(x, ShardedTable) else x.numpy() for x in own]
            for name, own in holders.items()
        }


@contextlib.contextmanager
def _blaming(files: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise DamageError(f"{files} is damaged: {getattr(error, 'message', error)}.") from error


def copies_of(callback: keras.callbacks.BackupAndRestore) -> list[CheckpointCopy]:
    """Returns the checkpoints that `save` has made, the newest first.

    There are none if a model without sharded tables has since made a backup in the folder.
    """
    folder, weights = os.fsdecode(callback.backup_dir), callback._weights_path
    start = b""
    if gfile.exists(weights):
        with gfile.GFile(weights, "rb") as file:
            start = file.read(_LARGEST_MARKER)
    is_marked = _ATTRIBUTE.encode() in start
    if not is_marked and b"vars" in start:  # The group in which Keras keeps weights.
        return []
    numbers, state = _indexed(folder), None
    with contextlib.suppress(ValueError):
        state = tf.train.get_checkpoint_state(folder)
    if state and (latest := re.search(r"ckpt-(\d+)$", state.model_checkpoint_path)):
        numbers.add(int(latest[1]))
    elif numbers or is_marked:
        # A checkpoint that has lost its index is then known only by its data.
        numbers = {int(each[1]) for each in _files(folder)} or {1}
        logging.getLogger("collective_strategy").warning(
            "%s is missing or damaged, so the backup is looked for in the files beside it.",
            os.path.join(folder, _STATE),
        )
    return [CheckpointCopy(_prefix(folder, each)) for each in sorted(numbers, reverse=True)]
