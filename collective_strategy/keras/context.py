"""Tells a patch whether it is under our strategy."""

import keras
import tensorflow as tf

from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.replica import CollectiveReplicaContext


def is_collective(strategy: tf.distribute.Strategy | None) -> bool:
    """Returns whether the strategy is ours and this thread sees several replicas.

    With one replica, Keras is right as it is.
    """
    return isinstance(strategy, GroupStrategy) and strategy.num_replicas_in_sync > 1


def has_replicas(strategy: tf.distribute.Strategy | None) -> bool:
    """Returns whether the strategy is ours and has several replicas.

    Unlike `is_collective`, it stays true while this thread runs a call without the other workers.
    """
    return isinstance(strategy, GroupStrategy) and strategy.group.launchers[0].size > 1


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
