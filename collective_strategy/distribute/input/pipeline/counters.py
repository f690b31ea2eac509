"""Finds the counters that a pipeline keeps in variables, such as an augmentation layer's seed."""

import contextlib

import tensorflow as tf

from collective_strategy.cross_device.ordering import HOST
from collective_strategy.distribute.input.pipeline.functions import Effect, effects_of
from collective_strategy.distribute.input.pipeline.shuffles import States
from collective_strategy.distribute.input.pipeline.stages import Functions, Stage


class Counters:
    """The variables of integers that a stage which changes any has captured.

    With their values as a pass began, it can be repeated.
    """

    def __init__(self, last: Stage | None = None, functions: Functions | None = None) -> None:
        stages = last.walk() if last and functions else []
        writers = [x for x in stages if functions and Effect.WRITES in effects_of([x], functions)]
        self._handles = [x for each in writers for x in each.tensors if x.dtype == tf.resource]

    def read(self) -> States:
        return [tf.reshape(value, [-1]).numpy().tolist() for _, value in self._variables()]

    def write(self, states: States) -> None:
        for (handle, old), state in zip(self._variables(), states, strict=True):
            with tf.device(handle.device or HOST):
                value = tf.constant(state, old.dtype, old.shape)
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)

    def _variables(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Returns each with its value. A handle does not tell its type, so each is tried."""
        found = []
        for handle in self._handles:
            for dtype in (tf.uint32, tf.int32, tf.int64, tf.uint64):
                with contextlib.suppress(tf.errors.OpError):
                    found.append((handle, tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)))
                    break
        return found
