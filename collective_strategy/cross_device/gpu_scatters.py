"""Makes sparse updates round alike on every GPU.

GPU kernels combine a repeated row's updates with atomics, in no set order, so replicas that apply
the same update drift apart. Here each row's updates are first combined by a segment reduction that
has a fixed order, and the scatter then meets every row once.
"""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf, patching

_Rows: TypeAlias = tuple[tf.Tensor, tf.Tensor]  # Indices, and their updates.

# The ops for resource variables and for TensorFlow 1's, without the former's prefix "Resource".
_SCATTERS = {
    "ScatterAdd": "scatter_add",
    "ScatterSub": "scatter_sub",
    "ScatterMul": "scatter_mul",
    "ScatterDiv": "scatter_div",
    "ScatterNdAdd": "scatter_nd_add",
    "ScatterNdSub": "scatter_nd_sub",
}


def order_segment_reductions() -> None:
    """Has GPUs sort before a segment reduction, which also makes a sparse gradient dense.

    TensorFlow reads the variable once, for its first such kernel. CPU kernels ignore it.
    """
    os.environ.setdefault("TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS", "1")


@functools.cache
def merge_before_scatters() -> None:
    """Wraps each op's Python function, in all the modules that hold a copy of it."""
    generated = (_tf.gen_resource_variable_ops, _tf.gen_state_ops)
    public = (tf.raw_ops, tf.compat.v1.raw_ops, tf.compat.v2.raw_ops)
    for op, function in _SCATTERS.items():
        multiplies = op.endswith(("Mul", "Div"))
        combine = tf.math.unsorted_segment_prod if multiplies else tf.math.unsorted_segment_sum
        find_unique = _unique_coordinates if "Nd" in op else _unique_rows
        replacement = functools.partial(_scatter_merged, find_unique, combine)
        for module in (*generated, *public, _tf.resource_variable_ops):
            for name in (op, f"Resource{op}", function, f"resource_{function}"):
                if hasattr(module, name):
                    patching.wrap(module, name, replacement)


def _scatter_merged(
    find_unique: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    combine: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor],
    original: patching.Original,
    *args: object,
    **kwargs: object,
) -> tf.Tensor | tf.Operation | None:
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
