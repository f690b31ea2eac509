"""Saves through a temporary folder, so that a reader or a crash never meets half a file.

It involves no collective, so the chief may save alone, or all workers to one path. Only a model
with sharded tables, or the state of a sharded optimizer, needs all workers.
"""

import contextlib
import contextvars
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting
from collective_strategy.cross_device.regrouping import must_not_save
from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.files import full_disk, streaming
from collective_strategy.keras.files.parts import all_slots
from collective_strategy.keras.slots import slots_of
from collective_strategy.keras.tables.table_layers import tables_of
from collective_strategy.logs import warn_once
from collective_strategy.sharding import serving
from collective_strategy.sharding.slot import ShardedSlot
from collective_strategy.sharding.transfer import transferring
from collective_strategy.sharding.variable import numpy_gives

_Path: TypeAlias = str | os.PathLike[str]
_STAGING = ".saving-"
_saves_weights_alone = contextvars.ContextVar("saves_weights_alone", default=False)


def save_atomically(
    original: Original, model: keras.Model, filepath: _Path, *args: object, **kwargs: object
) -> object:
    """Makes Keras's ways of saving write through a temporary folder.

    For a model with sharded tables, the first worker to name each path writes it, and the others
    send their rows. Keras may also pass an open file as `filepath`, which is not staged.
    """

    def write() -> object:
        with numpy_gives(lambda sharded: sharded):  # For streaming.py to read block by block.
            return _through_staging(original, model, filepath, *args, **kwargs)

    if any_strategy_of(model) and is_local(filepath) and must_not_save():
        return None
    tables = tables_of(model)
    if not tables or serving.is_served():
        return write()
    with transferring(tables[0].distribute_strategy, "saving a sharded model") as transfer:
        if not is_local(filepath):
            raise ValueError(
                f"Keras would hold whole tables in memory to write {filepath!r}. Save a sharded "
                "model to a local path, or use tf.train.Checkpoint or strategy.export."
            )
        for writer, *_ in serving.workers_by_path(transfer, filepath):
            serving.write_with_peers(transfer, writer, write)
    return None


def save_model(
    original: Original, model: keras.Model, filepath: _Path, *args: object, **kwargs: object
) -> object:
    """Does `save_atomically`. If all workers save a sharded optimizer, one's error is all's."""
    slot = _slot_to_gather(model)
    is_shared = slot is not None and serving.do_all(slot.distribute_strategy, _purpose(slot))
    with _side_by_side(slot if is_shared else None):
        return save_atomically(original, model, filepath, *args, **kwargs)


def save_weights(
    original: Original, model: keras.Model, filepath: _Path, *args: object, **kwargs: object
) -> object:
    """Does as `save_model`, but leaves a sharded optimizer out if a worker saves alone."""
    slot = _slot_to_gather(model)
    is_shared = slot is not None and serving.do_all(
        slot.distribute_strategy, f"{_purpose(slot)} to weights files", serving.PATIENCE_SECONDS
    )
    is_alone = not (slot is None or is_shared or serving.helpers.get())
    if is_alone:
        warn_once(
            "Not all workers call `save_weights`, so the file has the model's weights without the "
            "optimizer's state, of which each worker holds a part. To keep that, save on all."
        )
    with setting(_saves_weights_alone, is_alone), _side_by_side(slot if is_shared else None):
        return save_atomically(original, model, filepath, *args, **kwargs)


def _slot_to_gather(model: keras.Model) -> ShardedSlot | None:
    """Returns a slot of the model, unless it has none or one worker is to write for all."""
    if not isinstance(model, keras.Layer) or serving.is_served() or streaming.side_by_side.get():
        return None
    slots = all_slots(model)
    return slots[0] if slots and not tables_of(model) else None


def _purpose(slot: ShardedSlot) -> str:
    return f"saving the model of sharded variable {slot.number}"


@contextlib.contextmanager
def _side_by_side(slot: ShardedSlot | None) -> Iterator[None]:
    """Runs the block as work of all the slot's workers, if there is a slot."""
    if slot is None:
        yield
        return
    with (
        transferring(slot.distribute_strategy, "saving a sharded optimizer") as transfer,
        setting(streaming.side_by_side, transfer),
    ):
        yield


def save_state(original: Original, optimizer: keras.Optimizer, store: object) -> None:
    """Makes an optimizer save nothing where `save_weights` says so. Keras then skips its load."""
    if not (_saves_weights_alone.get() and slots_of(optimizer)):
        original(optimizer, store)


def _through_staging(
    original: Original, model: keras.Model, filepath: _Path, *args: object, **kwargs: object
) -> object:
    """Saves into a temporary folder beside `filepath`, and then moves each file into place."""
    if not (any_strategy_of(model) and is_local(filepath)):
        return original(model, filepath, *args, **kwargs)
    target = Path(os.path.realpath(filepath))
    if _is_staging(target.parent):  # One way of saving may call another.
        return original(model, filepath, *args, **kwargs)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=target.parent) as staging:
        name = Path(filepath).name or target.name
        with full_disk.guarded(os.fsdecode(filepath)):
            result = original(model, os.path.join(staging, name), *args, **kwargs)
        # Folders first, and a SavedModel's variables before its graph.
        for made in sorted(
            Path(staging).rglob("*"), key=lambda each: (each.is_file(), -len(each.parts))
        ):
            first, *rest = made.relative_to(staging).parts
            final = Path(target if first == name else target.parent / first, *rest)
            final.mkdir(parents=True, exist_ok=True) if made.is_dir() else os.replace(made, final)
    return result


def _is_staging(folder: Path) -> bool:
    return folder.name.startswith(_STAGING)


def is_local(path: object) -> bool:
    """Returns whether this is a path in the local file system, and not a URL or an open file."""
    return isinstance(path, str | os.PathLike) and "://" not in os.fsdecode(path)
