"""Hooks into layers: their state, random seeds and embedding lookups."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.distribute.variables import MirroredVariable
from collective_strategy.embedding import ShardedTable
from collective_strategy.keras.context import replica_context

# Far larger than the gaps between the seeds that people give their layers.
_SEED_STRIDE = 1_000_003


def keep_tensors_apart(original: Original, layer: Any) -> None:
    """Local replicas take turns with one layer object, which holds the losses of its last call
    and any tensor that it stored on itself. Keras clears the losses as a model's call begins."""
    original(layer)
    if context := replica_context():
        context.before_pause[id(layer)] = functools.partial(_save_tensors, layer)


def _save_tensors(layer: Any) -> Callable[[], None]:
    losses = list(layer._losses)
    stored = {name: value for name, value in vars(layer).items() if isinstance(value, tf.Tensor)}

    def restore() -> None:
        layer._losses[:] = losses
        vars(layer).update(stored)

    return restore


def offset_seed(original: Original, generator: Any, *args: Any, **kwargs: Any) -> Any:
    """The state stays mirrored, so a checkpoint suits any number of replicas."""
    seed, context = original(generator, *args, **kwargs), replica_context()
    if context and tf.is_tensor(seed) and not context.updates_agree:
        seed += tf.constant([context.launcher.rank * _SEED_STRIDE % 2**30, 0], seed.dtype)
    return seed


def leave_key_alone(
    original: Original, generator: tf.random.Generator, key: tf.Tensor
) -> tf.Tensor:
    """A generator from the scope mixes in the replica's number, which one device would not."""
    return key if partition.strategy_in_step() else original(generator, key)


def read_rows(_: None, variable: Any, indices: Any, name: str | None = None) -> tf.Tensor:
    """tf.gather tries this first, and on AttributeError reads the whole table."""
    table = variable._value if isinstance(variable._value, ShardedTable) else variable.value
    if not isinstance(table, MirroredVariable | ShardedTable):
        raise AttributeError("sparse_read")
    return table.sparse_read(indices, name)
