"""The partitioner gives the whole batch's values and gradients, with no Keras involved."""

import collections
import re

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.partition import PartitionedFunction, costs, rules
from collective_strategy.partition.layouts import OPAQUE, SUM, Fact, Split
from collective_strategy.partition.program import Node, shape_of
from tests.support import fuzzing, layouts, rule_cases
from tests.support.layouts import on_each_worker
from tests.support.partitioned import Messages, assert_same, batch_of, compare, with_gradients

_ONLY_ON_GPUS = {"CudnnRNNV3", "CudnnRNNBackpropV3"}


def rows_of(*counts, shape=(4, 6)):
    return [np.random.default_rng(count).normal(size=(count, *shape)) for count in counts]


def weight_in(strategy):
    with strategy.scope():
        return tf.Variable(np.random.default_rng(0).uniform(0.2, 0.9, (4, 6)))


def collectives_in(function):
    [run] = function._runs.values()
    kinds = (
        op.type.removeprefix("CollectiveStrategy") for op in run.function.graph.get_operations()
    )
    return collections.Counter(kind for kind in kinds if kind.startswith(("AllRed", "AllGath")))


class RulesTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_each_rule_gives_the_whole_batchs_values_and_gradients_without_a_gather(self):
        def check(strategy, name):
            weight = weight_in(strategy)
            step = with_gradients(lambda x: rule_cases.CASES[name](x, weight), weight)
            plan = compare(strategy, step, rows_of(3, 4), any_rows=True, tolerance=1e-4)
            assert not costs.by_cause(plan), [node.name for node in costs.by_cause(plan)]
            needs = {node: plan.nodes[node].needs for node in plan.walk()}
            return {n.kind for n, each in needs.items() if any(isinstance(x, Split) for x in each)}

        tested = set(_ONLY_ON_GPUS)
        for name in rule_cases.CASES:
            with self.subTest(name):
                tested |= layouts.run("1x2", check, name)[0]
        self.assertEmpty(rules.RULES.keys() - tested)

    def test_cudnns_layouts(self):
        """Its kernels need a real GPU, so only the plan is checked."""
        with tf.Graph().as_default():
            state = tf.zeros([1, 5, 3])
            inputs = [tf.zeros([7, 5, 2]), state, state, tf.zeros([84]), tf.fill([5], 7)]
            names = "input", "input_h", "input_c", "params", "sequence_lengths"
            given = dict(zip(names, inputs, strict=True))
            out = tf.raw_ops.CudnnRNNV3(**given)
            for name, tensor in zip(("output", "output_h", "output_c"), out, strict=False):
                given[name] = given[f"{name}_backprop"] = tensor
            back = tf.raw_ops.CudnnRNNBackpropV3(
                **given, reserve_space=out[3], host_reserved=out[4]
            )

        def gives(op):
            node = Node(op.type, [], op)
            node.outputs = list(op.outputs)
            facts = [
                Fact(OPAQUE if i > 10 else Split(1), shape_of(x)) for i, x in enumerate(op.inputs)
            ]
            return rules.RULES[op.type](rules.Site(node, facts, [], 5)).gives

        self.assertEqual(gives(out[0].op), (*[Split(1)] * 3, OPAQUE, OPAQUE))
        self.assertEqual(gives(back[0].op), (*[Split(1)] * 3, SUM))

    @on_each_worker(["1x2"], seed=[1136, 1282])
    def test_gradients_of_nested_branches(strategy, seed):
        assert fuzzing.check(strategy, seed)

    @on_each_worker(["3x1", "1x2"])
    def test_random_graphs(strategy):
        first = 12 * strategy.num_workers
        assert all(fuzzing.check(strategy, seed) for seed in range(first, first + 12))


class StepTest(parameterized.TestCase):
    @on_each_worker(["3x1"])
    def test_a_step_communicates_once_for_each_value_that_another_waits_for(strategy):
        weight = weight_in(strategy)

        def count(function):
            def step(x):
                with tf.GradientTape() as tape:
                    loss = function(x)
                return [loss, tape.gradient(loss, weight)]

            partitioned, [x] = PartitionedFunction(strategy, step, False), rows_of(5)
            assert_same(partitioned(batch_of(strategy, x)), step(x))
            return collectives_in(partitioned)

        assert count(lambda x: tf.reduce_mean(x * weight) + tf.nn.l2_loss(weight)) == {
            "AllReduce": 1
        }
        assert count(lambda x: tf.sin(tf.reduce_sum(x * weight))) == {"AllReduce": 2}
        assert count(lambda x: tf.reduce_sum(tf.sort(x, 0) * weight))["AllGather"] == 1

    @on_each_worker(["2x1"], as_one_op=[False, True])
    def test_a_sum_that_all_replicas_compute_is_added_in_order(strategy, as_one_op):
        def step(x):
            first = tf.reduce_sum(x, 0)
            terms = [first, tf.sin(first), tf.cos(first)]  # Only the last's buffer can be reused.
            return [tf.add_n(terms) if as_one_op else terms[0] + terms[1] + terms[2], *terms[:2]]

        [x] = rows_of(4, shape=(200,))
        total, first, second = PartitionedFunction(strategy, step, False)(batch_of(strategy, x))
        np.testing.assert_array_equal(total, first + second + tf.cos(first))

    @on_each_worker(["1x2"])
    def test_batch_sizes_that_take_different_arms_do_not_share_a_graph(strategy):
        def step(x):
            few, many = tf.sin(x), tf.cos(x)
            return [tf.cond(tf.shape(x)[0] > 4, lambda: many, lambda: few)]

        compare(strategy, step, rows_of(3, 5, 4), any_rows=True)

    @on_each_worker(["3x1", "1x2gpu"])
    def test_too_few_rows_run_whole_and_several_such_batches_are_reported(strategy):
        weight = weight_in(strategy)
        step = with_gradients(lambda x: tf.nn.softmax(x * weight, 0), weight)
        with Messages() as messages:
            compare(strategy, step, rows_of(1, 4, 1, 1))
            assert not messages
            assert not compare(strategy, step, rows_of(1, 1, 1, 1)).is_split
        assert ["fewer rows than there are replicas" in each for each in messages] == [True]

    @on_each_worker(["1x2"])
    def test_a_costly_gather_is_reported_once_with_its_line(strategy):
        def step(x):
            return [tf.reduce_sum(tf.cumsum(x, 0))]  # The line.

        with Messages() as messages:
            compare(strategy, step, rows_of(4))
            assert not messages
            compare(strategy, step, rows_of(4, 5, shape=(9000,)))
        [message] = messages
        line = step.__code__.co_firstlineno + 1
        assert re.search(rf"Cumsum.*test_partition.py:{line} needs the whole batch", message)

    @on_each_worker(["3x1", "2x2"])
    def test_seeded_draws_are_one_devices_and_each_replica_draws_its_own_rows(strategy):
        def step(x):
            normal = tf.random.normal(tf.shape(x), dtype=x.dtype, seed=1)
            steps = tf.random.uniform(tf.shape(x)[:1], 0, 99, tf.int32, seed=2)
            return [x + normal, tf.nn.dropout(x, 0.5), tf.cast(x[:, 0, 0], tf.int32) + steps]

        tf.random.set_seed(3)
        [x] = map(tf.constant, rows_of(5, shape=(1, 3)))
        partitioned, plain = PartitionedFunction(strategy, step, False), tf.function(step)
        for _ in range(3):
            assert_same(partitioned(batch_of(strategy, x)), plain(x))
        plan = partitioned.last_plan
        draws = [plan.nodes[node].gives for node in plan.walk() if node.generator]
        assert draws == [(Split(0),)] * 3

    @on_each_worker(["2x2"])
    def test_unseeded_draws_are_each_rows_own_and_the_same_on_all_workers(strategy):
        def step(x):
            shape, shared = tf.shape(x), tf.random.uniform([])
            gamma = tf.random.gamma(shape, 2.0, dtype=x.dtype)
            own = x + tf.random.normal(shape, dtype=x.dtype)
            rows = tf.random.stateless_normal(shape, [strategy.rank, 1], dtype=x.dtype)
            return [own, x + gamma, x + rows, x + tf.cast(shared, x.dtype)]

        function = PartitionedFunction(strategy, step, False)
        *by_row, shared = first = function(batch_of(strategy, np.zeros((8, 2))))
        assert [len(np.unique(each)) for each in (*by_row, shared)] == [16, 16, 16, 1]
        assert not np.array_equal(function(batch_of(strategy, np.zeros((8, 2))))[0], by_row[0])
        found = from_each_worker(strategy.group, np.ravel(first).tolist(), "test")
        assert found[0] == found[1]

    @on_each_worker(["2x2"])
    def test_python_sees_the_whole_batch_once_a_worker_and_rank_0s_answer_counts(strategy):
        seen, calls = [], tf.Variable(0)  # It is from outside the scope.

        def look(rows):
            seen.append(rows.shape)
            return rows[: 2 + strategy.rank] + strategy.rank

        def step(x):
            calls.assign_add(1)
            return [tf.numpy_function(look, [x], x.dtype), tf.cast(calls, x.dtype) * x]

        [x] = rows_of(5)
        assert_same(
            PartitionedFunction(strategy, step, False)(batch_of(strategy, x)),
            [tf.constant(x[:2]), tf.constant(x)],
        )
        assert seen == [x.shape] and calls.numpy() == 1

    @on_each_worker(["2x1"])
    def test_a_failed_assertion_raises_on_all_workers_and_changes_nothing(strategy):
        weight = weight_in(strategy)

        def step(x):
            tf.debugging.assert_non_negative(x, "a negative row")
            weight.assign_add(tf.reduce_sum(x, 0))
            return []

        function, before = PartitionedFunction(strategy, step, False), weight.numpy()
        x = np.ones((4, 4, 6))
        x[-1] = -1
        with pytest.raises(tf.errors.InvalidArgumentError, match="a negative row"):
            function(batch_of(strategy, x))
        function(batch_of(strategy, np.abs(x)))
        np.testing.assert_allclose(weight.numpy(), before + 4)

    @on_each_worker(["2x2"], place=["step", "loop", "carried"])
    def test_only_the_chief_reports_a_value_that_needs_a_collective(strategy, place):
        weight, seen = weight_in(strategy), []

        def report(value):
            if strategy.is_chief:
                tf.numpy_function(lambda each: seen.append(float(each)), [value], [])

        def body(index, x, total):
            if place == "loop":
                report(tf.reduce_sum(x))
            return index + 1, x * weight, total + tf.reduce_sum(x)

        def step(x):
            _, y, total = tf.while_loop(lambda i, *_: i < 1, body, (0, x, tf.zeros([], x.dtype)))
            if place != "loop":
                report(tf.reduce_sum(x) if place == "step" else total)
            return [tf.reduce_mean(y)]

        [x] = rows_of(5)
        assert compare(strategy, step, [x]).is_split == (place != "carried")
        np.testing.assert_allclose(seen, [x.sum()] * 2 * strategy.is_chief)  # Then the reference.

    @on_each_worker(["2x1"], what=["op", "constant", "tensor", "table"])
    def test_steps_that_differ_are_refused_with_the_line(strategy, what):
        other = strategy.rank if what in ("tensor", "table") else 0
        captured = tf.range(200.0, dtype=tf.float64) + other * (what == "tensor")
        keys = tf.lookup.KeyValueTensorInitializer([1, 2 + other * (what == "table")], [5, 6])
        table = tf.lookup.StaticHashTable(keys, 0)

        def step(x):
            x = tf.sin(x) if what == "op" and strategy.rank else tf.cos(x)
            x *= 3 + strategy.rank * (what == "constant")
            return [x + tf.reduce_sum(captured), table.lookup(tf.cast(x, tf.int32))]

        named = {"op": "Cos.*Sin", "constant": "3.0.*4.0", "table": "vocabulary"}.get(what, what)
        with pytest.raises(ValueError, match=f"rank 0 has .*{named}.*test_partition.py"):
            compare(strategy, step, rows_of(4))
