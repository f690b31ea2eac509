"""Warns a newcomer whose `tf.function` uses weights that are not yet the job's.

Variables notice eager reads themselves. A traced function reads them without running any Python.
"""

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.regrouping import has_stale_weights, warn_of_stale_read
from collective_strategy.distribute.mirrored import LikePlainVariable


def call_function(
    original: Original,
    function: tf.types.experimental.ConcreteFunction,
    *args: object,
    **kwargs: object,
) -> object:
    """Replaces the method through which every `tf.function` is called."""
    if has_stale_weights() and tf.executing_eagerly():
        # `function.variables` would raise if one has been deleted, though the call may succeed.
        used = (_tf.distribute_utils.value_container(x()) for x in function.graph._weak_variables)
        for group in {
            x.distribute_strategy.group for x in used if isinstance(x, LikePlainVariable)
        }:
            warn_of_stale_read(group)
    return original(function, *args, **kwargs)
