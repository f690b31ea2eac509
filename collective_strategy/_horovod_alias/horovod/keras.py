"""Replaces itself with `collective_strategy.horovod.keras`."""

from ._modules import alias
from .tensorflow import keras

alias(__name__, keras)
