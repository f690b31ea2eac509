"""Saves through a temporary folder, so that a reader or a crash never meets half a file.

It involves no collective, so the chief may save alone, or all workers to one path. Only a model
with sharded tables needs all workers.
"""

import functools
import os
import tempfile
from pathlib import Path
from typing import TypeAlias

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.embedding import serving
from collective_strategy.embedding.transfer import transferring
from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.tables.table_layers import tables_of

_Path: TypeAlias = str | os.PathLike[str]
_STAGING = ".saving-"


def save_atomically(
    original: Original, model: keras.Model, filepath: _Path, *args: object, **kwargs: object
) -> object:
    """Makes Keras's ways of saving write through a temporary folder.

    For a model with sharded tables, the first worker to name each path writes it, and the others
    send their rows. Keras may also pass an open file as `filepath`, which is not staged.
    """
    write = functools.partial(_through_staging, original, model, filepath, *args, **kwargs)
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
