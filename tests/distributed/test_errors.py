"""Bad input raises on every rank, and names the cause."""

import functools
import time

import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, _build
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.workers import from_each_worker
from tests.support.layouts import (
    ON_GPUS,
    check_replicas,
    evaluate,
    on_each_worker,
    replica_id,
    session,
)

context = tf.distribute.get_replica_context


def total(value):
    return context().all_reduce("SUM", value)


MISTAKES = {
    "shape": (lambda: total(tf.ones([3, 2])), r"float32\[2,3\], rank .* passed float32\[3,2\]"),
    "dtype": (lambda: total(tf.ones([2, 3], tf.float64)), r"passed float64\[2,3\]"),
    "reduction": (lambda: context().all_reduce("MEAN", tf.ones([2, 3])), "asked for the mean"),
    "operation": (lambda: context().all_gather(tf.ones([2, 3]), 0), "called all_gather"),
    "count": (lambda: total([tf.ones([], tf.int32), tf.ones([2, 3])]), "SUM of 2 tensor"),
    "strings": (lambda: total(tf.constant(["a"])), "dtype string is not supported"),
    "axis": (lambda: context().all_gather(tf.ones([2, 3]), 2), "has no axis 2"),
}


class MismatchTest(parameterized.TestCase):
    @on_each_worker(["2x1", "1x2", *ON_GPUS], mode=["eager", "function"])
    def test_one_replicas_mistake_raises_everywhere(strategy, mode):
        for mistake, message in MISTAKES.values():

            def step(mistake=mistake):
                mistake() if replica_id() == 1 else total(tf.ones([2, 3]))

            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                evaluate(mode, lambda step=step: strategy.run(step) or [])
        check_replicas(
            strategy, mode, lambda: total(1.0), lambda _: [strategy.num_replicas_in_sync]
        )

    @on_each_worker(["2x1", "2x2"], transport=["shm", "ucx"], mistake=["alike", "shape"])
    def test_a_shared_error_spares_the_group_with_other_calls_in_flight(outer, transport, mistake):
        """A v1 graph starts all its collectives at once, and cancels the rest when one fails."""
        strategy = CollectiveStrategy(outer.group.devices, transport=transport)
        wrong, message = {
            "alike": MISTAKES["axis"],
            "shape": (lambda: total(tf.ones([1 + replica_id()])), r"passed float32\[2\]"),
        }[mistake]
        with session() as sess:
            number = tf.compat.v1.placeholder(tf.float32, [])
            bad = strategy.experimental_local_results(strategy.run(wrong))
            sums = strategy.run(lambda: [total(number + offset) for offset in range(4)])
            sums = strategy.experimental_local_results(sums)
            for step in range(0, 20, 2):
                with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                    sess.run([sums, bad], {number: step})
                wanted = [(step + 1 + each) * strategy.num_replicas_in_sync for each in range(4)]
                assert sess.run(sums, {number: step + 1}) == (wanted,) * len(sums)

    @on_each_worker(["2x1"])
    def test_a_step_that_fails_on_one_worker_ends_the_group(outer):
        strategy = CollectiveStrategy()
        with session() as sess:
            waiting = strategy.run(total, (tf.ones([]),))
            failing = tf.numpy_function(lambda: time.sleep(0.2) or 1 / 0, [], tf.float32)
            if strategy.rank == 1:
                with pytest.raises(tf.errors.OpError, match="ZeroDivisionError"):
                    sess.run([waiting, failing])
        outer.barrier()
        with pytest.raises(tf.errors.AbortedError, match="rank 1 aborted the group: its step"):
            strategy.run(total, (1.0,))

    @on_each_worker(["2x1", "2x2"])
    def test_an_exchange_from_python_fails_as_an_op_does(strategy):
        ask = functools.partial(from_each_worker, strategy.group)
        with pytest.raises(tf.errors.InvalidArgumentError, match="was at 'place 1'"):
            ask(None, f"place {strategy.rank}")
        assert ask(["\u00e9", strategy.rank], "") == [["\u00e9", 0], ["\u00e9", 1]]

    @on_each_worker(["2x1"])
    def test_variables_of_different_shapes(strategy):
        with strategy.scope(), pytest.raises(tf.errors.InvalidArgumentError, match=r"float32\[2\]"):
            tf.Variable(tf.ones([strategy.rank + 1]))

    @on_each_worker(["1x2", "1x2gpu"])
    def test_a_failed_step_cancels_its_collectives(strategy):
        @tf.function
        def step(index):
            def on_replica():
                return total(tf.gather([1.0], index * replica_id()))

            return strategy.run(on_replica).values

        for _ in range(3):
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[0, 1\)"):
                step(tf.constant(5))
            assert [float(each) for each in step(tf.constant(0))] == [2, 2]

    @on_each_worker(["1x2"])
    def test_a_python_error_on_one_eager_replica_frees_the_other(strategy):
        def launch(launcher, _):
            return launcher.exchange(tf.constant("")) if launcher.rank == 0 else 1 / 0

        with pytest.raises(tf.errors.AbortedError, match=r"CPU:1.*ZeroDivisionError"):
            on_each_replica(strategy.group, launch, [None, None])

    @on_each_worker(["2x1", "2x1gpu"])
    def test_a_timeout_names_the_absent_rank(strategy):
        other = CollectiveStrategy()
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=0.5)
        if strategy.is_chief:
            with pytest.raises(tf.errors.DeadlineExceededError, match=r"waited 0\.5 s for rank 1"):
                other.run(lambda: context().all_reduce("SUM", 1.0, options))
        assert float(strategy.run(total, (1.0,))) == 2


class ConstructionTest(parameterized.TestCase):
    @on_each_worker(["1x1"])
    def test_bad_arguments(_):
        for arguments, error, message in [
            ({"devices": ["CPU:7"]}, ValueError, "Unknown device 'CPU:7': this worker has CPU:0, "),
            ({"devices": ["GPU:0"]}, ValueError, "Unknown device 'GPU:0'"),
            ({"devices": ["toaster"]}, ValueError, "Unknown device 'toaster'"),
            ({"devices": [""]}, ValueError, "Unknown device ''"),
            ({"devices": [0]}, ValueError, "Unknown device 0"),
            ({"devices": ["/job:worker/task:1/cpu:0"]}, ValueError, "only local devices"),
            ({"devices": ["/cpu:0", "CPU:0"]}, ValueError, "CPU:0 more than once"),
            ({"devices": []}, ValueError, "is empty"),
            ({"devices": "CPU:0"}, ValueError, "must be a list"),
            ({"transport": "pigeon"}, ValueError, "'pigeon', but must be one of auto, "),
            ({"cluster_resolver": {}}, TypeError, "must be a ClusterResolver"),
            ({"communication_options": "NCCL"}, TypeError, "CommunicationOptions"),
        ]:
            with pytest.raises(error, match=message):
                CollectiveStrategy(**arguments)

    @on_each_worker(["3x1"])
    def test_one_workers_bad_device_raises_everywhere(strategy):
        with pytest.raises(ValueError, match="Unknown device 'CPU:9'"):
            CollectiveStrategy(["CPU:9" if strategy.rank == 1 else "CPU:0"])

    def test_another_tensorflow_version_says_how_to_rebuild(self):
        _build.require_tensorflow(tf.__version__)
        with self.assertRaisesRegex(ImportError, r"but 2\.2\.0 is installed.*pip install"):
            _build.require_tensorflow("2.2.0")
