"""Lets only one worker show progress or write each file.

The collectives are in the callback list and not in the callbacks, because workers may have
different callbacks: often only the chief has those that write files.
"""

import os
from collections.abc import Sequence

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.keras.context import strategy_of
from collective_strategy.keras.fit import sync_points
from collective_strategy.keras.fit.progress import Logs
from collective_strategy.keras.tables.table_layers import is_sharded

_SAVERS = keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore
_PATHS = {
    keras.callbacks.ModelCheckpoint: "filepath",
    keras.callbacks.BackupAndRestore: "backup_dir",
    keras.callbacks.CSVLogger: "filename",
    keras.callbacks.TensorBoard: "log_dir",
}


def _group_of(model: keras.Model | None) -> Group | None:
    """Returns the model's group, if it is on several workers."""
    strategy = strategy_of(model)
    return strategy.group if strategy and strategy.num_workers > 1 else None


def silence_progress_bar(
    original: Original, callback: keras.callbacks.ProgbarLogger, model: keras.Model
) -> None:
    """Turns Keras's progress bar off on all workers but rank 0, as they have the same logs."""
    original(callback, model)
    if _group_of(model) and model.distribute_strategy.rank != 0:
        set_params = callback.set_params
        callback.set_params = lambda params: set_params({**params, "verbose": 0})
        callback.verbose = 0


def assign_writers(
    original: Original,
    callback_list: keras.callbacks.CallbackList,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    add_history: bool = False,
    add_progbar: bool = False,
    model: keras.Model | None = None,
    **params: object,
) -> None:
    """Makes a CallbackList drop each callback whose path a worker of lower rank also names.

    With a sharded model, all workers keep the callbacks that save it, as each has only its own
    rows.
    """
    if group := _group_of(model):
        given = keras.tree.flatten(callbacks) if callbacks else []
        targets = [_target(callback) for callback in given]
        everyone, callbacks = from_each_worker(group, targets, "the callbacks' paths"), []
        savers = _SAVERS if is_sharded(model) else ()
        _require_on_all(savers, everyone)
        for callback, target in zip(given, targets, strict=True):
            namers = [rank for rank, theirs in enumerate(everyone) if target and target in theirs]
            if isinstance(callback, savers) or namers[:1] in ([], [group.worker]):
                callbacks.append(callback)
            if len(namers) == len(everyone):  # The next callback may read the file.
                callbacks.append(_WaitForWriter())
    original(callback_list, callbacks, add_history, add_progbar, model, **params)


def _require_on_all(kinds: tuple[type, ...], targets: list[list[str | None]]) -> None:
    """Raises a ValueError unless all workers have equally many callbacks of each of `kinds`."""
    for kind in kinds:
        counts = [sum(str(each).startswith(kind.__name__) for each in own) for own in targets]
        if len(set(counts)) > 1:
            raise ValueError(
                f"rank {counts.index(max(counts))} has a {kind.__name__} callback that rank "
                f"{counts.index(min(counts))} lacks. Each worker holds only its own rows of a "
                "sharded table, so all workers must have the callback."
            )


def _target(callback: keras.callbacks.Callback) -> str | None:
    """Returns the callback's kind and the path that it writes, or None for any other callback."""
    for kind, attribute in _PATHS.items():
        if isinstance(callback, kind):
            path = os.fsdecode(getattr(callback, attribute))
            return f"{kind.__name__} {path if '://' in path else os.path.realpath(path)}"
    return None


class _WaitForWriter(keras.callbacks.Callback):
    """Holds every worker at the end of an epoch until the callback before it has written."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        sync_points.SyncPoint(self.model.distribute_strategy, "on_epoch_end").wait_for_all(None)
