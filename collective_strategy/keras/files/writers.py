"""Lets only one worker show progress or write each file.

The collectives are in the callback list and not in the callbacks, because workers may have
different callbacks: often only the chief has those that write files.
"""

import os
from collections.abc import Callable
from typing import Any

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.keras.context import strategy_of
from collective_strategy.keras.fit import sync_points
from collective_strategy.keras.tables.table_layers import is_sharded

_SAVERS = keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore
_PATHS = {
    keras.callbacks.ModelCheckpoint: "filepath",
    keras.callbacks.BackupAndRestore: "backup_dir",
    keras.callbacks.CSVLogger: "filename",
    keras.callbacks.TensorBoard: "log_dir",
}


def _asker(model: Any) -> Callable[[Any, str], list[Any]] | None:
    """A function that gives each worker's value to all, if the model is on several workers."""
    strategy = strategy_of(model)
    several = strategy and strategy.num_workers > 1
    return strategy.extended.cross_device_ops.from_each_worker if several else None


def silence_progress_bar(original: Original, callback: Any, model: Any) -> None:
    """All workers have the same logs, so only rank 0 shows them."""
    original(callback, model)
    if _asker(model) and model.distribute_strategy.rank != 0:
        set_params = callback.set_params
        callback.set_params = lambda params: set_params({**params, "verbose": 0})
        callback.verbose = 0


def assign_writers(
    original: Original,
    group: Any,
    callbacks: Any = None,
    add_history: bool = False,
    add_progbar: bool = False,
    model: Any = None,
    **params: Any,
) -> None:
    """Of the workers that name a path, only the first keeps its callback. Saving a sharded model
    takes them all."""
    if ask := _asker(model):
        given = keras.tree.flatten(callbacks) if callbacks else []
        targets = [_target(callback) for callback in given]
        everyone, callbacks = ask(targets, "the callbacks' paths"), []
        savers = _SAVERS if is_sharded(model) else ()
        _require_on_all(savers, everyone)
        for callback, target in zip(given, targets, strict=True):
            namers = [rank for rank, theirs in enumerate(everyone) if target and target in theirs]
            if isinstance(callback, savers) or namers[:1] in ([], [model.distribute_strategy.rank]):
                callbacks.append(callback)
            if len(namers) == len(everyone):  # The next callback may read the file.
                callbacks.append(_WaitForWriter())
    original(group, callbacks, add_history, add_progbar, model, **params)


def _require_on_all(kinds: tuple[type, ...], targets: list[list[str | None]]) -> None:
    for kind in kinds:
        counts = [sum(str(each).startswith(kind.__name__) for each in own) for own in targets]
        if len(set(counts)) > 1:
            raise ValueError(
                f"rank {counts.index(max(counts))} has a {kind.__name__} callback that rank "
                f"{counts.index(min(counts))} lacks. Each worker holds only its own rows of a "
                "sharded table, so all workers must have the callback."
            )


def _target(callback: Any) -> str | None:
    for kind, attribute in _PATHS.items():
        if isinstance(callback, kind):
            path = os.fsdecode(getattr(callback, attribute))
            return f"{kind.__name__} {path if '://' in path else os.path.realpath(path)}"
    return None


class _WaitForWriter(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        sync_points.wait_for_all(self.model.distribute_strategy)
