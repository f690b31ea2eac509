"""Makes sparse updates round alike on every replica, so that a variable's copies do not drift.

TensorFlow's kernels combine a repeated row's updates in no set order. On a CPU, our own kernels
take their place (native/tensorflow/ordered_scatter.cc). On a GPU, each row's updates are first
combined by a segment reduction that has a fixed order, so that the scatter sees every row once.
"""

import ctypes
import inspect
import os
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf, patching
from collective_strategy.compat.patches import Occasion
from collective_strategy.cross_device import library

_Rows: TypeAlias = tuple[tf.Tensor, tf.Tensor]  # Indices, and their updates.


def order_segment_reductions() -> None:
    """Has GPUs sort before a segment reduction, which also makes a sparse gradient dense.

    TensorFlow reads the variable once, for its first such kernel.
    """
    if tf.config.get_visible_devices("GPU"):
        os.environ.setdefault("TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS", "1")


def order_scatters() -> None:
    """Makes every variable of this process take repeated rows in a fixed order from now on."""
    # Placement follows the CPU kernels' priority, and would draw a v1 graph's variables off a GPU.
    if tf.config.get_visible_devices("GPU"):
        patching.install(Occasion.GPU_SCATTERS)
    else:
        ctypes.CDLL(library.PATH).CollectiveStrategyOrderScatters()


def merge(
    kind: str, original: patching.Original, /, *args: object, **kwargs: object
) -> tf.Tensor | tf.Operation | None:
    """Calls a scatter, such as "scatter_nd_add", with each repeated row's updates combined."""
    multiplies = kind.endswith(("mul", "div"))
    combine = tf.math.unsorted_segment_prod if multiplies else tf.math.unsorted_segment_sum
    find_unique = _unique_coordinates if "_nd_" in kind else _unique_rows
    # XLA compiles a segment reduction to a scatter as well, so merging would gain nothing.
    if not tf.executing_eagerly() and _tf.in_xla_context(tf.compat.v1.get_default_graph()):
        return original(*args, **kwargs)
    arguments = inspect.signature(original).bind(*args, **kwargs).arguments
    variable_dtype = getattr(arguments.get("ref"), "dtype", tf.resource).base_dtype
    hint = None if variable_dtype == tf.resource else variable_dtype
    updates = tf.convert_to_tensor(arguments["updates"], dtype_hint=hint)
    # Integers give one result in any order, and so does a scalar, which every index repeats.
    if updates.shape.rank == 0 or not (updates.dtype.is_floating or updates.dtype.is_complex):
        return original(*args, **kwargs)
    indices = tf.convert_to_tensor(arguments["indices"], dtype_hint=tf.int32)

    def merged() -> _Rows:
        unique, positions = find_unique(indices)
        return unique, combine(updates, positions, tf.shape(unique)[0])

    if updates.shape.rank is None:
        rows = tf.cond(tf.rank(updates) > 0, merged, lambda: (indices, updates))
    else:
        rows = merged()
    arguments["indices"], arguments["updates"] = rows
    return original(**arguments)


def _unique_rows(indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct indices, and each given one's position among them."""
    unique, positions = tf.unique(tf.reshape(indices, [-1]))
    return unique, tf.reshape(positions, tf.shape(indices))


def _unique_coordinates(indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The same for indices whose last axis holds coordinates."""
    if indices.shape.rank == 1 and tf.executing_eagerly():
        indices = indices[:, None]  # As the kernel reads them.
    shape = tf.shape(indices)
    listed = tf.reshape(indices, [tf.reduce_prod(shape[:-1]), shape[-1]])
    # Only the CPU has this kernel, and a v1 session may not allow soft placement.
    with tf.compat.v1.colocate_with(None, ignore_existing=True), tf.device("/device:CPU:0"):
        unique, positions = tf.raw_ops.UniqueV2(x=listed, axis=[0])
    return unique, tf.reshape(positions, shape[:-1])
