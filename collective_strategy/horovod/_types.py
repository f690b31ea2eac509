"""Names the kinds of argument that Horovod's API takes."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias, TypeVar

import keras
import tensorflow as tf

from collective_strategy.cross_device.values import TensorLike
from collective_strategy.gradients.compression import Compressor

Object = TypeVar("Object")  # Anything that can be pickled.

# `tf.keras` is tf_keras under TF_USE_LEGACY_KERAS=1, and otherwise Keras 3.
Model: TypeAlias = keras.Model | tf.keras.Model
KerasOptimizer: TypeAlias = keras.Optimizer | tf.keras.optimizers.Optimizer
Optimizer: TypeAlias = KerasOptimizer | tf.compat.v1.train.Optimizer
Layer: TypeAlias = keras.Layer | tf.keras.layers.Layer
Layers: TypeAlias = Layer | Sequence[Layer]
Logs: TypeAlias = dict[str, TensorLike]  # What Keras gives a callback.

Session: TypeAlias = tf.compat.v1.Session
Variable: TypeAlias = tf.Variable | keras.Variable
Source: TypeAlias = Variable | tf.Tensor  # What a gradient is taken with respect to.
CompressorLike: TypeAlias = type[Compressor] | Compressor
# A number of packs, or the variables whose gradients make up each pack.
Packs: TypeAlias = int | list[list[Variable]]


class ObjectBroadcast(Protocol):
    """Returns the root's object on every rank, as `broadcast_object` does."""

    def __call__(self, obj: Object, /) -> Object: ...
