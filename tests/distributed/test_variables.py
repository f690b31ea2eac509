import copy
import gc
import os
import sys

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from tests.support import layouts
from tests.support.layouts import combinations, evaluate, local_replicas, on_each_worker, replica_id
from tests.support.processes import run

ON_READ = tf.VariableSynchronization.ON_READ
AGGREGATIONS = {"SUM": np.sum, "MEAN": np.mean, "ONLY_FIRST_REPLICA": lambda values: values[0]}


def copies(strategy, variable):
    return [each.numpy().tolist() for each in strategy.experimental_local_results(variable)]


class VariableTest(parameterized.TestCase):
    @on_each_worker(mode=["eager", "graph"])
    def test_initial_values_come_from_rank_0(strategy, mode):
        def build():
            with strategy.scope():
                made = [
                    tf.Variable(strategy.rank + 5),
                    tf.Variable(lambda: tf.constant([f"rank {strategy.rank}"])),
                    tf.Variable(strategy.rank + 1.0, synchronization=ON_READ),
                    strategy.run(lambda: tf.Variable(strategy.rank == 0)),
                ]
            return [[tf.identity(each) for each in variable.values] for variable in made]

        for got, want in zip(evaluate(mode, build), [5, b"rank 0", 1, True], strict=True):
            assert got == [want] * len(local_replicas(strategy))

    @on_each_worker(in_replica=[False, True])
    def test_variables_made_inside_a_function(strategy, in_replica):
        made = []

        def make():
            if not made:
                made.append(tf.Variable(strategy.rank + 1.0))
                made.append(tf.Variable(tf.random.normal([3], seed=strategy.rank)))
                made.append(tf.Variable(lambda: tf.random.normal([3], seed=strategy.rank)))

        @tf.function
        def step():
            with strategy.scope():
                strategy.run(make) if in_replica else make()
            return strategy.gather(
                strategy.run(lambda: tf.stack([[made[0]] * 3, *made[1:]])[None]), 0
            )

        first, second = step().numpy(), step().numpy()
        assert (first == first[0]).all() and (first == second).all() and first[0, 0, 0] == 1

    @on_each_worker(mode=["eager", "function"])
    def test_every_aggregation(strategy, mode):
        parts = np.arange(strategy.num_replicas_in_sync) + 1.0
        for name, combine in AGGREGATIONS.items():
            aggregation = tf.VariableAggregation[name]
            with strategy.scope():
                mirrored = tf.Variable([0.0, 0.0], aggregation=aggregation)
                on_read = tf.Variable(0.0, aggregation=aggregation, synchronization=ON_READ)

            def step(mirrored=mirrored, on_read=on_read):
                own = tf.constant(replica_id() + 1.0)
                tf.cond(own > 0, lambda: mirrored.assign_add([own, 0.0]), lambda: mirrored + 0)
                mirrored.scatter_add(tf.IndexedSlices(own[None], tf.constant([1])))
                on_read.assign_add(own)

            evaluate(mode, lambda step=step: strategy.run(step) or [])
            assert copies(strategy, mirrored) == [[combine(parts)] * 2] * len(
                local_replicas(strategy)
            )
            assert copies(strategy, on_read) == [parts[r] for r in local_replicas(strategy)]
            assert on_read.numpy() == on_read.value().numpy() == combine(parts)

    @on_each_worker(["3x1", "2x2"])
    def test_an_integer_sum_survives_assignment(strategy):
        with strategy.scope():
            count = tf.Variable(0, aggregation=tf.VariableAggregation.SUM, synchronization=ON_READ)
        count.assign(7)
        assert count.numpy() == 7

    @on_each_worker()
    def test_update(strategy):
        with strategy.scope():
            variable = tf.Variable(1.0)
            step = strategy.extended.reduce_to("SUM", strategy.run(lambda: tf.ones([])), variable)
            strategy.extended.update(variable, lambda v, x: v.assign_add(x), (step,))
        strategy.run(lambda: strategy.extended.update(variable, lambda v: v.assign(2 * v)))
        assert set(copies(strategy, variable)) == {2 + 2 * strategy.num_replicas_in_sync}

    @on_each_worker(["1x2"])
    def test_a_function_tells_variables_of_one_shape_apart(strategy):
        with strategy.scope():
            first, second = tf.Variable(1.0), tf.Variable(2.0)
        read = tf.function(lambda variable: variable + 0)
        assert (read(first), read(second)) == (1, 2)
        assert copy.deepcopy(second).distribute_strategy is strategy

    @on_each_worker(["1x2", "2x1"])
    def test_a_lookup_reads_only_its_rows(strategy):
        with strategy.scope():
            table = tf.Variable(np.arange(20.0).reshape(10, 2))
        ids = tf.constant([3, 3])
        for lookup in (
            lambda: tf.gather(table, ids),
            lambda: tf.gather_nd(table, ids[:, None]),
            lambda: tf.nn.embedding_lookup(table, ids),
            lambda: tf.nn.embedding_lookup([table], [3, 3]),
            lambda: tf.nn.embedding_lookup(table, tf.ragged.constant([[3], [3]])).flat_values,
            lambda: tf.nn.embedding_lookup_sparse(table, tf.sparse.from_dense(ids[:, None]), None),
        ):
            forward = tf.function(lambda lookup=lookup: strategy.run(lookup))
            operations = forward.get_concrete_function().graph.get_operations()
            reads = [op for op in operations if op.type == "ReadVariableOp"]
            assert all(op.get_attr("_no_copy") for op in reads if op.outputs[0].consumers())

            def step(lookup=lookup):
                with tf.GradientTape() as tape:
                    rows = lookup()
                gradient = tape.gradient(rows, table)
                return rows, tf.convert_to_tensor(gradient)[3]

            layouts.check_replicas(strategy, "function", step, lambda _: [[[6, 7]] * 2, [2, 2]])


class Tally(tf.Module):
    def __init__(self):
        self.weight = tf.Variable([1.0, 2.0])
        self.count = tf.Variable(0, aggregation=tf.VariableAggregation.SUM, synchronization=ON_READ)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def __call__(self, ids):
        return tf.gather(self.weight, ids)


class SavingTest(parameterized.TestCase):
    @combinations(saver=["2x2", "1x2", "2x2gpu"], loader=["3x1"])
    def test_a_checkpoint_and_a_saved_model_open_anywhere(self, saver, loader):
        folder = self.create_tempdir().full_path

        def save(strategy):
            with strategy.scope():
                module = Tally()
            module.weight.assign([3.0, 4.0])
            strategy.run(lambda: module.count.assign_add(replica_id() + 1))
            tf.train.Checkpoint(module).write(f"{folder}/{strategy.rank}")
            tf.saved_model.save(module, f"{folder}/model{strategy.rank}")
            return int(module.count.numpy())

        def load(strategy):
            with strategy.scope():
                module, late = Tally(), tf.Module()
                tf.train.Checkpoint(module).read(f"{folder}/0").assert_consumed()
                tf.train.Checkpoint(late).read(f"{folder}/0").expect_partial()
                late.weight = tf.Variable([0.0, 0.0])
                loaded = tf.saved_model.load(f"{folder}/model0")
            served = strategy.run(lambda: loaded([0, 1])).numpy().tolist()
            return (
                *copies(strategy, module.weight),
                *copies(strategy, late.weight),
                served,
                module.count.numpy(),
            )

        count = layouts.run(saver, save)[0]
        self.assertEqual(layouts.run(loader, load), [([3, 4], [3, 4], [3, 4], count)] * 3)
        if saver == "2x2":
            code = (
                "import sys, tensorflow as tf; print(tf.saved_model.load(sys.argv[1])([1]).numpy())"
            )
            self.assertEqual(run(sys.executable, "-c", code, f"{folder}/model0").stdout, "[4.]\n")


class LifetimeTest(parameterized.TestCase):
    @on_each_worker(["2x1"])
    def test_strategies_are_independent_and_release_what_they_hold(first):
        def resources():
            gc.collect()
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        def use_another():
            second = CollectiveStrategy(["CPU:0", "CPU:1"][: first.rank + 1])
            assert second.num_replicas_in_sync == 3 and second.local_rank == first.rank
            step = tf.function(lambda: tf.distribute.get_replica_context().all_reduce("SUM", 1))
            for strategy in (second, first, second):
                [total, *_] = strategy.experimental_local_results(strategy.run(step))
                assert total == strategy.num_replicas_in_sync

        use_another()
        threads, descriptors = resources()
        for _ in range(5):
            use_another()
        now = resources()
        assert now[0] <= threads + 2 and now[1] <= descriptors, (now, threads, descriptors)
