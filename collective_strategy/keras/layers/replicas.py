"""Patches the state, random seeds and embedding lookups of layers, to work in replicas."""

import functools
from collections.abc import Callable

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.mirrored import MirroredVariable, updates_agree
from collective_strategy.embedding import ShardedTable
from collective_strategy.keras.context import replica_context

# Far larger than the gaps between the seeds that people give their layers.
_SEED_STRIDE = 1_000_003


def keep_tensors_apart(original: Original, layer: keras.Layer) -> None:
    """Gives each local replica its own view of a layer's losses and stored tensors.

    Local replicas take turns with one layer object, which holds the losses of its last call and any
    tensor that it stored on itself. The patch is where Keras clears the losses, as a model's call
    begins.
    """
    original(layer)
    if context := replica_context():
        context.keep_across_turns(id(layer), functools.partial(_save_tensors, layer))


def _save_tensors(layer: keras.Layer) -> Callable[[], None]:
    """Returns a function that puts the layer's losses and tensors back as they are now."""
    losses = list(layer._losses)
    stored = {name: value for name, value in vars(layer).items() if isinstance(value, tf.Tensor)}

    def restore() -> None:
        layer._losses[:] = losses
        vars(layer).update(stored)

    return restore


def offset_seed(
    original: Original, generator: keras.random.SeedGenerator, *args: object, **kwargs: object
) -> tf.Tensor:
    """Makes a seed generator give each replica another seed, by adding an offset for its rank.

    The state stays mirrored, so a checkpoint suits any number of replicas.
    """
    seed, context = original(generator, *args, **kwargs), replica_context()
    if context and tf.is_tensor(seed) and not updates_agree():
        seed += tf.constant([context.launcher.rank * _SEED_STRIDE % 2**30, 0], seed.dtype)
    return seed


def leave_key_alone(
    original: Original, generator: tf.random.Generator, key: tf.Tensor
) -> tf.Tensor:
    """Keeps a tf.random.Generator from mixing in the replica's number in a partitioned step.

    A generator from the scope would do so, and then draw other numbers than on one device.
    """
    return key if partition.strategy_in_step() else original(generator, key)


def read_rows(
    _: None, variable: keras.Variable, indices: TensorLike, name: str | None = None
) -> tf.Tensor:
    """Adds `sparse_read` to Keras's variables, so that a lookup reads only the rows it needs.

    tf.gather tries this method first, and on AttributeError reads the whole table.
    """
    table = variable._value if isinstance(variable._value, ShardedTable) else variable.value
    if not isinstance(table, MirroredVariable | ShardedTable):
        raise AttributeError("sparse_read")
    return table.sparse_read(indices, name)
