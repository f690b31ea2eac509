"""Runs an eager op as a function of its own, for processes with GPUs.

There, TensorFlow moves the inputs and outputs of all eager ops between host and GPU through one
shared table. Two threads' ops can then get each other's tensors, and a collective's lane is one of
those. Each call of a function has a table to itself.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf

_INPUTS = ("token", "lane", "path", "tensor", "tensors", "splits", "problem", "message", "sent")
Op = Callable[..., Sequence[tf.types.experimental.TensorLike]]  # One of `raw_ops`.


def run_in_isolation(
    op: Op, device: str, **arguments: "tf.types.experimental.TensorLike"
) -> list[tf.Tensor | list[tf.Tensor]]:
    """Does what `op(**arguments)` would on `device`, also to a GradientTape."""
    flat: list[tf.Tensor] = []
    for name in _input_names(op):
        given = arguments.pop(name)
        flat += map(tf.convert_to_tensor, given if name == "tensors" else [given])
    dtypes = tuple(each.dtype for each in flat)
    function, op_type = _trace(op, device, dtypes, _tf.context.context_safe(), **arguments)
    with _tf.record.stop_recording():
        outputs = function._call_flat(flat, [])
    attributes = tuple(item for pair in arguments.items() for item in pair)
    tf.__internal__.record_gradient(op_type, flat, attributes, tf.nest.flatten(outputs))
    return outputs


@functools.cache
def _input_names(op: Op) -> tuple[str, ...]:
    return tuple(name for name in inspect.signature(op).parameters if name in _INPUTS)


@functools.lru_cache(maxsize=4096)
def _trace(
    op: Op, device: str, dtypes: tuple[tf.DType, ...], context: Hashable, **attributes: Hashable
) -> tuple[tf.types.experimental.ConcreteFunction, str]:
    del context  # Only part of the key: functions do not outlive a reset of the eager context.

    def call(*flat: tf.Tensor) -> list[tf.Tensor | list[tf.Tensor]]:
        is_pack = "tensors" in _input_names(op)
        with tf.device(None), tf.device(device):
            return list(op(*flat[:3], *([flat[3:]] if is_pack else flat[3:]), **attributes))

    function = tf.compat.v1.wrap_function(call, [tf.TensorSpec(None, each) for each in dtypes])
    [op_type] = {op.type for op in function.graph.get_operations() if "queue" in op.node_def.attr}
    return function, op_type
