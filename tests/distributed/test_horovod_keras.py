"""Horovod's Keras API: `fit`, its callbacks, and saving and loading."""

import runpy
import tempfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
import collective_strategy.horovod.keras as hvd_keras
from tests.support import layouts
from tests.support.horovod_workers import close, on_ranks, sample
from tests.support.keras_scripts import X, Y, build, fit, shard
from tests.support.processes import ROOT

callbacks = hvd_keras.callbacks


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
