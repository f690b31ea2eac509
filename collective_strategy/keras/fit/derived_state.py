"""Keeps up to date the tensors that a Normalization layer derives from its variables."""

import weakref
from collections.abc import Iterable

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original

_layers: "weakref.WeakSet[keras.layers.Normalization]" = weakref.WeakSet()


def note_layer(original: Original, layer: keras.layers.Normalization) -> None:
    """Remembers a layer as it derives its tensors, for `refresh` to find."""
    _layers.add(layer)
    original(layer)


def refresh(changed: Iterable[tf.Variable], older: Iterable[keras.Layer] = ()) -> None:
    """Derives the tensors anew where a variable has taken rank 0's value.

    Args:
        older: Layers that may have been built before the first strategy was made.
    """
    ids = set(map(id, changed))
    for layer in {*_layers, *older} if ids else ():
        derives = isinstance(layer, keras.layers.Normalization)
        if derives and any(id(each._value) in ids for each in layer.variables):
            layer.finalize_state()
