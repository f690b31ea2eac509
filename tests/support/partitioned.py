"""Runs a step through the partitioner, and compares it with the same step on the whole batch."""

import logging

import numpy as np
import tensorflow as tf

from collective_strategy import logs
from collective_strategy.distribute.input.global_batch import read_batch
from collective_strategy.partition import PartitionedFunction


def batch_of(strategy, data, any_rows=False):
    """With `any_rows`, the step is traced for an unknown number of rows, as after a short batch."""
    batch = read_batch(strategy.extended.cross_device_ops, iter([data]))
    if any_rows:
        specs = [each._unbatch()._batch(None) for each in batch.specs()]
        batch.specs = lambda: specs
    return batch


def with_gradients(function, *variables):
    """A step that gives the function's outputs, and gradients for its input and the variables."""

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = tf.nest.flatten(function(x))
            real = [tf.cast(each, tf.float64) for each in outputs if each.dtype.is_floating]
            # Not a sum of terms, so that each row's gradient depends on all rows.
            terms = [tf.reduce_sum(tf.sin(each)) for each in real]
            loss = tf.asinh(tf.add_n(terms or [tf.zeros([], tf.float64)]))
        gradients = tape.gradient(loss, [x, *variables], unconnected_gradients="zero")
        return outputs + list(map(tf.convert_to_tensor, gradients))

    return step


def assert_same(found, expected, tolerance=1e-8):
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (index, got, want)
        if want.dtype.is_floating or want.dtype.is_complex:
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"output {index}")
        else:
            np.testing.assert_array_equal(got, want, err_msg=f"output {index}")


def compare(strategy, step, batches, any_rows=False, tolerance=1e-8, is_compiled=False):
    """Returns the plan for the last batch."""
    function = PartitionedFunction(strategy, step, is_compiled)
    for data in map(tf.constant, batches):
        assert_same(function(batch_of(strategy, data, any_rows)), step(data), tolerance)
    return function.last_plan


class Messages(logging.Handler):
    """Collects what the package logs, even if it has said so before."""

    def __enter__(self):
        self.found = []
        logs.warn_once.cache_clear()
        logging.getLogger("collective_strategy").addHandler(self)
        return self.found

    def __exit__(self, *_):
        logging.getLogger("collective_strategy").removeHandler(self)

    def emit(self, record):
        self.found.append(record.getMessage())
