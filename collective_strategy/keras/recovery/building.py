"""Builds a model's optimizers as they were in a backup, so that their state has a place to go.

A custom `train_step` builds each for weights of its own choice, which only the backup can tell.
"""

import contextlib
from typing import TypeAlias

import keras
import tensorflow as tf

from collective_strategy.keras.context import strategy_of
from collective_strategy.keras.files.parts import all_optimizers
from collective_strategy.keras.fit import adoption

# For each optimizer that is built, its weights' places in `model.weights`. None if one has none.
Builds: TypeAlias = dict[str, list[int] | None]


def builds_of(model: keras.Model) -> Builds:
    """Describes the optimizers that are built."""
    places = {id(each): index for index, each in enumerate(model.weights)}
    builds: Builds = {}
    for name, optimizer in all_optimizers(model).items():
        if optimizer.built:
            own = list(map(id, optimizer._trainable_variables))
            builds[name] = [places[each] for each in own] if places.keys() >= set(own) else None
    return builds


def unbuilt(
    model: keras.Model, builds: Builds | None
) -> list[tuple[keras.Optimizer, list[keras.Variable]]]:
    """Returns the optimizers that are still to be built, each with its weights.

    Where the backup does not tell, that is only `model.optimizer`, as in Keras.
    """
    weights, found = model.weights, []
    for name, optimizer in all_optimizers(model).items():
        if optimizer.built or (builds is not None and name not in builds):
            continue
        places = builds[name] if builds else None
        if places is not None and max(places, default=0) < len(weights):
            found.append((optimizer, [weights[each] for each in places]))
        elif optimizer is model.optimizer:
            found.append((optimizer, model.trainable_variables))
    return found


def build(model: keras.Model, builds: Builds | None) -> None:
    """Builds those optimizers. All workers must call it, as making a variable is a collective."""
    strategy = model.distribute_strategy
    for optimizer, weights in unbuilt(model, builds):
        if optimizer.built:  # By one that wraps it.
            continue
        if strategy_of(model):
            adoption.adopt(strategy, [optimizer])
        is_in_scope = tf.distribute.get_strategy() is strategy
        with (
            contextlib.nullcontext() if is_in_scope else strategy.scope(),
            keras.name_scope(optimizer.name, caller=optimizer),
        ):
            optimizer.build(weights)
        optimizer.built = True
