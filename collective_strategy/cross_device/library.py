"""Loads the ops."""

import ctypes

import tensorflow as tf

from collective_strategy import _build
from collective_strategy.compat import _tf
from collective_strategy.cross_device import gpu_scatters

_PATH = str(_build.PACKAGE / "libcollective_ops.so")

raw_ops = tf.load_op_library(_PATH)

# On import, because a kernel that runs before the first strategy would settle it.
gpu_scatters.order_segment_reductions()


def order_scatters() -> None:
    """Makes a variable take repeated rows in a fixed order, so that replicas round alike."""
    # Placement follows the CPU kernels' priority, and would draw a v1 graph's variables off a GPU.
    if _tf.context.context().get_visible_devices("GPU"):
        gpu_scatters.merge_before_scatters()
    else:
        ctypes.CDLL(_PATH).CollectiveStrategyOrderScatters()
