"""Takes what was made outside `strategy.scope()` into the strategy, where a model needs it."""

from collections.abc import Iterable

import keras
import tensorflow as tf

from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import LikePlainVariable
from collective_strategy.distribute.variables import adopt_variable
from collective_strategy.keras.context import has_replicas
from collective_strategy.sharding.variable import ShardedVariable


def optimizers_of(model: keras.Model) -> list[keras.Optimizer]:
    """Returns the model's optimizers, with those of a custom `train_step`, such as a GAN's two."""
    found = (each for each in vars(model).values() if isinstance(each, keras.Optimizer))
    return list({id(each): each for each in found}.values())


def adopt(
    strategy: GroupStrategy, owners: Iterable[keras.Layer | keras.Metric | keras.Optimizer]
) -> list[tf.Variable]:
    """Mirrors the owners' variables that are not yet the strategy's, and returns the new ones.

    They take rank 0's values when they are next compared.
    """
    adopted = []
    for owner in owners:
        for variable in owner.variables:
            value = variable._value
            is_ours = isinstance(value, LikePlainVariable) and value.distribute_strategy is strategy
            if not (value is None or is_ours or isinstance(value, ShardedVariable)):
                variable._value = adopt_variable(strategy, value)
                adopted.append(variable._value)
        while isinstance(owner, keras.Optimizer):
            owner._distribution_strategy = strategy
            owner = getattr(owner, "inner_optimizer", None)
    return adopted


def adopt_model(strategy: GroupStrategy, model: keras.Model) -> None:
    """Adopts a model with its optimizers and metrics, and drops traces of the old variables."""
    if adopt(strategy, [model, *optimizers_of(model), *model.metrics]):
        model.train_function = model.test_function = model.predict_function = None


def strategy_of_parts(model: keras.Model) -> GroupStrategy | None:
    """Returns the strategy of the layers or optimizer of a model made outside any scope, if any."""
    values = (each._value for each in model.variables)
    found = [each.distribute_strategy for each in values if isinstance(each, LikePlainVariable)]
    found += [each._distribution_strategy for each in optimizers_of(model)]
    return next(filter(has_replicas, found), None)
