"""Lets only one worker show progress or write each file.

The collectives are in the callback list and not in the callbacks, because workers may have
different callbacks: often only the chief has those that write files.
"""

import os
from collections.abc import Sequence

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import from_survivors, may_have_peers
from collective_strategy.keras.context import strategy_of
from collective_strategy.keras.files.profiles import ProfileOnly
from collective_strategy.keras.files.takeover import Takeover, WaitForWriter
from collective_strategy.keras.fit.progress import Fit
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
    return strategy.group if strategy and may_have_peers(strategy.group) else None


def silence_progress_bar(
    original: Original, callback: keras.callbacks.ProgbarLogger, model: keras.Model
) -> None:
    """Turns Keras's progress bar off on all workers but rank 0, as they have the same logs."""
    original(callback, model)
    if _group_of(model) and not model.distribute_strategy.extended.should_save_summary:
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
    rows. A dropped TensorBoard callback still writes this worker's profile.
    """
    if model and (group := _group_of(model)):
        given = keras.tree.flatten(callbacks) if callbacks else []
        targets = [_target(callback) for callback in given]
        extended, fit, callbacks = model.distribute_strategy.extended, Fit.of(model), []
        # In an elastic job the ranks may change at any collective.
        own = extended.regrouper.member.peer.id if extended.regrouper else group.worker
        names, everyone = zip(
            *from_survivors(group, (own, targets), "the callbacks' paths"), strict=True
        )
        savers = _SAVERS if is_sharded(model) else ()
        _require_on_all(savers, everyone)
        takeover = fit.listener(Takeover) if fit and fit.joinable and not fit.callbacks else None
        for callback, target in zip(given, targets, strict=True):
            namers = [x for x, theirs in zip(names, everyone, strict=True) if target in theirs]
            writes = not target or (namers[0] == own and not extended.is_newcomer)
            if not writes:
                callbacks += ProfileOnly.in_place_of(callback)
            if takeover and target:
                callbacks += takeover.arrange(callback, target, writes)
                continue
            if writes or isinstance(callback, savers):
                callbacks.append(callback)
            stay_together = not extended.regrouper or (fit and not fit.joinable)
            if target and len(namers) == len(everyone) and stay_together:
                callbacks.append(WaitForWriter())  # The next callback may read the file.
    original(callback_list, callbacks, add_history, add_progbar, model, **params)


def _require_on_all(kinds: tuple[type, ...], targets: Sequence[list[str | None]]) -> None:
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
