"""Saves through a temporary folder, so that a reader or a crash never meets half a file.

It involves no collective, so the chief may save alone, or all workers to one path. Only a model
with sharded tables needs all workers.
"""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

from collective_strategy.compat.patching import Original
from collective_strategy.embedding import serving
from collective_strategy.embedding.transfer import Team
from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.tables.table_layers import tables_of

_STAGING = ".saving-"


def save_atomically(
    original: Original, model: Any, filepath: Any, *args: Any, **kwargs: Any
) -> Any:
    write = functools.partial(_through_staging, original, model, filepath, *args, **kwargs)
    tables = tables_of(model)
    if not tables or serving.is_served():
        return write()
    with Team.working(tables[0].distribute_strategy, "saving a sharded model") as team:
        if not is_local(filepath):
            raise ValueError(
                f"Keras would hold whole tables in memory to write {filepath!r}. Save a sharded "
                "model to a local path, or use tf.train.Checkpoint or strategy.export."
            )
        for writer, *_ in serving.workers_by_path(team, filepath):
            serving.write_with_peers(team, writer, write)
    return None


def _through_staging(
    original: Original, model: Any, filepath: Any, *args: Any, **kwargs: Any
) -> Any:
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


def is_local(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and "://" not in os.fsdecode(path)
