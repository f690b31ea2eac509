"""Notices when code that is given some rows of a table sums over them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf

_REDUCTIONS = {"Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm"}


@contextlib.contextmanager
def watching_ops(
    note: Callable[[str, Sequence[tf.Tensor], Sequence[tf.Tensor]], None],
) -> Iterator[None]:
    """Calls `note` with the type, inputs and outputs of each op that this thread makes."""

    def callback(
        kind: str | bytes,
        inputs: Sequence[tf.Tensor],
        _: object,
        outputs: Sequence[tf.Tensor],
        *more: object,
        **named: object,
    ) -> None:
        note(tf.compat.as_str(kind), inputs, outputs)

    # Replica threads start out sharing their caller's list, so this thread gets a new one.
    state = _tf.context.context()._thread_local_data
    others = state.op_callbacks
    state.op_callbacks = list(others)
    _tf.add_op_callback(callback)
    try:
        yield
    finally:
        state.op_callbacks = others


def crosses_rows(kind: str, inputs: Sequence[tf.Tensor]) -> bool:
    """Returns whether an op of this type and with these inputs may reduce over the first axis."""
    return kind in _REDUCTIONS and _takes_first_axis(inputs[0], inputs[1:])


def _takes_first_axis(tensor: tf.Tensor, axes: Sequence[tf.Tensor]) -> bool:
    known = tf.get_static_value(axes[0]) if axes and tf.is_tensor(axes[0]) else axes
    rank = tensor.shape.rank if tf.is_tensor(tensor) else None
    return known is None or any(axis in (0, -(rank or 0)) for axis in np.ravel(known))
