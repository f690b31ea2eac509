"""Keeps the state of the callbacks whose decisions depend on earlier epochs."""

import logging
from collections.abc import Mapping
from typing import TypeAlias

import keras
import numpy as np

from collective_strategy.embedding.views import Snapshot
from collective_strategy.keras.fit.progress import Fit

# By callback, a value for each of the model's weights. Of a table it is only this worker's rows.
BestWeights: TypeAlias = dict[str, list[np.ndarray | Snapshot]]
States: TypeAlias = dict[str, dict[str, float]]

_STATE = ("best", "best_epoch", "wait", "cooldown_counter")


def states_of(fit: Fit) -> States:
    """Returns the numbers that each such callback keeps."""
    return {
        name: {key: np.asarray(vars(each)[key]).item() for key in _STATE if key in vars(each)}
        for name, each in _monitors(fit).items()
    }


def best_weights_of(fit: Fit) -> BestWeights:
    """Returns the weights that each EarlyStopping would restore."""
    found = {name: getattr(each, "best_weights", None) for name, each in _monitors(fit).items()}
    count = len(fit.model.weights)
    return {name: each for name, each in found.items() if each and len(each) == count}


def restore(fit: Fit, states: Mapping[str, Mapping[str, float]], weights: BestWeights) -> None:
    """Overwrites the state of each callback that the backup knows."""
    for name, each in _monitors(fit).items():
        vars(each).update(states.get(name, {}))
        if name in states and getattr(each, "restore_best_weights", False):
            each.best_weights = weights.get(name)
            if each.best is not None and each.best_weights is None:
                logging.getLogger("collective_strategy").warning(
                    "The backup lacks the best weights of %s, so it can restore only later ones.",
                    name,
                )


def prepare_to_compare(fit: Fit) -> None:
    """Lets a ModelCheckpoint compare with its restored best before an epoch has ended.

    Keras finds out only then whether less is better. That needs the metrics, and so a first step.
    """
    for each in _monitors(fit).values():
        if getattr(each, "save_freq", "epoch") != "epoch" and each.monitor_op is None:
            each._set_monitor_op()


def _monitors(fit: Fit) -> dict[str, keras.callbacks.Callback]:
    """Names them by class and quantity. Of several alike, all but the last get a number too."""
    kinds = keras.callbacks.ReduceLROnPlateau, keras.callbacks.EarlyStopping
    found: dict[str, keras.callbacks.Callback] = {}
    for each in reversed(fit.callbacks.callbacks):
        saves_best = isinstance(each, keras.callbacks.ModelCheckpoint) and each.save_best_only
        if saves_best or isinstance(each, kinds):
            name = f"{type(each).__name__} {each.monitor}"
            count = sum(other.partition(" #")[0] == name for other in found)
            found[f"{name} #{count}" if count else name] = each
    return found
