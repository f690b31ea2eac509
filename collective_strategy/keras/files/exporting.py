"""Exports a model for serving, into a new numbered folder."""

import contextlib
import os
import posixpath
import time
import uuid
from collections.abc import Mapping
from typing import TypeAlias

import keras
import tensorflow as tf

from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.keras.tables.table_layers import tables_of
from collective_strategy.sharding import serving
from collective_strategy.sharding.transfer import transferring
from collective_strategy.sharding.variable import numpy_gives

gfile = tf.io.gfile
_Path: TypeAlias = str | os.PathLike[str]


def export(
    strategy: GroupStrategy,
    model: keras.Model,
    base: _Path,
    assets_extra: Mapping[str, _Path] | None,
    **arguments: object,
) -> str | None:
    """Has rank 0 export the model under `base`, and returns the new folder there, else None.

    For a model with sharded tables, all workers must call it, and send rank 0 their rows.
    """

    def write() -> str:
        with numpy_gives(lambda sharded: sharded):
            return _write(model, os.fsdecode(base), _checked(assets_extra or {}), arguments)

    if not tables_of(model):
        return write() if strategy.rank == 0 else None
    with transferring(strategy, "exporting a sharded model") as transfer:
        return serving.write_with_peers(transfer, 0, write)


def _checked(assets: Mapping[str, _Path]) -> dict[str, str]:
    """Returns the extra assets with plain paths, having checked each name and source file."""
    checked = {}
    for name, source in assets.items():
        name, source = posixpath.normpath(os.fsdecode(name)), os.fsdecode(source)
        if name.split("/")[0] in ("", ".", ".."):
            raise ValueError(f"The extra asset {name!r} must be a path inside assets.extra.")
        if not gfile.exists(source) or gfile.isdir(source):
            raise FileNotFoundError(f"The extra asset {name!r} has no file at {source!r}.")
        checked[name] = source
    return checked


def _write(
    model: keras.Model, base: str, assets: dict[str, str], arguments: dict[str, object]
) -> str:
    """Exports into a temporary folder, and renames that to the next version number.

    A server that watches `base` takes any numbered folder for a finished version.
    """
    staging = posixpath.join(base, f"temp-{uuid.uuid4().hex}")
    try:
        model.export(staging, **{"verbose": False, **arguments})
        for name, source in assets.items():
            target = posixpath.join(staging, "assets.extra", name)
            gfile.makedirs(posixpath.dirname(target))
            gfile.copy(source, target)
        earlier = [
            int(name) for each in gfile.listdir(base) if (name := each.rstrip("/")).isdecimal()
        ]
        path = posixpath.join(base, str(max(int(time.time()), max(earlier, default=0) + 1)))
        gfile.rename(staging, path)
        return path
    finally:
        with contextlib.suppress(tf.errors.NotFoundError):
            gfile.rmtree(staging)
