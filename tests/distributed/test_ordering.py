"""Calls meet their own counterparts, however they are scheduled."""

import concurrent.futures
import threading
import time

import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from tests.support.layouts import check_replicas, on_each_worker, replica_id, session


def total(value):
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


def late(value, slow):
    def pause(x, slow):
        time.sleep(0.2 * float(slow))
        return x

    value = tf.cast(value, tf.float32)
    return tf.ensure_shape(tf.numpy_function(pause, [value, slow], tf.float32, stateful=False), [])


def race():
    """Two tensors of one shape, which become ready in opposite orders on odd and even replicas."""
    return total(late(1.0, replica_id() % 2)), total(late(100.0, 1 - replica_id() % 2))


class OrderingTest(parameterized.TestCase):
    @on_each_worker(mode=["function", "graph"])
    def test_same_shaped_tensors_are_not_swapped(strategy, mode):
        count = strategy.num_replicas_in_sync
        check_replicas(strategy, mode, race, lambda _: [count, 100 * count])

    @on_each_worker(["2x1", "1x2"])
    def test_two_calls_of_a_function_in_a_v1_graph(strategy):
        def step():
            summed = tf.function(total)
            return summed(late(1.0, replica_id())), summed(late(100.0, 1 - replica_id()))

        check_replicas(strategy, "graph", step, lambda _: [2, 200])

    @on_each_worker()
    def test_a_v1_graph_runs_only_what_is_fetched(strategy):
        with session() as sess:
            never_fed = tf.compat.v1.placeholder(tf.float32, [])
            _, wanted = strategy.run(lambda: (total(never_fed), total(1.0)))
            first = strategy.experimental_local_results(wanted)[0]
            assert sess.run(first) == strategy.num_replicas_in_sync

    @on_each_worker(["2x1"])
    def test_v1_workers_that_fetch_different_ops_are_told(_):
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=2)
        strategy = CollectiveStrategy(communication_options=options)
        with session() as sess:
            both = strategy.run(lambda: (total(1.0), total(100.0)))
            with pytest.raises(
                tf.errors.InvalidArgumentError, match="graph op 1; rank 1 in graph op 2"
            ):
                sess.run(both[strategy.rank])

    @on_each_worker(mode=["function", "graph"])
    def test_loops_and_conditions(strategy, mode):
        def step():
            def body(i, trail):
                own = late(tf.cast(i, tf.float32), replica_id() % 2 / 10)
                summed = tf.cond(tf.equal(i % 2, 0), lambda: total(own), lambda: -total(own))
                return i + 1, 100 * trail + summed

            return tf.while_loop(lambda i, _: i < 4, body, (1, 0.0))[1]

        check_replicas(strategy, mode, step, lambda _: [-9803 * strategy.num_replicas_in_sync])

    @on_each_worker(["2x1"])
    def test_nested_v1_loops(strategy):
        def loop(body):
            return tf.while_loop(
                lambda i, _: i < 2, lambda i, sofar: (i + 1, 1000 * sofar + body(i)), (0, 0.0)
            )[1]

        def inner(value):
            return loop(lambda j: total(value) * tf.cast(j, tf.float32))

        def step(inner):
            return loop(lambda i: inner(late(1 + 9 * i, tf.equal(i, strategy.rank))))

        with session(), pytest.raises(NotImplementedError, match="nested loops"):
            strategy.run(step, (inner,))
        check_replicas(strategy, "graph", lambda: step(tf.function(inner)), lambda _: [2020])

    @on_each_worker(traced=[False, True])
    def test_two_threads_that_start_in_opposite_orders(strategy, traced):
        def step(value):
            return strategy.experimental_local_results(strategy.run(total, (value,)))[0]

        if traced:
            step = tf.function(step).get_concrete_function(tf.constant(0.0))
        results = {}

        def work(value, delay):
            time.sleep(delay)
            results[value] = [float(step(tf.constant(value))) for _ in range(20)]

        threads = [
            threading.Thread(
                target=work, args=(value, 0.1 * ((i + strategy.rank) % 2)), name=f"t{i}"
            )
            for i, value in enumerate([1.0, 100.0])
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        count = strategy.num_replicas_in_sync
        assert results == {1.0: [count] * 20, 100.0: [100 * count] * 20}

    @on_each_worker(["2x1"])
    def test_nameless_pool_threads_are_refused(strategy):
        both_started = threading.Barrier(2)

        def task(value):
            both_started.wait()
            return strategy.run(total, (value,))

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            for future in [pool.submit(task, value) for value in (1.0, 100.0)]:
                assert "a name for the task" in str(future.exception())

    @on_each_worker(["2x1", "2x2"])
    def test_workers_may_trace_differently(strategy):
        def step():
            return strategy.experimental_local_results(strategy.run(race))[0]

        if strategy.is_chief:
            tf.function(step).get_concrete_function()
            step = tf.function(step)
        count = strategy.num_replicas_in_sync
        assert [float(each) for each in step()] == [count, 100 * count]

    @on_each_worker(["1x2"], nested=[False, True])
    def test_side_effects_around_a_collective_do_not_deadlock(strategy, nested):
        def step():
            own = tf.numpy_function(lambda: 1.0, [], tf.float64)
            summed = tf.cond(own > 0, lambda: total(own), lambda: own) if nested else total(own)
            return tf.numpy_function(lambda x: x, [summed], tf.float64)

        check_replicas(strategy, "function", step, lambda _: [2])

    @on_each_worker(["2x1", "1x2"], mode=["function", "graph"])
    def test_gradients_through_a_nested_function(strategy, mode):
        def step():
            x = tf.constant([1.0, 100.0])
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tf.function(lambda x: total(x[0]) ** 2 + total(x[1]) ** 2)(x)
            return tape.gradient(y, x)

        check_replicas(strategy, mode, step, lambda _: [[8, 800]])
        if len(strategy.extended.worker_devices) == 1:
            check_replicas(strategy, "eager", step, lambda _: [[8, 800]])

    @on_each_worker(["1x2"])
    def test_a_function_called_by_eager_replicas_is_refused(strategy):
        inner = tf.function(lambda: total(1.0))
        with pytest.raises(RuntimeError, match=r"Pass the tf\.function itself"):
            strategy.run(lambda: inner())
        assert [float(each) for each in strategy.run(inner).values] == [2, 2]
