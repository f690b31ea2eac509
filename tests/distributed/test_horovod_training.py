"""Horovod's optimizers, tape and callbacks, and the strategy's options of the same kind."""

import importlib
import runpy
import tempfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
import collective_strategy.horovod.keras as hvd_keras
from collective_strategy import CollectiveStrategy
from tests.support import layouts
from tests.support.horovod_workers import adasum, close, on_ranks, sample
from tests.support.keras_scripts import X, Y, build, fit
from tests.support.layouts import on_each_worker
from tests.support.processes import ROOT

STEPS = 4
callbacks = hvd_keras.callbacks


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


def shard(rank, size, rows=24):
    return X[:rows][rank::size], Y[:rows][rank::size]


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


class KerasTest(parameterized.TestCase):
    @on_ranks()
    def test_the_example_matches_one_device(rank, size):
        example = runpy.run_path(str(ROOT / "examples/horovod_digits.py"))["train"]
        alone, model = example(0, 1, False, 1)[0], example(rank, size, True, 1)[0]
        close(model.get_weights(), alone.get_weights())

    @on_ranks()
    def test_sync_batch_normalization_and_averaged_metrics(rank, size):
        def trained(norm, wrap, data, batch, extra):
            model = build(None, lambda: [norm()], lambda: wrap(keras.optimizers.SGD(0.1, 0.9)))
            weights, history, _ = fit(model, *data, batch_size=batch, callbacks=extra)
            return [*weights, history["loss"]]

        extra = [callbacks.MetricAverageCallback()]
        got = trained(
            hvd.SyncBatchNormalization,
            hvd_keras.DistributedOptimizer,
            shard(rank, size),
            12 // size,
            extra,
        )
        close(got, trained(keras.layers.BatchNormalization, lambda x: x, (X[:24], Y[:24]), 12, []))

    @on_ranks()
    def test_learning_rate_callbacks(rank, size):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
        optimizer = hvd_keras.DistributedOptimizer(keras.optimizers.SGD(1.0, 0.5))
        model.compile(optimizer, lambda _, y: y)  # The gradient is always 1.
        schedule = [
            callbacks.LearningRateWarmupCallback(1.0, warmup_epochs=2),
            callbacks.LearningRateScheduleCallback(1.0, 0.1, start_epoch=2, end_epoch=4),
        ]
        weights, history, _ = fit(
            model, np.ones((2, 1)), np.ones(2), batch_size=1, epochs=5, callbacks=schedule
        )
        rates = [(1 + step / 4 * (size - 1)) / size for step in range(1, 5)] + [1, 1] + [0.1] * 4
        # With the correction, the velocity is the current rate times the discounted gradients.
        expected = -sum(rate * (2 - 0.5**step) for step, rate in enumerate(rates))
        close([history["lr"], weights[0]], [rates[1::2], [[expected]]])

    @on_ranks([2], kind=["Adam", "RMSprop", "Lion"])
    def test_warming_up_an_optimizer_with_no_velocity(rank, size, kind):
        def trained(callback):
            model = build(None, optimizer=getattr(keras.optimizers, kind))
            return fit(model, epochs=1, callbacks=[callback])[0]

        warm_up = callbacks.LearningRateWarmupCallback
        close(trained(warm_up(0.1)), trained(warm_up(0.1, momentum_correction=False)))

    @on_ranks([2])
    def test_callbacks_and_state_in_a_v1_graph(rank, size):
        import tf_keras

        with layouts.session():
            first = tf_keras.initializers.Constant(rank + 1)
            model = tf_keras.Sequential(
                [tf_keras.layers.Dense(2, kernel_initializer=first, input_shape=[4])]
            )
            model.compile(hvd.DistributedOptimizer(tf_keras.optimizers.legacy.SGD(0.1, 0.5)), "mse")
            extra = [
                callbacks.BroadcastGlobalVariablesCallback(0),
                callbacks.MetricAverageCallback(),
                callbacks.LearningRateScheduleCallback(0.1, 0.5),
            ]
            history = model.fit(*shard(rank, size), 6, 2, 0, extra).history
            close([history["lr"]], [[0.1, 0.05]])
            trained = model.get_weights()
            np.testing.assert_equal(*hvd.allgather_object([trained, history]))
            model.set_weights([each + rank for each in trained])
            hvd_keras.elastic.KerasState(model).sync()
            np.testing.assert_equal(model.get_weights(), trained)

    @on_ranks()
    def test_saving_loading_and_local_layers(rank, size):
        data = shard(rank, size)
        model = build(
            None, optimizer=lambda: hvd_keras.DistributedOptimizer(keras.optimizers.Adam())
        )
        best = callbacks.BestModelCheckpoint("loss")
        with pytest.raises(ValueError, match="no `filepath`"):
            fit(model, *data, callbacks=[best])
        with tempfile.TemporaryDirectory() as folder:
            best.filepath = f"{folder}/best.keras"
            fit(model, *data, epochs=1, callbacks=[best])
            assert type(keras.saving.load_model(best.filepath).optimizer) is keras.optimizers.Adam
            loaded = hvd_keras.load_model(best.filepath)
        close(fit(loaded, *data)[0], fit(model, *data)[0])

        model.compile(
            hvd_keras.PartialDistributedOptimizer(
                keras.optimizers.SGD(), local_layers=model.layers[1]
            ),
            "mse",
        )
        start = callbacks.BroadcastGlobalVariablesCallback(1, local_variables=model.layers[2].bias)
        model.set_weights([each + rank for each in model.get_weights()])
        everyone = hvd.allgather_object(fit(model, *data, callbacks=[start])[0])
        assert [np.array_equal(*pair) for pair in zip(*everyone[:2], strict=True)] == [
            False,
            False,
            True,
            False,
        ]

    @on_ranks([2], on_gpus=False)
    def test_loading_with_custom_objects_that_distribute_the_optimizer(rank, size):
        class Wrapping:
            def from_config(config):
                return hvd.DistributedOptimizer(keras.optimizers.SGD(**config), op=hvd.Sum)

        class Own(keras.optimizers.SGD):
            pass

        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
        model.compile(Own(1.0), "mse")
        model.save(path := layouts.scratch_folder() / "model.keras")
        loaded = hvd_keras.load_model(path, custom_objects={"Own": Wrapping})
        loaded.optimizer.apply([tf.ones([1, 1])], loaded.weights)
        close(loaded.get_weights(), [[[-size]]])

    @on_ranks([2])
    def test_all_ranks_skip_a_step_that_overflows_on_one(rank, size):
        inner = hvd_keras.DistributedOptimizer(keras.optimizers.SGD(1.0))
        optimizer, weight = keras.optimizers.LossScaleOptimizer(inner, 4.0), keras.Variable(0.0)
        step = tf.function(lambda grad: optimizer.apply([grad], [weight]))
        step(tf.constant(np.inf if rank else 1.0)), step(tf.constant(4.0 * rank))
        assert (float(weight), float(optimizer.dynamic_scale)) == (-1, 2)

    @on_ranks([2], on_gpus=False)
    def test_fit_under_tf_keras(rank, size):
        import tf_keras

        def trained(wrap, data, seed, extra):
            first = tf_keras.initializers.Constant(sample(seed, 4, 2))
            model = tf_keras.Sequential(
                [tf_keras.layers.Dense(2, kernel_initializer=first, input_shape=[4])]
            )
            model.compile(wrap(tf_keras.optimizers.Adam(0.1)), "mse")
            history = model.fit(*data, len(data[0]) // 2, 2, 0, extra, shuffle=False).history
            return [*model.get_weights(), history["loss"]]

        extra = [callbacks.BroadcastGlobalVariablesCallback(0), callbacks.MetricAverageCallback()]
        close(
            trained(hvd.DistributedOptimizer, shard(rank, size), rank, extra),
            trained(lambda x: x, (X[:24], Y[:24]), 0, []),
        )

    @on_ranks([2], on_gpus=False, kind=["sequential", "subclass", "local", "root_is_built"])
    def test_broadcasting_a_tf_keras_model_that_its_first_step_builds(rank, size, kind):
        import tf_keras

        def part(units):
            first = tf_keras.initializers.Constant(rank + 1)
            return tf_keras.Sequential([tf_keras.layers.Dense(units, None, False, first)])

        class Both(tf_keras.Model):
            def __init__(self):
                super().__init__()
                self.parts = [part(3), part(2)]

            def call(self, x):
                return self.parts[1](self.parts[0](x))

        model = Both() if kind in ("subclass", "local") else tf_keras.Sequential([part(3), part(2)])
        if kind == "root_is_built" and rank == 0:
            model.build([None, 4])
        optimizer = hvd_keras.PartialDistributedOptimizer(
            tf_keras.optimizers.SGD(0.0), local_layers=model.parts[1] if kind == "local" else None
        )
        model.compile(optimizer, "mse")
        model.fit(*shard(rank, size), 6, 1, 0, [callbacks.BroadcastGlobalVariablesCallback(0)])
        last = rank + 1 if kind == "local" else 1
        close(model.get_weights(), [np.ones((4, 3)), np.full((3, 2), last)])

    @on_ranks([2], on_gpus=False, legacy=[False, True])
    def test_every_way_to_ask_a_tf_keras_optimizer_for_gradients(rank, size, legacy):
        import tf_keras

        module, weight = (
            tf_keras.optimizers.legacy if legacy else tf_keras.optimizers,
            tf.Variable(3.0),
        )
        optimizer = hvd_keras.DistributedOptimizer(module.SGD(1.0), op=hvd.Sum)

        def own():
            return (rank + 1) * weight

        with tf.GradientTape() as tape:
            recorded = own()
        pairs = [
            *optimizer._compute_gradients(own, [weight], tf.constant(2.0)),
            *optimizer._compute_gradients(recorded, [weight], tf.constant(4.0), tape),
            *optimizer.compute_gradients(own, lambda: [weight]),
            *optimizer._compute_gradients(own, var_list=[weight]),
        ]
        traced = tf.function(lambda: optimizer.get_gradients(own(), [weight]), autograph=False)
        close([*(grad for grad, _ in pairs), *traced()], [6, 12, 3, 3, 3])
        optimizer.apply_gradients(pairs[-1:])  # They are not summed again.
        assert float(weight) == 0


class StrategyOptionsTest(parameterized.TestCase):
    @on_each_worker(["3x1", "1x2", "1x2gpu"], mode=["eager", "function"])
    def test_options_on_gradients(base, mode):
        size = base.num_replicas_in_sync

        class Spy(keras.optimizers.SGD):
            def update_step(self, gradient, variable, learning_rate):
                if isinstance(gradient, tf.IndexedSlices):
                    rows.assign(tf.size(gradient.indices))
                super().update_step(gradient, variable, learning_rate)

        grads = [sample(r, 3) for r in range(size)]
        mean = np.mean(grads, 0)
        rows = tf.Variable(0)
        for options, sent, expected, tolerance in [
            ({}, 3 * size, mean, 1e-6),
            ({"sparse_gradients": "merge"}, 2 * size, mean, 1e-6),
            ({"sparse_gradients": "dense"}, 0, mean, 1e-6),
            ({"compression": "fp16"}, 3 * size, mean, 3e-3),
            ({"compression": "bf16"}, 3 * size, mean, 3e-2),
            ({"adasum": True}, 0, adasum(grads), 1e-5),
        ]:
            strategy = CollectiveStrategy(base.extended.worker_devices, **options)
            with strategy.scope():
                weights, optimizer = (
                    [keras.Variable(tf.zeros(3)), keras.Variable(tf.zeros(2))],
                    Spy(1.0),
                )
                optimizer.build(weights)

            def step(weights=weights, optimizer=optimizer):
                own = tf.constant(grads[layouts.replica_id()] / size)
                sparse = tf.IndexedSlices(
                    tf.ones(3) / size, tf.constant([0, 1, 0]), tf.constant([2])
                )
                optimizer.apply([own, sparse], weights)

            rows.assign(0)
            layouts.evaluate(mode, lambda step=step, strategy=strategy: strategy.run(step) or [])
            close(
                [-weights[0].numpy(), -weights[1].numpy(), rows.numpy()],
                [expected, [2, 1], sent],
                tolerance,
            )
            assert ("compression" in options) == (
                np.abs(weights[0].numpy() + expected).max() > 1e-5
            )

    @on_each_worker(["2x1"])
    def test_adasum_in_fit_and_bad_options(_):
        # Equal rows give parallel gradients, whose Adasum is their mean.
        data = np.repeat(X[:3], 2, 0), np.repeat(Y[:3], 2, 0)
        got = fit(build(CollectiveStrategy(adasum=True)), *data, batch_size=2)[0]
        close(got, fit(build(None), *data, batch_size=2)[0])
        for options in ({"compression": "zip"}, {"sparse_gradients": "sum"}):
            with pytest.raises(ValueError, match=f"`{next(iter(options))}` is"):
                CollectiveStrategy(**options)
