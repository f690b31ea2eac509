"""Sparse updates: replicas that apply the same rows must end with the same bits."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
from collective_strategy.compat import _tf
from tests.support.horovod_workers import on_ranks
from tests.support.layouts import on_each_worker, session

ORACLES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
INEXACT = [tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128]
ROWS, WIDTH, UPDATES = 50, 64, 20_000  # Enough updates for several threads.


def make_sgd(family):
    if family == "legacy":
        import tf_keras

        return tf_keras.optimizers.legacy.SGD(1.0)
    v1 = tf.compat.v1.train.GradientDescentOptimizer
    return v1(1.0) if family == "v1" else keras.optimizers.SGD(1.0)


def repeated_rows(seed, count=UPDATES):
    random = np.random.default_rng(seed)
    return random.normal(size=(count, WIDTH)).astype("float32"), random.integers(ROWS, size=count)


def subtracted_in_order(seeds, scale=1.0):
    table = np.zeros((ROWS, WIDTH), "float32")
    for values, ids in map(repeated_rows, seeds):
        np.subtract.at(table, ids, values * np.float32(scale))
    return table


def scatter(kind, variable, ids, updates):
    op = getattr(tf.raw_ops, f"ResourceScatter{kind.title()}")
    return op(resource=variable.handle, indices=ids, updates=updates)


class TrainingTest(parameterized.TestCase):
    @on_each_worker(["1x2", "2x1"], family=["keras", "legacy", "v1"])
    def test_every_copy_takes_repeated_rows_in_order(strategy, family):
        with strategy.scope():
            # With so many unused rows, the gradient does not travel dense.
            table = tf.Variable(tf.zeros([ROWS + 3 * len(repeated_rows(0)[1]), WIDTH]))
            optimizer = make_sgd(family)
        rows = strategy.experimental_distribute_values_from_function(
            lambda place: tuple(map(tf.constant, repeated_rows(place.replica_id_in_sync_group)))
        )

        def step(values, ids):
            optimizer.apply_gradients([(tf.IndexedSlices(values, ids, tf.shape(table)), table)])

        tf.function(lambda rows: strategy.run(step, rows))(rows)
        for copy in table.values:
            np.testing.assert_array_equal(copy[:ROWS], subtracted_in_order(range(2)))

    @on_ranks([2])
    def test_so_does_a_horovod_script(rank, size):
        table = tf.Variable(tf.zeros([ROWS, WIDTH]))
        own = tf.IndexedSlices(*map(tf.constant, repeated_rows(rank)), tf.shape(table))
        table.scatter_sub(hvd.allreduce(own))
        np.testing.assert_array_equal(table, subtracted_in_order(range(size), 1 / size))


class KernelTest(parameterized.TestCase):
    @on_each_worker(["1x2"], kind=list(ORACLES))
    def test_shapes_and_dtypes(_, kind):
        random = np.random.default_rng(0)
        shapes = [([5], [9]), ([5, 3], []), ([5, 2, 3], [4, 2]), ([5, 0], [3]), ([0, 3], [0])]
        for dtype, id_type, (table_shape, ids_shape), scalar in itertools.product(
            INEXACT, ["int32", "int64"], shapes, [False, True]
        ):
            ids = random.integers(5, size=ids_shape, dtype=id_type)
            expected, updates = (
                np.asarray(random.uniform(0.5, 2, shape), dtype.as_numpy_dtype)
                for shape in (table_shape, [] if scalar else ids_shape + table_shape[1:])
            )
            table = tf.Variable(expected.copy())
            scatter(kind, table, ids, updates)
            ORACLES[kind].at(expected, ids, updates)
            if dtype.is_complex:  # Libraries differ in how they round a quotient.
                np.testing.assert_allclose(table, expected, rtol=1e-6)
            else:
                np.testing.assert_array_equal(table, expected)

    @on_each_worker(["1x2"], resource=[False, True])
    def test_a_v1_graph(_, resource):
        with session() as sess:
            table = tf.compat.v1.Variable(tf.zeros([ROWS, WIDTH]), use_resource=resource)
            values, ids = repeated_rows(0)
            updated = tf.compat.v1.scatter_sub(table, ids, values)
            unset = tf.errors.NotFoundError if resource else tf.errors.FailedPreconditionError
            with pytest.raises(unset):
                sess.run(updated)
            sess.run(table.initializer)
            np.testing.assert_array_equal(sess.run(updated), subtracted_in_order([0]))

    @on_each_worker(["1x2"])
    def test_reads_and_the_initial_value_keep_their_contents(_):
        start = tf.zeros([2, 3])
        table, reads = tf.Variable(start), []
        for _ in range(3):
            reads.append(table.read_value())
            scatter("add", table, [1], 1.0)
        assert [float(each[1, 0]) for each in (start, *reads, table)] == [0, 0, 1, 2, 3]

    @on_each_worker(["1x2"])
    def test_a_bad_update_changes_nothing(_):
        _tf.context.context().clear_kernel_cache()  # This worker may have run with no strategy.
        table = tf.Variable(tf.ones([4, 2]))
        for kind, ids, updates, message in [
            ("add", [0, 4], tf.ones([2, 2]), r"indices\[1\] = 4 is not in \[0, 4\)"),
            ("sub", [0, -1], 1.0, r"indices\[1\] = -1 is not in \[0, 4\)"),
            ("add", [0, 1], tf.ones([2, 3]), r"Updates of shape \[2,3\] do not fit"),
            ("add", [0, 1], tf.ones([1, 2]), r"Updates of shape \[1,2\] do not fit"),
            ("mul", [0, 1], tf.ones([2]), r"Updates of shape \[2\] do not fit"),
            ("add", [0], tf.ones([1, 2], tf.float64), "variable of float got updates of double"),
            ("div", [0], [[2.0, 0.0]], "a divisor of 0"),
        ]:
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                scatter(kind, table, ids, updates)
        np.testing.assert_array_equal(table, np.ones([4, 2]))
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"a variable of shape \[\]"):
            scatter("add", tf.Variable(1.0), [0], 1.0)
