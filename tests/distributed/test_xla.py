"""Collectives and Keras steps that XLA compiles."""

import os
import signal
import time
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.partition import PartitionedFunction
from tests.support import layouts
from tests.support.layouts import combinations, local_replicas, on_each_worker, replica_id
from tests.support.parity import assert_matches_one_device
from tests.support.partitioned import assert_same, batch_of
from tests.support.processes import Workers
from tests.support.table_scripts import IDS, LABELS, recommender, scope


def context():
    return tf.distribute.get_replica_context()


def run_compiled(strategy, step, *args):
    results = strategy.run(tf.function(step, jit_compile=True, autograph=False), args)
    return strategy.experimental_local_results(results)


def is_compiled():
    """1 only when XLA's kernels run: they clamp an index where TensorFlow's own would fail."""
    from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

    if not GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):
        return tf.constant(0.0)
    return tf.gather([0.0, 1.0], 5 + tf.cast(tf.random.uniform([]), tf.int32))


class CountCompiled(keras.Layer):
    def build(self, _):
        self.steps = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps.assign_add(is_compiled())
        return x


def compiled_fit(strategy, sparse):
    """The reference is not compiled. Batches have 6, 6 and 1 rows."""
    keras.utils.set_random_seed(0)
    with scope(strategy):
        first = keras.layers.Embedding(23, 2) if sparse else keras.layers.Dense(3, "softsign")
        counter = CountCompiled()
        body = [
            first,
            keras.layers.Flatten(),
            counter,
            keras.layers.Dense(1, activity_regularizer="l2"),
        ]
        model = keras.Sequential([keras.Input((5,)), *body])
        optimizer = keras.optimizers.Adam(0.05, clipnorm=0.5)
        model.compile(optimizer, "mse", metrics=["mae"], jit_compile=strategy is not None)
    x, y = IDS[:13].astype("float32"), LABELS[:13]
    history = model.fit(x, y, 6, 2, 0, validation_data=(x[:6], y[:6]), shuffle=False).history
    if strategy:
        assert model.jit_compile and counter.steps.numpy() == 6
    return (
        history,
        model.predict(x[:7], 6, verbose=0),
        [each.numpy() for each in model.trainable_weights],
    )


class XlaTest(parameterized.TestCase):
    def test_a_compiled_keras_step_matches_one_device(self):
        assert_matches_one_device("2x1", compiled_fit, False)

    @parameterized.parameters(("3x1", False), ("2x2", False), ("3x1", True), ("1x2", True))
    @pytest.mark.slow
    def test_so_it_does_on_other_layouts_and_with_sparse_gradients(self, layout, sparse):
        assert_matches_one_device(layout, compiled_fit, sparse)

    @on_each_worker(["3x1"])
    def test_seeded_draws_are_those_of_one_compiled_device(strategy):
        def step(x):
            draws = tf.random.stateless_normal, tf.random.stateless_uniform
            return [x + draw(tf.shape(x), [1, 2]) for draw in draws]

        x = tf.zeros([7, 3, 5])
        found = PartitionedFunction(strategy, step, is_compiled=True)(batch_of(strategy, x))
        assert_same(found, tf.function(step, jit_compile=True)(x), 1e-6)

    @on_each_worker(["3x1", "2x2"])
    def test_collectives_and_gradients(strategy):
        size = strategy.num_replicas_in_sync

        def step():
            launcher, own = context().launcher, tf.range(size * 2.0) + replica_id()
            with tf.GradientTape() as tape:
                tape.watch(own)
                gathered = context().all_gather(tf.transpose(tf.reshape(own, [2, -1])), 1)
                loss = tf.reduce_sum(gathered**2) + context().all_reduce("MEAN", own)[0]
            return [
                gathered,
                tape.gradient(loss, own),
                *context().all_reduce(
                    "SUM", [tf.cast(own, kind) for kind in ("int64", "bfloat16")]
                ),
                launcher.broadcast(own, size - 1),
                launcher.all_to_all(own)[0],
                launcher.reduce_scatter(own[1:], "max"),
            ]

        plain = strategy.experimental_local_results(
            strategy.run(tf.function(step, autograph=False))
        )
        for found, expected in zip(
            *map(tf.nest.flatten, (run_compiled(strategy, step), plain)), strict=True
        ):
            np.testing.assert_allclose(
                tf.cast(found, "float32"), tf.cast(expected, "float32"), 1e-6
            )

    @on_each_worker(["2x1", "2x2"])
    def test_calls_keep_program_order_through_loops_and_conditions(strategy):
        size = strategy.num_replicas_in_sync

        def step(count):
            found = []
            for index in range(8):  # Same shapes, ready in another order on each replica.
                own = tf.fill([64, 64], float(index))
                for _ in range(6 * ((index + replica_id()) % 2)):
                    own = own @ tf.eye(64)
                found.append(context().all_reduce("SUM", own)[0, 0])
            context().all_reduce("SUM", 100.0)  # Unused, and still made.

            def body(index, total):
                own = tf.cast(index, tf.float32)
                return index + 1, total + tf.cond(
                    index % 2 > 0, lambda: context().all_reduce("SUM", own), lambda: own
                )

            return [*found, tf.while_loop(lambda index, _: index < count, body, (0, 0.0))[1]]

        def run(function):
            return strategy.experimental_local_results(strategy.run(function, (tf.constant(4),)))

        # Only one worker compiles, so XLA's order must be TensorFlow's.
        found = run(tf.function(step, jit_compile=strategy.rank == 0, autograph=False))
        expected = [index * size for index in range(8)] + [2 + 4 * size]
        np.testing.assert_equal(np.array(found), [expected for _ in local_replicas(strategy)])

    @on_each_worker(["2x1"])
    def test_an_early_replica_computes_on_as_a_late_one_does(strategy):
        step = tf.function(lambda x: context().all_reduce("SUM", x) * x, jit_compile=True)
        for late in (0, 1, 0):
            time.sleep(0.05 * (strategy.rank == late))
            subnormal = strategy.run(step, (tf.fill([4], 1e-20),))
            bits = strategy.gather(tf.bitcast(subnormal, tf.int32), 0).numpy()
            assert len(set(bits)) == 1, bits

    @on_each_worker(["2x1"])
    def test_what_xla_cannot_take_is_an_error_on_all_workers(strategy):
        for step, message in [
            (
                lambda x: context().all_gather(x[replica_id() :], 0),
                "needs one length on all replicas",
            ),
            (
                lambda x: context().all_reduce("SUM", x[replica_id() :]),
                r"rank 1 passed float32\[2\]",
            ),
            (lambda x: context().all_gather(tf.where(x > 1), 0), "known only at run time"),
            (lambda x: context().launcher.all_to_all(x, [2, 1]), "the same number of rows"),
        ]:
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                run_compiled(strategy, step, tf.range(3.0))
        model = recommender(strategy)
        model.compile("sgd", "mse", jit_compile=True)
        with pytest.raises(ValueError, match="lookups of a sharded table"):
            model.fit(IDS, LABELS, verbose=0)
        assert run_compiled(strategy, lambda: context().all_reduce("SUM", 1.0)) == (2,)

    @on_each_worker(["1x2"])
    def test_local_replicas_that_could_not_meet_are_refused(strategy):
        def step():
            return context().all_reduce("SUM", 1.0)

        with pytest.raises(NotImplementedError, match="compiles for one device"):
            tf.function(lambda: strategy.run(step), jit_compile=True)()
        one_thread = mock.patch.dict(os.environ, TF_NUM_INTEROP_THREADS="1")
        with one_thread, pytest.raises(RuntimeError, match="need a thread each"):
            run_compiled(strategy, step)

    def test_horovods_api(self):
        def body(_):
            import collective_strategy.horovod as hvd

            hvd.init()
            try:
                return float(
                    tf.function(hvd.allreduce, jit_compile=True)(tf.constant(1.0 + hvd.rank()))
                )
            finally:
                hvd.shutdown()

        self.assertEqual(layouts.run("2x0", body), [1.5, 1.5])

    @combinations(transport=["shm", "ucx"])
    def test_a_lost_peer_is_reported_and_the_library_may_be_loaded_late(self, transport):
        def body():
            tf.function(lambda x: x + 1, jit_compile=True)(tf.constant(1))
            from collective_strategy import CollectiveStrategy

            strategy = CollectiveStrategy(transport=transport)
            with strategy.scope():
                weight = tf.Variable(1.0)

            @tf.function(jit_compile=True)
            def step():
                strategy.run(lambda: weight.assign(context().all_reduce("SUM", weight)))

            step()
            if strategy.rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            with pytest.raises(tf.errors.UnavailableError, match=r"all_reduce #3 .*rank 1"):
                step()
            return float(weight)

        with Workers(2, forked=True) as workers:
            self.assertEqual(workers.run(body), [2, None])
