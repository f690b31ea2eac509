"""Horovod's optimizers and tape."""

import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
from tests.support import layouts
from tests.support.horovod_workers import adasum, close, on_ranks, sample
from tests.support.keras_scripts import X, Y, shard

STEPS = 4


def target(rank, step, index):
    return sample(10 * rank + step, 3 + index)


def loss(weights, rank, step):
    """Its gradient is weight - target, and sparse for the second weight."""
    seen = weights[0], tf.gather(weights[1], tf.range(4))
    return sum(tf.reduce_sum((w - target(rank, step, i)) ** 2) / 2 for i, w in enumerate(seen))


def descend(rank, ranks, passes=1, factor=1, local=None, use_adasum=False):
    """Plain SGD at a rate of 0.5 from zeros, in NumPy."""
    results = []
    for index in range(2):
        weight = np.zeros(3 + index)
        for first in range(0, STEPS, passes):
            changes = []
            for r in [rank] if index == local else ranks:
                change = 0 * weight
                for step in range(first, first + passes):
                    change -= 0.5 * (weight + change * use_adasum - target(r, step, index))
                changes.append(change)
            weight = weight + (
                adasum(changes) if use_adasum else factor * sum(changes) / len(ranks)
            )
        results.append(weight)
    return results


def train(family, rank, options, local=None):
    def wrap(optimizer, weights):
        groups = {"groups": [[weights[1]], []]} if options.get("groups") == "listed" else {}
        optimizer = hvd.DistributedOptimizer(optimizer, **{**options, **groups})
        if local is not None:
            optimizer.register_local_var(weights[local])
        return optimizer

    if family == "v1":
        with layouts.session() as session:
            weights = [tf.Variable(tf.zeros(n)) for n in (3, 4)]
            goals = [tf.compat.v1.placeholder(tf.float32, [n]) for n in (3, 4)]
            seen = weights[0], tf.gather(weights[1], tf.range(4))
            total = sum(
                tf.reduce_sum((w - goal) ** 2) / 2 for w, goal in zip(seen, goals, strict=True)
            )
            count = tf.compat.v1.train.create_global_step()
            update = wrap(tf.compat.v1.train.GradientDescentOptimizer(0.5), weights).minimize(
                total, count
            )
            session.run(
                [
                    tf.compat.v1.global_variables_initializer(),
                    tf.compat.v1.local_variables_initializer(),
                ]
            )
            for step in range(STEPS):
                session.run(update, {goal: target(rank, step, i) for i, goal in enumerate(goals)})
            assert session.run(count) == STEPS
            return session.run(weights)

    if family == "keras":
        weights, optimizer = (
            [keras.Variable(np.zeros(n, "float32"), name="w") for n in (3, 4)],
            keras.optimizers.SGD(0.5),
        )
    else:
        import tf_keras

        module = tf_keras.optimizers.legacy if family == "legacy" else tf_keras.optimizers
        weights, optimizer = [tf.Variable(tf.zeros(n)) for n in (3, 4)], module.SGD(0.5)
    optimizer = wrap(optimizer, weights)

    def update(step):
        with tf.GradientTape() as tape:
            total = loss(weights, rank, step)
        if family == "keras" or step % 2:
            optimizer.apply_gradients(zip(tape.gradient(total, weights), weights, strict=True))
        else:
            optimizer.minimize(total, weights, tape=tape)

    for step in range(STEPS):
        tf.function(update, autograph=False)(step) if step < 2 else update(step)
    assert int(optimizer.iterations.numpy()) == STEPS
    return [weight.numpy() for weight in weights]


@pytest.mark.slow
class EveryOptionTest(parameterized.TestCase):
    # tf_keras's optimizers compile their updates on GPUs, which simulated ones cannot run.
    @on_ranks(family=["keras", "tf_keras", "legacy", "v1"], on_gpus=False)
    def test_every_option(rank, size, family):
        everyone, later = range(size), hvd.add_process_set(range(1, size))
        twice = {"backward_passes_per_step": 2, "sparse_as_dense": True}
        for options, oracle in [
            ({}, {}),
            ({"op": hvd.Sum, "groups": 3}, {"factor": size}),
            ({"gradient_predivide_factor": 4.0, "groups": "listed"}, {}),
            (twice, {"passes": 2}),
            ({**twice, "average_aggregated_gradients": True}, {"passes": 2, "factor": 0.5}),
            ({}, {"local": 1}),
            ({"scale_local_gradients": False}, {"local": 0}),
            ({"op": hvd.Adasum}, {"use_adasum": True}),
            ({"op": hvd.Adasum, **twice}, {"use_adasum": True, "passes": 2}),
            ({"process_set": later}, {}),
        ]:
            ranks = (later.ranks if rank else [0]) if "process_set" in options else everyone
            expected = descend(rank, ranks, **oracle)
            if "scale_local_gradients" in options:
                expected[0] = descend(rank, [rank])[0]
            got = train(family, rank, options, oracle.get("local"))
            for one, other in zip(got, expected, strict=True):
                np.testing.assert_allclose(one, other, atol=1e-5, err_msg=str(options))
        halved = train(family, rank, {"compression": hvd.Compression.fp16})
        close(halved, descend(rank, everyone), 1e-2)
        assert np.abs(halved[1] - descend(rank, everyone)[1]).max() > 1e-6


class OptimizerTest(parameterized.TestCase):
    @on_ranks([2])
    def test_bad_options(rank, size):
        for options, message in [
            ({"gradient_predivide_factor": 2.0, "op": hvd.Sum}, "needs op=hvd.Average"),
            ({"op": hvd.Adasum, "average_aggregated_gradients": True}, "Adasum does not take"),
            ({"groups": 0}, "`groups` must be"),
            ({"backward_passes_per_step": 0}, "is 0, not a positive"),
            ({"backward_passes_per_step": 2}, "needs `sparse_as_dense=True`"),
        ]:
            with pytest.raises(ValueError, match=message):
                train("keras", rank, options)
        with pytest.raises(ValueError, match="'adam' is no optimizer"):
            hvd.DistributedOptimizer("adam")

    @on_ranks([2], on_gpus=False, family=["keras", "tf_keras"])
    def test_a_copy_made_from_the_config_is_distributed_alike(rank, size, family):
        plain = importlib.import_module(family).optimizers.SGD(1.0)
        original = hvd.DistributedOptimizer(plain, op=hvd.Sum, backward_passes_per_step=2)
        for source in original, type(original):
            copy, weight = source.from_config(original.get_config()), tf.Variable(0.0)
            for expected in 0, -6, -6:
                copy.apply_gradients([(tf.constant(rank + 1.0), weight)])
                assert float(weight) == expected

    @on_ranks(traced=[False, True])
    def test_the_tape(rank, size, traced):
        weights = {"a": tf.Variable(tf.zeros(3)), "b": [tf.Variable(tf.zeros(4)), tf.Variable(0.0)]}
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        layer.build((1, 1))

        def calls():
            early = hvd.DistributedGradientTape(tf.GradientTape(persistent=True))
            with early as tape:
                total = (
                    loss([weights["a"], weights["b"][0]], rank, 0) + layer(tf.ones([1, 1])) * rank
                )
            found = tape.gradient(total, weights)
            assert isinstance(found["b"][0], tf.IndexedSlices) and found["b"][1] is None
            combined = hvd.DistributedGradientTape(tape, op=hvd.Adasum, sparse_as_dense=True)
            partial = hvd.PartialDistributedGradientTape(tape, local_layers=layer)
            [(_, own)], [(_, shared)] = partial.get_local_and_global_gradients(
                total, [weights["a"], layer.kernel]
            )
            return [
                found["a"],
                tf.convert_to_tensor(found["b"][0]),
                combined.gradient(total, weights["b"][0]),
                own,
                shared,
            ]

        a, b = ([-target(r, 0, i) for r in range(size)] for i in range(2))
        expected = [np.mean(a, 0), np.mean(b, 0), adasum(b), [[rank / size]], np.mean(a, 0)]
        close(tf.function(calls, autograph=False)() if traced else calls(), expected)

    @on_ranks()
    def test_pocketflows_seven_calls_train_a_v1_graph(rank, size):
        hvd.init()
        assert (hvd.local_rank(), hvd.local_size()) == (hvd.rank(), hvd.size())

        def trained(x, y, seed, wrap):
            with layouts.session() as session:
                weight = tf.compat.v1.get_variable("w", initializer=sample(seed, 4, 2))
                total = tf.reduce_mean((x @ weight - y) ** 2)
                step = tf.compat.v1.train.get_or_create_global_step()
                optimizer = wrap(tf.compat.v1.train.MomentumOptimizer(0.1, 0.9))
                update = optimizer.apply_gradients(optimizer.compute_gradients(total), step)
                session.run(tf.compat.v1.global_variables_initializer())
                session.run(hvd.broadcast_global_variables(0))
                for _ in range(5):
                    session.run(update)
                return session.run([weight, step, optimizer.get_slot(weight, "momentum")])

        got = trained(*shard(rank, size), rank, hvd.DistributedOptimizer)
        close(got, trained(X[:24], Y[:24], 0, lambda optimizer: optimizer))
