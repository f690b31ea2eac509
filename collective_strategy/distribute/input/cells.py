"""Holds the state of an iterator where both Python and a tf.function can change it."""

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import TensorLike


class Cell:
    """A variable in host memory.

    Unlike a tf.Variable, it can be made in any trace, and no strategy or tape knows of it.
    """

    SPEC = tf.TensorSpec([], tf.resource)

    def __init__(self, handle: tf.Tensor, dtype: tf.DType) -> None:
        self.handle, self._dtype = handle, dtype

    @classmethod
    def holding(cls, value: TensorLike, dtype: tf.DType) -> "Cell":
        with tf.device(HOST):
            name = _tf.context.anonymous_name()
            cell = cls(tf.raw_ops.VarHandleOp(dtype=dtype, shape=None, shared_name=name), dtype)
            cell.write(value)
        return cell

    def read(self) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self._dtype)

    def write(self, value: TensorLike) -> None:
        value = tf.convert_to_tensor(value, self._dtype)
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=value)

    def add(self, value: TensorLike) -> None:
        tf.raw_ops.AssignAddVariableOp(resource=self.handle, value=tf.cast(value, self._dtype))
