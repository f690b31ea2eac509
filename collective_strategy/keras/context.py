"""Tells a hook whether it is under our strategy."""

from typing import Any

import tensorflow as tf

from collective_strategy.distribute.extended import CollectiveExtended
from collective_strategy.distribute.replica import CollectiveReplicaContext


def is_collective(strategy: Any) -> bool:
    """Whether it is ours and has several replicas. With one, Keras is right as it is."""
    ours = isinstance(getattr(strategy, "extended", None), CollectiveExtended)
    return ours and strategy.num_replicas_in_sync > 1


def has_replicas(strategy: tf.distribute.Strategy | None) -> bool:
    """Like `is_collective`, but also true while this thread is alone."""
    extended = getattr(strategy, "extended", None)
    return isinstance(extended, CollectiveExtended) and extended.job_ops.num_replicas > 1


def strategy_of(model: Any) -> Any:
    """The model's strategy if `is_collective`, else None."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy if is_collective(strategy) else None


def any_strategy_of(model: Any) -> Any:
    """The model's strategy if it is ours, even with one replica, else None."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy if isinstance(getattr(strategy, "extended", None), CollectiveExtended) else None


def replica_context() -> CollectiveReplicaContext | None:
    context = tf.distribute.get_replica_context()
    return context if context and is_collective(context.strategy) else None
