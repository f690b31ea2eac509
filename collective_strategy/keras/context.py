"""Tells a patch whether it is under our strategy, and what Keras's objects hold."""

from typing import cast

import keras
import tensorflow as tf

from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.replica import CollectiveReplicaContext

# An optimizer's methods that lie between its `apply` and its rule, `update_step`.
_AROUND_RULE = (
    "_backend_apply_gradients",
    "_backend_update_step",
    "_distributed_tf_update_step",
    "_apply_weight_decay",
    "_clip_gradients",
)


def is_collective(strategy: tf.distribute.Strategy | None) -> bool:
    """Returns whether the strategy is ours and this thread sees several replicas.

    With one replica, Keras is right as it is.
    """
    return has_replicas(strategy) and not cast(GroupStrategy, strategy).extended.is_alone


def has_replicas(strategy: tf.distribute.Strategy | None) -> bool:
    """Returns whether the strategy is ours and has several replicas, or may come to.

    Unlike `is_collective`, it stays true while this thread runs a call without the other workers.
    """
    return isinstance(strategy, GroupStrategy) and strategy.extended.has_replicas


def any_strategy_of(model: keras.Model | None) -> GroupStrategy | None:
    """Returns the model's strategy if it is ours, even with one replica."""
    strategy = getattr(model, "distribute_strategy", None)  # Layers are saved and called too.
    return strategy if isinstance(strategy, GroupStrategy) else None


def strategy_of(model: keras.Model | None) -> GroupStrategy | None:
    """Returns the model's strategy if `is_collective` says so."""
    strategy = any_strategy_of(model)
    return strategy if is_collective(strategy) else None


def replica_context() -> CollectiveReplicaContext | None:
    """Returns the calling replica's context, if it is one of several under our strategy."""
    context = tf.distribute.get_replica_context()
    is_ours = isinstance(context, CollectiveReplicaContext) and is_collective(context.strategy)
    return context if is_ours else None


def tf_variable(variable: keras.Variable | tf.Variable | None) -> tf.Variable:
    """Returns the TensorFlow variable that a Keras variable holds. Anything else stays as it is."""
    return variable._value if isinstance(variable, keras.Variable) else variable


def inner_optimizers(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """Returns those that update the weights: the optimizer itself, or the ones that it wraps."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return inner_optimizers(optimizer.inner_optimizer)
    return list(getattr(optimizer, "_inner_optimizers", [optimizer]))  # Of a MultiOptimizer.


def is_usual(optimizer: keras.Optimizer) -> bool:
    """Whether only Keras's own code lies between the optimizer's `apply` and its rules."""

    def has_own(each: keras.Optimizer, names: tuple[str, ...]) -> bool:
        classes = (kind for kind in type(each).__mro__ if not vars(kind).keys().isdisjoint(names))
        return any(not kind.__module__.startswith("keras.") for kind in classes)

    inner = [each for each in inner_optimizers(optimizer) if each is not optimizer]
    return not has_own(optimizer, _AROUND_RULE) and not any(
        has_own(each, (*_AROUND_RULE, "apply")) for each in inner
    )
