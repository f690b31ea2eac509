"""Exports a model for serving, into a new numbered folder."""

import contextlib
import os
import posixpath
import time
import uuid
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from collective_strategy.embedding import serving
from collective_strategy.embedding.transfer import Team
from collective_strategy.keras.tables.table_layers import tables_of

gfile = tf.io.gfile


def export(
    strategy: Any, model: Any, base: Any, assets_extra: Mapping[Any, Any] | None, **arguments: Any
) -> str | None:
    def write() -> str:
        return _write(model, os.fsdecode(base), _checked(assets_extra or {}), arguments)

    if not tables_of(model):
        return write() if strategy.rank == 0 else None
    with Team.working(strategy, "exporting a sharded model") as team:
        return serving.write_with_peers(team, 0, write)


def _checked(assets: Mapping[Any, Any]) -> dict[str, str]:
    checked = {}
    for name, source in assets.items():
        name, source = posixpath.normpath(os.fsdecode(name)), os.fsdecode(source)
        if name.split("/")[0] in ("", ".", ".."):
            raise ValueError(f"The extra asset {name!r} must be a path inside assets.extra.")
        if not gfile.exists(source) or gfile.isdir(source):
            raise FileNotFoundError(f"The extra asset {name!r} has no file at {source!r}.")
        checked[name] = source
    return checked


def _write(model: Any, base: str, assets: dict[str, str], arguments: dict[str, Any]) -> str:
    """A server that watches `base` takes any numbered folder for a finished version."""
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
