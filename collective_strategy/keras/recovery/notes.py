"""Makes and applies a backup's note: the place in training, and the state that is in no weight."""

from typing import TypedDict

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.keras.fit.progress import Fit
from collective_strategy.keras.recovery import resuming

FORMAT = 1
_MONITOR_STATE = ("best", "wait", "cooldown_counter")


class Note(TypedDict):
    """Holds what a backup needs besides the weights. It is stored as JSON."""

    format: int
    epoch: int
    steps: int  # Of that epoch.
    logs: dict[str, float]  # Of the last of those steps.
    seeds: list[list[int]]  # The state of each layer's seed generator.
    monitors: dict[str, dict[str, float]]  # By callback.


def note_of(fit: Fit) -> Note:
    """Describes a `fit` as it is now."""
    logs = {
        name: float(value)
        for name, value in fit.logs.items()
        if not tf.nest.is_nested(value) and getattr(value, "shape", ()) == ()
        if isinstance(value, float | int) or (tf.is_tensor(value) and value.dtype.is_numeric)
    }
    seeds = [each.numpy().tolist() for each in _seed_states(fit.model)]
    monitors = {
        name: {
            key: np.asarray(vars(each)[key]).item() for key in _MONITOR_STATE if key in vars(each)
        }
        for name, each in _monitors(fit).items()
    }
    return Note(
        format=FORMAT, epoch=fit.epoch, steps=fit.steps, logs=logs, seeds=seeds, monitors=monitors
    )


def note_for_epoch(epoch: int) -> Note:
    """Returns what is known of a backup that Keras made without this package."""
    return Note(format=FORMAT, epoch=epoch, steps=0, logs={}, seeds=[], monitors={})


def resume(fit: Fit, note: Note) -> None:
    """Brings a `fit` that has not made a step to the state in `note`."""
    fit.epoch, fit.steps, fit.logs = note["epoch"], note["steps"], note["logs"]
    fit.model._initial_epoch = fit.epoch
    fit.is_resuming = fit.steps > 0
    for state, value in zip(_seed_states(fit.model), note["seeds"], strict=False):
        state.assign(value)
    for name, each in _monitors(fit).items():
        vars(each).update(note["monitors"].get(name, {}))
    resuming.skip_to(fit.epochs, fit.epoch - fit.initial_epoch, fit.steps)


def _monitors(fit: Fit) -> dict[str, keras.callbacks.Callback]:
    """Returns the callbacks whose decisions depend on earlier epochs."""
    kinds = keras.callbacks.ReduceLROnPlateau, keras.callbacks.EarlyStopping
    found = [each for each in fit.callbacks.callbacks if isinstance(each, kinds)]
    return {f"{type(each).__name__} {each.monitor}": each for each in found}


def _seed_states(model: keras.Model) -> list[keras.Variable]:
    return [each.state for layer in model._flatten_layers() for each in layer._seed_generators]
