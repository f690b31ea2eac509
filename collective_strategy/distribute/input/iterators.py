"""Gives the package's distributed iterators what Python and AutoGraph expect of an iterator."""

from collections.abc import Iterator

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input.cells import Cell

_MOST_UNROLLED_STEPS = 500


class BaseIterator(tf.distribute.DistributedIterator, tf.train.experimental.PythonState):
    """A distributed iterator that can be in a checkpoint. Subclasses have `get_next`."""

    _unrolled_steps: int | None = None  # In a Python loop over it that is being traced.

    def __iter__(self) -> "BaseIterator":
        self._unrolled_steps = None if tf.executing_eagerly() else 0
        return self

    def __next__(self) -> Nest:
        if self._unrolled_steps is not None and not tf.executing_eagerly():
            self._unrolled_steps += 1
            if self._unrolled_steps > _MOST_UNROLLED_STEPS:
                raise ValueError(
                    "A Python loop over a distributed iterator is being traced, and would never "
                    "end. In a tf.function with AutoGraph, write `for batch in iterator` or "
                    "`for step, batch in enumerate(iterator)`."
                )
        try:
            return self.get_next()
        except tf.errors.OutOfRangeError:
            raise StopIteration from None


class _Enumerated(tf.distribute.DistributedIterator):
    """Numbers an iterator's steps in a graph. AutoGraph makes a `while` of a loop over it."""

    def __init__(self, iterator: BaseIterator, start: int | tf.Tensor) -> None:
        self._iterator = iterator
        self._count = Cell.holding(tf.cast(start, tf.int64), tf.int64)

    def __next__(self) -> tuple[tf.Tensor, Nest]:
        return self._take_number(), next(self._iterator)

    def __iter__(self) -> "_Enumerated":
        iter(self._iterator)
        return self

    def get_next_as_optional(self) -> "_Numbered":
        return _Numbered(self._take_number(), self._iterator.get_next_as_optional())

    def _take_number(self) -> tf.Tensor:
        with tf.device(HOST):
            number = tf.reshape(self._count.read(), [])
            self._count.write(number + 1)
        return number


class _Numbered:
    """The part of an Optional that AutoGraph uses, with a step's number before its value."""

    def __init__(self, number: tf.Tensor, step: tf.experimental.Optional) -> None:
        self._number, self._step, self.has_value = number, step, step.has_value

    def get_value(self) -> tuple[tf.Tensor, Nest]:
        return self._number, self._step.get_value()


def _enumerate(iterator: BaseIterator, start: int) -> Iterator[tuple[int | tf.Tensor, Nest]]:
    return (enumerate if tf.executing_eagerly() else _Enumerated)(iterator, start)


_tf.enumerate_registry.register(BaseIterator, _enumerate)
