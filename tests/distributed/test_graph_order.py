"""No graph rewrite can swap two collectives, and gradients pass through them in control flow."""

import random
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.cross_device import sites
from tests.distributed.test_ordering import total
from tests.support import layouts
from tests.support.layouts import check_replicas, combinations, on_each_worker, replica_id


def late(value, slowness):
    """Takes tens of milliseconds at a `slowness` of 1."""
    size = tf.compat.v1.placeholder_with_default(int(800 * slowness ** (1 / 3)) + 1, [])
    zeros = tf.random.stateless_uniform([size, size], [0, 0], 0, 0)
    return value + tf.reduce_sum(zeros @ zeros)


def function(body):
    return tf.function(body, autograph=False)


def once_in_a_loop(body):
    return lambda x: tf.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, body(y)), (0, x))[1]


def in_a_branch(body):
    return lambda x: tf.cond(tf.math.is_finite(x), lambda: body(x), lambda: x)


def inline(body):
    return body


WRAPPERS = (inline, function, once_in_a_loop, in_a_branch)
# Each joins two values in one op, which Grappler later takes apart again.
LINKS = (
    lambda a, b: tf.identity_n([a, b]),
    tf.recompute_grad(lambda a, b: (a * 1.0, b * 1.0)),
    function(lambda a, b: (a + 0.0, b + 0.0)),
    lambda a, b: tf.unstack(tf.stack([a, b])),
)


def random_wrapper(draw):
    outer, inner = draw.choices(WRAPPERS, [2, 1, 1, 1], k=2)
    return lambda body: outer(inner(body))


def racing_sums(seed, count=4):
    """Sums of one shape. Their inputs become ready in different orders on the two replicas."""
    draw, sums = random.Random(seed), []
    for index in range(count):
        own = late(10.0**index, (index % 2 == replica_id()))
        if sums:
            sums[-1], own = draw.choice(LINKS)(sums[-1], own)
        sums.append(random_wrapper(draw)(total)(own))
    return sums


def one_tape(of, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = of(x)
    return [y, tape.gradient(y, x)]


def persistent_tape(of, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = of(x)
        losses = [y * late(1.0, replica_id() / 50), y * late(3.0, (1 - replica_id()) / 50)]
    return [tape.gradient(loss, x) for loss in losses]


def two_tapes(of, x):
    with tf.GradientTape() as first, tf.GradientTape() as second:
        first.watch(x)
        second.watch(x)
        y = of(x)
        z = y * y
    return [first.gradient(y, x), second.gradient(z, x)]


def second_order(of, x):
    return one_tape(lambda x: one_tape(of, x)[1], x)


def tape_around_a_function(of, x):
    return one_tape(function(of), x)


TAPES = (one_tape, persistent_tape, two_tapes, second_order, tape_around_a_function)


def check_gradients(strategy, tapes, wrapper, mode):
    def gradients(sum_over_replicas):
        def stage(x):
            return sum_over_replicas(tf.sin(x)) * x

        return tapes(lambda x: wrapper(stage)(sum_over_replicas(x)) + x, tf.constant(0.3))

    expected = layouts.evaluate(mode, lambda: gradients(lambda x: 2 * x))
    got = layouts.evaluate(mode, lambda: strategy.run(gradients, (total,)))
    np.testing.assert_allclose(got, expected, 1e-5)


def with_threads_to_race(body):
    return layouts.run("2x1", body, TF_NUM_INTEROP_THREADS="4")


class GraphOrderTest(parameterized.TestCase):
    @combinations(seed=range(8))
    def test_sums_keep_their_order_in_random_programs(self, seed):
        def body(strategy):
            step = function(lambda: strategy.run(racing_sums, (seed,)))
            return [list(map(float, step())) for _ in range(3)]

        self.assertEqual(with_threads_to_race(body), [[[2, 20, 200, 2000]] * 3] * 2)

    def test_a_lost_order_would_be_an_error(self):
        def body(strategy):
            def step():
                first, own = LINKS[1](
                    total(late(1.0, strategy.rank)), late(100.0, 1 - strategy.rank)
                )
                return first, total(own)

            with mock.patch.object(sites.Chain, "follow"):
                unchained = function(lambda: strategy.run(step)).get_concrete_function()
            # The first rank to fail ends the group, so the other may hear only of that.
            with pytest.raises(tf.errors.OpError) as caught:
                for _ in range(100):
                    assert list(map(float, unchained())) == [2, 200]
            return caught.value.message

        messages = str(with_threads_to_race(body))
        self.assertRegex(messages, r"is at collective (1, .* collective 2|2, .* collective 1)")

    @on_each_worker(["2x1", "1x2gpu"])
    def test_replicas_may_take_different_branches_of_one_cond(strategy):
        def step():
            is_first = tf.equal(late(replica_id(), 0), 0)
            return tf.cond(is_first, lambda: total(1.0), lambda: function(total)(2.0)), total(5.0)

        check_replicas(strategy, "function", step, lambda _: [3, 10])

    @on_each_worker(["2x1"])
    def test_a_replica_that_skips_a_call_is_told(strategy):
        @function
        def step(skips):
            skipped = tf.cond(skips, lambda: 0.0, lambda: total(1.0))
            return skipped, total(100.0)

        with pytest.raises(tf.errors.InvalidArgumentError, match=r"1\.1, but rank 1 is at .* 2\."):
            strategy.run(step, (tf.constant(strategy.rank == 1),))
        assert list(map(float, strategy.run(step, (tf.constant(False),)))) == [2, 200]

    @on_each_worker(["2x1", "1x2gpu"], seed=range(6))
    def test_gradients_in_random_control_flow(strategy, seed):
        def build(sum_over_replicas):
            draw = random.Random(seed)
            stages = [
                random_wrapper(draw)(lambda x: sum_over_replicas(tf.sin(x))) for _ in range(2)
            ]
            twice = lambda x: tf.while_loop(  # noqa: E731
                lambda i, _: i < 2, lambda i, y: (i + 1, stages[0](y)), (0, x)
            )[1]
            return lambda x: stages[1](twice(x))

        def gradient(of):
            x = tf.constant(0.3)
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = of(x)
            return y, tape.gradient(y, x)

        # Both replicas have the same input, so a sum doubles it.
        expected = np.array(gradient(build(lambda x: 2 * x)))
        check_replicas(strategy, "function", lambda: gradient(build(total)), lambda _: expected)

    @on_each_worker(["2x1"], tapes=TAPES, wrapper=WRAPPERS, mode=["eager", "function"])
    def test_gradients_by_any_tape(strategy, tapes, wrapper, mode):
        check_gradients(strategy, tapes, wrapper, mode)

    @on_each_worker(["2x1gpu", "1x2gpu"], wrapper=[function, in_a_branch, once_in_a_loop])
    def test_gradients_of_a_batch_of_packs_and_slices(strategy, wrapper):
        def reduce(x):
            rows = replica_id() + 1
            slices = tf.IndexedSlices(tf.fill([rows, 1], x), tf.range(rows), [2, 1])
            options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=4)
            context = tf.distribute.get_replica_context()
            once, twice, slices = context.all_reduce("SUM", [x, 2 * x, slices], options)
            return once + twice + tf.reduce_sum(slices.values)

        def step():
            x = tf.constant(1.0)
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = wrapper(reduce)(x)
            return y, tape.gradient(y, x)

        check_replicas(strategy, "function", step, lambda r: [9, 2 * (3 + r + 1)])


@pytest.mark.slow
class NestedGradientsTest(parameterized.TestCase):
    @on_each_worker(["2x1"], tapes=TAPES, outer=WRAPPERS[1:], inner=WRAPPERS[1:])
    def test_by_any_tape(strategy, tapes, outer, inner):
        # The modes take turns, so that each meets every pair of the other options.
        turn = TAPES.index(tapes) + WRAPPERS.index(outer) + WRAPPERS.index(inner)
        mode = ["eager", "function"][turn % 2]
        check_gradients(strategy, tapes, lambda body: outer(inner(body)), mode)
