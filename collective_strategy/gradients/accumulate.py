"""Adds gradients up over several backward passes, so that they are reduced only once."""

from collections.abc import Callable, Hashable, Sequence

import tensorflow as tf


class Accumulator:
    """Counts backward passes, and keeps a tensor for each variable from one to the next.

    Args:
        passes: How many make one step.
    """

    def __init__(self, passes: int) -> None:
        self.passes = passes
        self._counter: tf.Variable = None  # The passes since the last step. Made with the slots.
        self._slots: dict[Hashable, tf.Variable] = {}

    def add(
        self,
        gradients: Sequence[tf.Tensor],
        variables: Sequence[tf.Variable],
        reduce: Callable[[list[tf.Tensor]], list[tf.Tensor]],
    ) -> list[tf.Tensor]:
        """Counts a pass. Returns the sums so far, or after a step's last pass `reduce` of them."""
        slots = self.slots_for(variables)
        sums = [slot + gradient for slot, gradient in zip(slots, gradients, strict=True)]

        def finish() -> list[tf.Tensor]:
            totals = reduce(sums)
            with tf.control_dependencies(totals):  # A v1 graph might clear them before it reads.
                cleared = [_clear(slot) for slot in slots]
            with tf.control_dependencies(cleared):
                return [tf.identity(each) for each in totals]

        def keep() -> list[tf.Tensor]:
            return [tf.identity(slot.assign(each)) for slot, each in zip(slots, sums, strict=True)]

        return tf.cond(self.count_pass(), finish, keep)

    def count_pass(self) -> tf.Tensor:
        """Counts one pass, and returns whether it completes a step."""
        return tf.equal(self._counter.assign((self._counter + 1) % self.passes), 0)

    def is_between_steps(self) -> tf.Tensor:
        """Whether no pass has been counted since the last step was completed."""
        return tf.equal(self._counter.read_value(), 0)

    def slots_for(self, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
        """Returns a variable of the same shape for each, which starts at zero."""
        with tf.init_scope():
            if self._counter is None:
                self._counter = _local_variable(tf.TensorShape([]), tf.int32)
            for each in variables:
                if each.ref() not in self._slots:
                    self._slots[each.ref()] = _local_variable(each.shape, each.dtype.base_dtype)
        return [self._slots[each.ref()] for each in variables]

    def reset(self) -> list[tf.Variable]:
        """Forgets the passes since the last step. Returns the assignments, for a v1 graph."""
        return [_clear(each) for each in (self._counter, *self._slots.values()) if self._slots]


def _clear(variable: tf.Variable) -> tf.Variable:
    return variable.assign(tf.zeros(variable.shape, variable.dtype))


def _local_variable(shape: tf.TensorShape, dtype: tf.DType) -> tf.Variable:
    """Makes a variable that is neither broadcast nor saved."""
    return tf.compat.v1.Variable(
        lambda: tf.zeros(shape, dtype),
        trainable=False,
        collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
        name="aggregation",
        use_resource=True,
    )
