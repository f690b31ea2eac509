"""Keras gives one device's result, bit for bit the same on every worker."""

import itertools
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from collective_strategy.partition import PartitionedFunction
from tests.support import hub_scripts, keras_scripts, layouts
from tests.support.keras_scripts import BATCH, SCRIPTS, X, Y, build, fit
from tests.support.layouts import ON_GPUS, combinations, on_each_worker
from tests.support.parity import ON_OLDEST_KERAS, assert_matches_one_device
from tests.support.partitioned import assert_same, batch_of, with_gradients
from tests.support.processes import run

UNEVEN = ("3x1", "2x2", "1x3")


class ParityTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{name}_{layout}", layout, SCRIPTS[name])
        for name, layout in zip(SCRIPTS, itertools.cycle(UNEVEN))
    )
    def test_script(self, layout, script):
        assert_matches_one_device(layout, script)

    @parameterized.named_parameters(
        (f"_{name}_{layout}", layout, SCRIPTS[name])
        for name, layout in zip(SCRIPTS, itertools.cycle(ON_GPUS))
    )
    @pytest.mark.slow
    def test_script_on_gpus(self, layout, script):
        assert_matches_one_device(layout, script)

    def test_local_replicas_do_not_overwrite_what_a_layer_stores(self):
        assert_matches_one_device("1x2", keras_scripts.a_tensor_stored_on_the_model)

    @combinations(seed=range(11))
    def test_random_rows_batches_replicas_optimizers_and_reductions(self, seed):
        layout = ("2x1", *UNEVEN, "1x2")[seed % 5] if seed < 8 else ON_GPUS[seed % 3]
        assert_matches_one_device(layout, keras_scripts.random_case, seed)

    @combinations(
        name=[
            "arrays_metrics_and_validation",
            "masks_and_sparse_gradients",
            "added_losses",
            "on_batch_calls_and_a_second_compile",
        ]
    )
    @pytest.mark.slow
    def test_the_oldest_keras(self, name):
        env = ON_OLDEST_KERAS
        self.assertStartsWith(layouts.run("1x0", lambda _: keras.__version__, **env)[0], "3.12.")
        assert_matches_one_device("2x1", SCRIPTS[name], **env)

    @parameterized.parameters("merge", "dense")
    def test_the_forms_of_a_sparse_gradient(self, form):
        def script(strategy):
            devices = strategy and strategy.extended.worker_devices
            with keras_scripts.scope(
                devices and CollectiveStrategy(devices, sparse_gradients=form)
            ):
                table = keras.layers.Embedding(5, 2)
                model = keras.Sequential([table, keras.layers.GlobalAveragePooling1D()])
                model.compile(keras.optimizers.SGD(0.5), "mse")
            return fit(model, keras_scripts.TOKENS[:15], Y[:15], epochs=1)

        assert_matches_one_device("2x2", script)

    @combinations(name=["bert_classifier", "gpt2_with_lora_and_perplexity", "two_towers"])
    @pytest.mark.slow
    def test_other_peoples_models(self, name):
        assert_matches_one_device("2x1", getattr(hub_scripts, name), **ON_OLDEST_KERAS)

    @pytest.mark.slow
    def test_tf_keras(self):
        folder = self.create_tempdir().full_path

        def script(strategy):
            import tf_keras

            tf_keras.utils.set_random_seed(0)
            with (strategy or tf.distribute.get_strategy()).scope():
                model = tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(4,))])
                model.compile("adam", "mse", metrics=["mae"])
            path = f"{folder}/{bool(strategy)}/weights"
            saver = tf_keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
            history = model.fit(X[:16], Y[:16], 8, 2, 0, [saver], shuffle=False).history
            results = history, model.evaluate(X[:16], Y[:16], 8, 0), model.predict(X[:17], 8, 0)
            model.set_weights([0 * each for each in model.get_weights()])
            model.load_weights(path).expect_partial()
            return *results, model.get_weights()

        assert_matches_one_device("2x2", script, TF_USE_LEGACY_KERAS="1")


class BehaviourTest(parameterized.TestCase):
    @on_each_worker(["2x2"], source=["shuffled", "own"])
    def test_each_row_is_seen_once(strategy, source):
        """Weight i counts the visits to row i."""
        rows = tf.data.Dataset.from_tensor_slices((np.eye(11, dtype="float32"), np.zeros(11)))
        if source == "own":  # The workers have 9 rows and 2.
            options = tf.data.Options()
            options.experimental_distribute.auto_shard_policy = (
                tf.data.experimental.AutoShardPolicy.OFF
            )
            rows = (rows.skip(9) if strategy.rank else rows.take(9)).with_options(options)
        with strategy.scope():
            model = keras.Sequential(
                [keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
            )
            loss = keras.losses.MeanAbsoluteError(reduction="sum")
            model.compile(keras.optimizers.SGD(1.0), loss)
        data = rows.shuffle(11, seed=strategy.rank).map(lambda x, y: (x, y + 100)).batch(4)
        model.fit(data, epochs=2, shuffle=False, verbose=0)
        np.testing.assert_allclose(model.get_weights()[0], 2, 1e-6)

    @on_each_worker(["3x1"], axis=[-1, 1])
    def test_plain_batch_normalization_is_each_replicas_own_with_all_gradients(strategy, axis):
        """The reference normalises each replica's rows in a call of its own."""
        x = tf.constant(np.random.default_rng(0).normal(size=(8, 3, 2)) + 300)
        with strategy.scope():
            layer = keras.layers.BatchNormalization(axis, momentum=0, dtype="float64")
            layer.build(x.shape)

        def step_of(normalize):
            def penalised(x):
                with tf.GradientTape() as tape:
                    tape.watch(x)
                    y = normalize(x)
                    score = tf.sin(y * 9)
                return y, tape.gradient(score, x)

            return with_gradients(penalised, layer.gamma.value, layer.beta.value)

        step = step_of(lambda x: layer(x, training=True))
        found = PartitionedFunction(strategy, step, False)(batch_of(strategy, x))
        moments = tf.nn.moments(x, layer._reduction_axes)
        assert_same([layer.moving_mean.value, layer.moving_variance.value], moments, 1e-5)
        pieces = step_of(
            lambda x: tf.concat([layer(p, training=True) for p in tf.split(x, [3, 3, 2])], 0)
        )
        assert_same(found, pieces(x), 1e-6)

    @on_each_worker(["2x2"])
    def test_random_layers_differ_between_replicas_and_repeat_under_a_seed(strategy):
        class Noisy(keras.Model):
            def call(self, x):
                return self.drop(x, training=True)

        def draw():
            with keras_scripts.scope(strategy):
                model = Noisy()
                model.drop = keras.layers.Dropout(0.5)
            return model.predict(np.ones((8, 64)), 4, 0)

        masks = draw()
        assert len(np.unique(masks, axis=0)) == 8
        np.testing.assert_array_equal(draw(), masks)

    @on_each_worker(["2x1"])
    def test_no_epoch_waits_for_its_iterator_to_be_destroyed(strategy):
        from collective_strategy.distribute.input import shared_batches

        ended = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shared_batches, "dispose", lambda holder: ended.append(holder.clear()))
            fit(build(strategy), epochs=2)
        assert len(ended) >= 2

    @on_each_worker(["2x1"])
    def test_small_values_share_collectives(strategy):
        def count(size):
            def middle():
                return [
                    layer
                    for _ in range(size)
                    for layer in (
                        keras.layers.BatchNormalization(),
                        keras.layers.Dense(2, kernel_regularizer="l2", activity_regularizer="l2"),
                    )
                ]

            model = build(strategy, middle, metrics=["mae", "mse", "mape"][:size])
            model.train_on_batch(X[:BATCH], Y[:BATCH])
            with pytest.raises(tf.errors.InvalidArgumentError, match="does not match") as before:
                strategy.reduce("SUM", tf.ones([strategy.rank]), None)
            model.train_on_batch(X[:BATCH], Y[:BATCH])
            with pytest.raises(tf.errors.InvalidArgumentError, match="does not match") as after:
                strategy.reduce("SUM", tf.ones([strategy.rank]), None)
            first, last = (
                int(each.value.message.split("#")[1].split()[0]) for each in (before, after)
            )
            return last - first - 1

        assert count(1) == count(3) == 2  # The next batch, and one pack.

    @on_each_worker(["1x2"])
    def test_an_embedding_reads_only_its_rows(strategy):
        with strategy.scope():
            table = keras.layers.Embedding(10, 2)
            table.build()
        graph = (
            tf.function(lambda: strategy.run(table, (tf.constant([1]),)))
            .get_concrete_function()
            .graph
        )
        kinds = [op.type for op in graph.get_operations()]
        assert kinds.count("ResourceGather") == 2 and "GatherV2" not in kinds


class HookTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_hooks_come_with_a_strategy_and_leave_other_models_alone(self):
        code = """
import keras, numpy as np, tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
from collective_strategy import CollectiveStrategy
from collective_strategy.compat import patching
from collective_strategy.compat.patches import PATCHES, Occasion
from tests.support.keras_scripts import X, Y, build, fit

def hooked():
    places = [place for patch in PATCHES[Occasion.STRATEGY] for place in patching._find(patch)]
    return {patching.is_patched(getattr(*place, None)) for place in places}

def train():
    strategies = None, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    middle = lambda: [keras.layers.Dropout(0.5), keras.layers.BatchNormalization()]
    return [fit(build(each, middle), X[:8], Y[:8], batch_size=4, epochs=1) for each in strategies]

assert hooked() == {False}
before = train()
CollectiveStrategy(["CPU:0", "CPU:1"])
assert hooked() == {True}
np.testing.assert_equal(train(), before)
"""
        result = run(sys.executable, "-c", code)
        self.assertEqual(result.returncode, 0, result.stderr[-3000:])

    @on_each_worker(["1x1"])
    def test_a_name_that_keras_has_moved_is_reported(_):
        from keras.src.saving import saving_lib

        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(saving_lib, "save_weights_only")
            with pytest.raises(
                RuntimeError, match=r"has no keras\.src\.saving\.saving_lib\.save_w"
            ):
                CollectiveStrategy()

    @on_each_worker(["1x1"])
    def test_a_lone_replica_can_be_compiled(strategy):
        model = build(strategy, jit_compile=True)
        assert model.jit_compile and np.isfinite(fit(model, epochs=1)[1]["loss"]).all()
