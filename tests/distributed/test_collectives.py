"""The ops, through the replica context, the strategy and the launcher."""

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.cross_device.packing import plan_packs
from tests.support.layouts import (
    ALL,
    ON_GPUS,
    check_replicas,
    evaluate,
    local_replicas,
    on_each_worker,
    replica_id,
)

MODES = ("eager", "function", "graph")
context = tf.distribute.get_replica_context
Options = tf.distribute.experimental.CommunicationOptions


def hide_shape(tensor):
    return tf.compat.v1.placeholder_with_default(tensor, None)


def collectives_in(function):
    operations = function.get_concrete_function().graph.get_operations()
    return [op for op in operations if "queue" in op.node_def.attr]


class ReplicaTest(parameterized.TestCase):
    @on_each_worker(ALL + ON_GPUS, mode=MODES)
    def test_all_reduce_of_mixed_dtypes_and_unknown_shapes(strategy, mode):
        count = strategy.num_replicas_in_sync
        dtypes = [
            tf.float32,
            tf.float16,
            tf.bfloat16,
            tf.int32,
            tf.uint64,
            tf.complex64,
            tf.float32,
        ]

        def step():
            values = [tf.cast(tf.fill([i, 2], i + replica_id()), t) for i, t in enumerate(dtypes)]
            values[-1] = hide_shape(values[-1])
            return [
                *context().all_reduce("SUM", values, Options(bytes_per_pack=16)),
                context().all_reduce("MEAN", {"integer": replica_id(), "none": None})["integer"],
                context().all_reduce("MEAN", float(replica_id())),
                context().all_reduce("SUM", replica_id() == 0),
            ]

        sums = [np.full((i, 2), i * count + sum(range(count))) for i in range(len(dtypes))]
        check_replicas(strategy, mode, step, lambda _: [*sums, *[(count - 1) / 2] * 2, True])

    @on_each_worker(mode=MODES)
    def test_sparse_and_dense_in_one_batch(strategy, mode):
        count = strategy.num_replicas_in_sync

        def step():
            rows = replica_id()
            slices = tf.IndexedSlices(tf.fill([rows, 2], 4.0 * rows), tf.range(rows), [9, 2])
            first, reduced, last = context().all_reduce("MEAN", [1.0, slices, 2.0])
            return first, reduced.values, reduced.indices, last

        values = [[4.0 * r / count] * 2 for r in range(count) for _ in range(r)]
        indices = [i for r in range(count) for i in range(r)]
        check_replicas(strategy, mode, step, lambda _: [1, values, indices, 2])

    @on_each_worker(mode=MODES, axis=[0, -1])
    def test_all_gather_of_uneven_sizes_and_its_gradient(strategy, mode, axis):
        count = strategy.num_replicas_in_sync

        def part(replica):
            return np.moveaxis(np.arange(6.0 * replica).reshape(replica, 2, 3) + replica, 0, axis)

        def step():
            own = tf.constant(part(replica_id()))
            with tf.GradientTape() as tape:
                tape.watch(own)
                whole = context().all_gather(hide_shape(own), axis)
                loss = tf.reduce_sum(whole**2) / 2
            return whole, tape.gradient(loss, own)

        whole = np.concatenate([part(r) for r in range(count)], axis)
        check_replicas(strategy, mode, step, lambda r: [whole, count * part(r)])

    @on_each_worker(mode=MODES)
    def test_all_reduce_gradient(strategy, mode):
        def step():
            used, unused = tf.constant([1.0, 2.0]), tf.constant(3.0)
            with tf.GradientTape() as tape:
                tape.watch([used, unused])
                total, _ = context().all_reduce("SUM", [used, unused])
                loss = tf.gather(total, [1]) * (replica_id() + 1)
            return tape.gradient(loss, used)

        weight = sum(range(strategy.num_replicas_in_sync + 1))
        check_replicas(strategy, mode, step, lambda _: [[0, weight]])

    @on_each_worker(["3x1", "3x1gpu"], mode=MODES)
    def test_the_launchers_other_ops_and_their_gradients(strategy, mode):
        [launcher] = strategy.extended.cross_device_ops.launchers
        table = np.array([[0.0, 2, 5], [3, 2, 0], [4, 1, 0]])
        ops = {
            "max": (lambda x: launcher.all_reduce([x], "max")[0], lambda t, r: tf.reduce_max(t, 0)),
            "min": (lambda x: launcher.all_reduce([x], "min")[0], lambda t, r: tf.reduce_min(t, 0)),
            "product": (
                lambda x: launcher.all_reduce([x], "product")[0],
                lambda t, r: t[0] * t[1] * t[2],
            ),
            "broadcast": (lambda x: launcher.broadcast(x, 1), lambda t, r: t[1]),
            "all_to_all": (lambda x: launcher.all_to_all(x)[0], lambda t, r: t[:, r]),
            "scatter": (
                lambda x: launcher.reduce_scatter(x, "mean"),
                lambda t, r: tf.reduce_mean(t, 0)[r : r + 1],
            ),
        }
        for distributed, oracle in ops.values():

            def step(distributed=distributed):
                own = tf.constant(table[replica_id()])
                with tf.GradientTape() as tape:
                    tape.watch(own)
                    result = distributed(own)
                    loss = result**2 * (replica_id() + 1)
                return result, tape.gradient(loss, own)

            whole = tf.constant(table)
            with tf.GradientTape() as tape:
                tape.watch(whole)
                losses = [oracle(whole, r) ** 2 * (r + 1) for r in range(3)]
            expected = [oracle(whole, strategy.rank), tape.gradient(losses, whole)[strategy.rank]]
            check_replicas(strategy, mode, step, lambda _, expected=expected: expected)

    @on_each_worker(["2x1"])
    def test_shapes_are_inferred_and_packs_follow_backprop(strategy):
        def step():
            gathered = context().all_gather(tf.ones([2, 3, 4]), 1)
            assert gathered.shape.as_list() == [2, None, 4]
            reduced = context().all_reduce("SUM", [tf.ones([n]) for n in (1, 2, 3, 4)], Options(20))
            assert [each.shape for each in reduced] == [[1], [2], [3], [4]]

        _, *packs = collectives_in(tf.function(lambda: strategy.run(step)))
        assert [op.type for op in packs] == ["CollectiveStrategyAllReduce"] * 2
        assert [[t.shape[0] for t in op.outputs[:-1]] for op in packs] == [[4, 3], [2, 1]]
        assert {t.op.type for op in packs for t in op.inputs[3:]} == {"Const"}  # Not copied first.

    @on_each_worker(mode=MODES)
    def test_merge_call(strategy, mode):
        def step():
            merge = lambda strategy, value: strategy.reduce("SUM", value, None)  # noqa: E731
            return context().merge_call(merge, (tf.constant(replica_id() + 1),)) + 0

        total = sum(range(strategy.num_replicas_in_sync + 1))
        check_replicas(strategy, mode, step, lambda _: [total])


class CrossReplicaTest(parameterized.TestCase):
    @on_each_worker(ALL + ON_GPUS, mode=MODES)
    def test_reduce_gather_and_broadcast(strategy, mode):
        count, extended = strategy.num_replicas_in_sync, strategy.extended

        def build():
            value = strategy.experimental_distribute_values_from_function(
                lambda place: tf.range(place.replica_id_in_sync_group + 1, dtype=tf.float32)
            )
            size = strategy.run(tf.size, (value,))
            [batched] = extended.batch_reduce_to("SUM", [(size, size)])
            copies = extended.broadcast_to(tf.constant(strategy.rank + 5), size)
            return {
                "sum": strategy.reduce("SUM", {"a": size}, None)["a"],
                "mean": strategy.reduce("MEAN", value, 0),
                "rows": strategy.gather(value, 0),
                "words": strategy.gather(strategy.run(tf.strings.as_string, (value,)), 0),
                "batched": strategy.experimental_local_results(batched),
                "copies": strategy.experimental_local_results(copies),
            }

        got = evaluate(mode, build)
        rows = [float(i) for replica in range(count) for i in range(replica + 1)]
        assert got["rows"].tolist() == [float(word) for word in got["words"]] == rows
        assert got["sum"] == len(rows) and got["mean"] == pytest.approx(np.mean(rows))
        assert got["batched"] == (len(rows),) * len(local_replicas(strategy))
        assert got["copies"] == (5,) * len(local_replicas(strategy))

    @on_each_worker(["2x1", "2x2"], mode=MODES)
    def test_a_plain_value_counts_once_for_each_worker(strategy, mode):
        def build():
            own = tf.constant([strategy.rank + 1.0])
            return [strategy.reduce(op, own, None) for op in ("SUM", "MEAN")] + [
                strategy.gather(own, 0)
            ]

        assert [each.tolist() for each in evaluate(mode, build)] == [[3], [1.5], [1, 2]]

    @on_each_worker(mode=MODES)
    def test_gradients_reach_every_local_replica(strategy, mode):
        def build():
            value = strategy.run(lambda: tf.constant([replica_id() + 1.0]))
            parts = strategy.experimental_local_results(value)
            with tf.GradientTape() as tape:
                tape.watch(parts)
                loss = [strategy.reduce("MEAN", value, None), strategy.gather(value, 0) ** 2]
            return tape.gradient(loss, parts)

        expected = [
            [1 / strategy.num_replicas_in_sync + 2 * (r + 1)] for r in local_replicas(strategy)
        ]
        np.testing.assert_allclose(evaluate(mode, build), expected)


class PackingTest(parameterized.TestCase):
    def test_packs_keep_to_one_dtype_and_survive_unknown_shapes(self):
        with tf.Graph().as_default():
            floats, halves = tf.ones([4]), tf.ones([4], tf.float16)
            tensors = [floats, floats, halves, hide_shape(floats), floats, halves, floats, floats]
            self.assertEqual(plan_packs(tensors, 32), [[7, 6], [5, 2], [4, 3, 1], [0]])
            self.assertEqual(plan_packs(tensors, 999), [[5, 2], [7, 6, 4, 3, 1, 0]])
            self.assertEqual(list(map(len, plan_packs([floats] * 300, 1 << 20))), [128, 128, 44])
