"""Makes and applies a backup's note: the place in training, and the state that is in no weight."""

import json
from typing import TypedDict, cast

import keras
import tensorflow as tf

from collective_strategy.keras.fit.progress import Fit
from collective_strategy.keras.recovery import building, monitors, resuming

FORMAT = 1


class Note(TypedDict):
    """Holds what a backup needs besides the weights. It is stored as JSON."""

    format: int
    epoch: int
    steps: int  # Of that epoch.
    logs: dict[str, float]  # Of the last of those steps.
    seeds: list[list[int]]  # The state of each layer's seed generator.
    monitors: monitors.States
    # A stored note may lack the rest.
    optimizers: building.Builds | None
    best_weights: list[str]  # The callbacks whose best weights the backup has, in their order.


def note_of(fit: Fit, best_weights: monitors.BestWeights) -> Note:
    """Describes a `fit` as it is now."""
    logs = {
        name: float(value)
        for name, value in fit.logs.items()
        if not tf.nest.is_nested(value) and getattr(value, "shape", ()) == ()
        if isinstance(value, float | int) or (tf.is_tensor(value) and value.dtype.is_numeric)
    }
    return Note(
        format=FORMAT,
        epoch=fit.epoch,
        steps=fit.steps,
        logs=logs,
        seeds=[each.numpy().tolist() for each in _seed_states(fit.model)],
        monitors=monitors.states_of(fit),
        optimizers=building.builds_of(fit.model),
        best_weights=list(best_weights),
    )


def note_for_epoch(epoch: int) -> Note:
    """Returns what is known of a backup that Keras made without this package."""
    return Note(
        format=FORMAT,
        epoch=epoch,
        steps=0,
        logs={},
        seeds=[],
        monitors={},
        optimizers=None,
        best_weights=[],
    )


def parse(text: str | bytes) -> Note:
    """Returns a stored note, with what it lacks filled in."""
    return cast(Note, {**note_for_epoch(0), **json.loads(text)})


def place(note: Note) -> tuple[int, int]:
    """Returns how far training had got."""
    return note["epoch"], note["steps"]


def resume(fit: Fit, note: Note, best_weights: monitors.BestWeights) -> None:
    """Brings a `fit` that has not made a step to the state in `note`."""
    fit.epoch, fit.steps, fit.logs = note["epoch"], note["steps"], note["logs"]
    fit.model._initial_epoch = fit.epoch
    fit.is_resuming = fit.steps > 0
    for state, value in zip(_seed_states(fit.model), note["seeds"], strict=False):
        state.assign(value)
    monitors.restore(fit, note["monitors"], best_weights)
    resuming.skip_to(fit.epochs, fit.epoch - fit.initial_epoch, fit.steps)


def _seed_states(model: keras.Model) -> list[keras.Variable]:
    return [each.state for layer in model._flatten_layers() for each in layer._seed_generators]
