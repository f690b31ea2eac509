"""`strategy.group`: collectives on tensors against one device's arithmetic, and subgroups."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, Group
from collective_strategy.cluster import find_cluster
from tests.support.layouts import (
    check_replicas,
    evaluate,
    local_replicas,
    on_each_worker,
    replica_id,
    session,
)

MODES = ["eager", "function", "graph"]


def rows_of(rank, count):
    """Which rows of an even split into `count` parts are this rank's."""
    return np.array_split(np.arange(5), count)[rank]


def stretch(tensor, rank, count):
    return tf.gather(tensor, rows_of(rank, count))


# Each collective, and what a replica gets from it as a function of all the group's inputs.
COLLECTIVES = {
    "sum": (lambda g, x: g.all_reduce(x), lambda t, r: tf.reduce_sum(t, 0)),
    "mean": (lambda g, x: g.all_reduce(x, "MEAN"), lambda t, r: tf.reduce_mean(t, 0)),
    "min": (lambda g, x: g.all_reduce(x, "min"), lambda t, r: tf.reduce_min(t, 0)),
    "max": (lambda g, x: g.all_reduce(x, "max"), lambda t, r: tf.reduce_max(t, 0)),
    "product": (lambda g, x: g.all_reduce(x, "product"), lambda t, r: tf.reduce_prod(t, 0)),
    "twice": (lambda g, x: g.all_reduce([x, x])[1], lambda t, r: tf.reduce_sum(t, 0)),
    "gather": (lambda g, x: g.all_gather(x, 1), lambda t, r: tf.concat(tf.unstack(t), 1)),
    "broadcast": (lambda g, x: g.broadcast(x, g.size - 1), lambda t, r: t[-1]),
    "scatter": (
        lambda g, x: g.reduce_scatter(x),
        lambda t, r: stretch(tf.reduce_sum(t, 0), r, len(t)),
    ),
    "all_to_all": (
        lambda g, x: g.all_to_all(x)[0],
        lambda t, r: tf.concat([stretch(each, r, len(t)) for each in t], 0),
    ),
}


def inputs(count):
    return np.random.default_rng(count).normal(size=(count, 5, 2))


def loss_of(result, replica):
    return tf.reduce_sum(result**2) * (replica + 1)


def expected(count, parts, oracle):
    """For each replica, its result and the gradient of the sum of all replicas' losses."""
    table = tf.constant(inputs(count))
    with tf.GradientTape() as tape:
        tape.watch(table)
        results = {r: oracle(tf.gather(table, part), part.index(r)) for part in parts for r in part}
        total = sum(loss_of(result, r) for r, result in results.items())
    gradient = tf.convert_to_tensor(tape.gradient(total, table))
    return [(results[r].numpy(), gradient[r].numpy()) for r in range(count)]


def check_inside(strategy, mode, group, parts, names=COLLECTIVES):
    count = strategy.num_replicas_in_sync
    wanted = [expected(count, parts, COLLECTIVES[name][1]) for name in names]

    def step():
        own, found = tf.constant(inputs(count)[replica_id()]), []
        for name in names:
            with tf.GradientTape() as tape:
                tape.watch(own)
                result = COLLECTIVES[name][0](group, own)
                loss = loss_of(result, replica_id())
            found += [result, tape.gradient(loss, own)]
        return found

    check_replicas(strategy, mode, step, lambda r: [x for each in wanted for x in each[r]])


class TensorTest(parameterized.TestCase):
    @on_each_worker(["1x1", "1x2", "3x1", "2x2", "2x2gpu"], mode=MODES)
    def test_values_and_gradients_inside_the_replicas(strategy, mode):
        check_inside(strategy, mode, strategy.group, [list(range(strategy.group.size))])

    @on_each_worker(["1x2", "3x1", "2x2"], mode=MODES)
    def test_values_and_gradients_from_outside(strategy, mode):
        count, local = strategy.group.size, local_replicas(strategy)
        for collective, oracle in COLLECTIVES.values():

            def build(collective=collective):
                own = [tf.constant(inputs(count)[r]) for r in local]
                with tf.GradientTape() as tape:
                    tape.watch(own)
                    value = strategy.experimental_distribute_values_from_function(
                        lambda place: own[place.replica_id_in_sync_group - local[0]]
                    )
                    results = strategy.experimental_local_results(collective(strategy.group, value))
                    loss = sum(map(loss_of, results, local))
                return list(zip(results, tape.gradient(loss, own), strict=True))

            wanted = expected(count, [list(range(count))], oracle)
            for r, found in zip(local, evaluate(mode, build), strict=True):
                for got, want in zip(found, wanted[r], strict=True):
                    np.testing.assert_allclose(got, want)

    @on_each_worker(["1x2", "2x1", "2x2"], mode=MODES)
    def test_a_plain_value_from_outside_is_every_replicas(strategy, mode):
        group, own = strategy.group, float(strategy.rank + 1)

        def build():
            x = tf.constant(own)
            with tf.GradientTape() as tape:
                tape.watch(x)
                total = group.all_reduce({"x": x, "none": None})
            assert total["none"] is None
            return (
                total["x"],
                tape.gradient(total["x"], x),
                group.all_gather(tf.constant([f"{own}"])),
            )

        total, gradient, names = evaluate(mode, build)
        each = len(group.devices)
        assert total == each * sum(range(strategy.num_workers + 1)) and gradient == group.size
        assert list(names) == [b"%.1f" % (r // each + 1) for r in range(group.size)]

    @on_each_worker(["2x0"], mode=MODES[:2])
    def test_workers_with_different_numbers_of_devices(_, mode):
        strategy = CollectiveStrategy(["CPU:0", "CPU:1"][: 2 - find_cluster().rank])

        def step(gather):
            own = tf.ones([1])
            with tf.GradientTape() as tape:
                tape.watch(own)
                used, _ = gather((own, tf.zeros([1])), 0)
            return tape.gradient(used, own)

        def both():
            return step(strategy.group.all_gather) + step(
                tf.distribute.get_replica_context().all_gather
            )

        results = evaluate(mode, lambda: strategy.experimental_local_results(strategy.run(both)))
        np.testing.assert_array_equal(results, [[6]] * (2 - strategy.rank))
        assert strategy.gather_objects(strategy.group.rank) == [0, 2]

    @on_each_worker(["1x2", "2x2"], mode=MODES[:2], parts=[1, 2])
    def test_a_second_derivative(strategy, mode, parts):
        group = strategy.group.split(lambda rank: rank % parts)

        def step():
            own = tf.constant(2.0)
            with tf.GradientTape() as outer:
                outer.watch(own)
                with tf.GradientTape() as inner:
                    inner.watch(own)
                    product = group.all_reduce(own, "product") * own
                slope = inner.gradient(product, own)
            return outer.gradient(slope, own)

        # All inputs are 2, so the losses add up to count * x**(count + 1), of which each replica
        # gets its share of the second derivative.
        count = group.size
        check_replicas(strategy, mode, step, lambda _: [(count + 1) * count * 2 ** (count - 1)])

    @on_each_worker(["2x1", "2x2"])
    def test_values_that_are_easy_to_get_wrong(strategy):
        group = strategy.group
        with strategy.scope():
            count = keras.metrics.Sum()
        strategy.run(lambda: count.update_state(1.0))
        assert float(group.all_reduce(count.total)) == group.size
        assert float(group.all_reduce(count.total.value)) == group.size
        mean = group.all_reduce(tf.constant(200, tf.uint8), "mean")
        assert (float(mean), mean.dtype) == (200, tf.float32)
        for call in (group.all_reduce, group.broadcast):
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"loss, top5.*acc, loss"):
                call({"loss": 1.0, "acc" if strategy.rank else "top5": 2.0})

    @on_each_worker(["1x2", "2x1"])
    def test_under_xla(strategy):
        @tf.function(jit_compile=True)
        def step(x):
            group = strategy.group
            return group.reduce_scatter(group.all_to_all(group.all_reduce(x))[0])

        results = strategy.experimental_local_results(strategy.run(step, (tf.range(4.0),)))
        for result in results:  # [0, 2, 4, 6], then [0, 2, 0, 2] and [4, 6, 4, 6].
            np.testing.assert_array_equal(result, [4, 8])

    @on_each_worker(["1x2", "3x1"], mode=MODES[:2])
    def test_rows_go_out_and_back_by_their_counts(strategy, mode):
        group = strategy.group

        def step():
            splits = [(group.rank + r) % 3 for r in range(group.size)]
            own = tf.range(sum(splits)) + 100 * group.rank
            received, counts = group.all_to_all(own, splits)
            return group.all_to_all(-received, counts)[0] + own, tf.size(own), counts

        def wanted(rank):
            counts = [(rank + r) % 3 for r in range(group.size)]
            return [np.zeros(sum(counts)), sum(counts), counts]

        check_replicas(strategy, mode, step, wanted)

    @on_each_worker(["1x2", "2x1"])
    def test_slices_keep_their_rows(strategy):
        def step():
            own = tf.IndexedSlices(tf.constant([[2.0 * replica_id()]]), [1], [3, 1])
            mean = strategy.group.all_reduce(own, tf.distribute.ReduceOp.MEAN)
            return mean.values, mean.indices

        check_replicas(strategy, "eager", step, lambda _: [[[0], [1]], [1, 1]])
        [launcher, *_], slices = strategy.group.launchers, tf.IndexedSlices(tf.ones([1, 1]), [0])
        with pytest.raises(ValueError, match="no max"):
            launcher.all_reduce_indexed_slices(slices, "max")
        with pytest.raises(TypeError, match="Only `all_reduce` takes IndexedSlices"):
            strategy.group.all_gather(slices)

    @on_each_worker(["2x1"])
    def test_mistakes_raise_everywhere_and_leave_the_group_usable(strategy):
        group = strategy.group
        with pytest.raises(ValueError, match="'median', not one of sum, mean"):
            group.all_reduce(1.0, "median")
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"loss 0.*loss 1"):
            group.all_reduce(1.0, name=f"loss {strategy.rank}")
        with pytest.raises(tf.errors.InvalidArgumentError, match="root") as caught:
            group.broadcast(1.0, 2 * strategy.rank)
        assert (caught.value.cause, caught.value.worker) == ("invalid", 1)
        before = group.instance_key
        assert float(group.all_reduce(1.0)) == 2
        assert (group.group_key, group.instance_key) == ("0", before + 1)

    @on_each_worker(["1x2", "2x1"])
    def test_in_a_keras_step_it_has_one_replica(strategy):
        whole, half = strategy.group, strategy.group.split(lambda _: 0).subgroup([0, 1])

        class Centered(keras.Model):
            def call(self, x):
                total, rows = whole.all_reduce([tf.reduce_sum(x), tf.size(x)])
                return half.all_gather(x - total / tf.cast(rows, x.dtype)) * whole.size + whole.rank

        x = np.arange(5, dtype="float32")[:, None]
        with strategy.scope():
            model = Centered()
        np.testing.assert_allclose(model.predict(x, verbose=0), x - 2)
        assert copy.deepcopy(whole) is whole and isinstance(whole, Group) and whole.size == 2


class SubgroupTest(parameterized.TestCase):
    @on_each_worker(["1x3", "3x1", "2x2", "2x2gpu"], mode=MODES[:2])
    def test_replicas_of_one_color(strategy, mode):
        everyone = range(strategy.group.size)
        group = strategy.group.split(lambda rank: rank % 2)
        check_inside(strategy, mode, group, [list(everyone[::2]), list(everyone[1::2])])

    @on_each_worker(["1x3", "3x1", "2x2"], mode=MODES)
    def test_those_left_out_are_by_themselves(strategy, mode):
        group = strategy.group.subgroup([2, 1])
        parts = [[1, 2], *([r] for r in range(strategy.group.size) if r not in (1, 2))]
        check_inside(strategy, mode, group, parts, ["sum", "gather", "scatter", "all_to_all"])
        places = lambda: [tf.constant(group.rank), tf.constant(group.size)]  # noqa: E731
        check_replicas(strategy, mode, places, lambda r: [r - 1, 2] if r in (1, 2) else [0, 1])

    @on_each_worker(["2x2"], place=["function", "cond"])
    def test_a_gradient_that_is_built_in_another_graph(strategy, place):
        half = strategy.group.split(lambda rank: rank % 2)

        def total(x):
            first, second = strategy.experimental_local_results(half.all_reduce(x * x))
            return first + 2 * second

        def branch(x):
            return tf.cond(x > 0, lambda: total(x), lambda: x)

        function, x = tf.function(total if place == "function" else branch), tf.constant(3.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = function(x)
        assert (float(loss), float(tape.gradient(loss, x))) == (54, 36)

    @on_each_worker(["2x2"])
    def test_a_subgroup_of_a_subgroup(strategy):
        group = strategy.group.subgroup([1, 2, 3]).subgroup([0, 1])
        check_inside(strategy, "eager", group, [[0], [1, 2], [3]], ["sum", "gather"])

    @on_each_worker(["3x1"])
    def test_workers_of_a_subgroup(strategy):
        pair = strategy.group.split(None if strategy.rank == 0 else 7)
        wanted = (1, 2) if strategy.rank else (0,)
        assert pair.workers == wanted and tuple(pair.gather_objects(strategy.rank)) == wanted
        assert pair.broadcast_object(strategy.rank) == wanted[0]
        assert pair.split(strategy.rank).size == 1
        pair.barrier()
        pair.close()
        assert float(strategy.group.all_reduce(1.0)) == 3

    @on_each_worker(["2x2"])
    def test_mistakes_raise_everywhere(strategy):
        group = strategy.group
        with pytest.raises(ValueError, match=r"rank 1 gave a bad color: 'red' is not"):
            group.split("red" if strategy.rank else 0)
        with pytest.raises(ZeroDivisionError, match="rank 1 gave a bad color"):
            group.split(lambda rank: 1 // (3 - rank))
        with pytest.raises(ValueError, match=r"rank 0 gave \[0\], and rank 1 \[1\]"):
            group.subgroup([strategy.rank])
        for ranks in [[], [0, 0], [4], [-1]]:
            with pytest.raises(ValueError, match="must be distinct, from 0 to 3"):
                group.subgroup(ranks)
        by_device = group.split(lambda rank: rank % 2)
        by_device.barrier()
        with pytest.raises(ValueError, match="different colors"):
            by_device.gather_objects(1)
        with strategy.scope():
            model = keras.Sequential([keras.layers.Lambda(by_device.all_reduce, (1,))])
        with pytest.raises(NotImplementedError, match="a subgroup has no meaning"):
            model.predict(np.ones((4, 1)), verbose=0)


class LifeTest(parameterized.TestCase):
    @on_each_worker(["1x2", "2x1"])
    def test_a_closed_group_refuses_calls_and_so_do_its_subgroups(strategy):
        group, part = strategy.group, strategy.group.split(0)
        step = tf.function(lambda: group.all_reduce(1.0))
        assert not group.has_ended and float(step()) == 2
        strategy.close(), strategy.close()
        for call in [step, strategy.barrier, lambda: part.all_gather([[1]]), lambda: part.split(0)]:
            with pytest.raises(tf.errors.FailedPreconditionError, match="is closed") as caught:
                call()
            assert (caught.value.cause, caught.value.worker) == ("closed", None)
        assert group.has_ended

    @on_each_worker(["2x1"])
    def test_a_trace_outlives_a_reopening(strategy):
        step = tf.function(lambda: strategy.group.all_reduce(1.0))
        assert float(step()) == 2
        strategy.close()
        strategy.group.reopen(find_cluster().rendezvous().connect())
        assert float(step()) == 2 and step.experimental_get_tracing_count() == 1

    @on_each_worker(["1x1", "1x2"])
    def test_it_is_still_tensorflows_method_of_that_name(strategy):
        with session() as sess:
            with strategy.scope():
                count = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
            update = strategy.group(strategy.run(lambda: count.assign_add(tf.ones([]))))
            sess.run(count.initializer), sess.run(update)
            assert isinstance(update, tf.Operation) and set(sess.run(count.values)) == {1}

    @on_each_worker(["1x2"])
    def test_another_strategys_group_is_refused(strategy):
        other = CollectiveStrategy(["CPU:0", "CPU:1"])
        with pytest.raises(ValueError, match="another strategy"):
            strategy.run(lambda: other.group.all_reduce(1.0))
