"""A sharded optimizer gives one device's result, with each replica holding its share."""

import resource
import warnings
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, ParityWarning
from collective_strategy.cross_device import batches
from tests.support import layouts
from tests.support import optimizer_scripts as scripts
from tests.support.layouts import on_each_worker
from tests.support.optimizer_scripts import OTHERS, STOCK, build, fit, sharded, state, train
from tests.support.parity import ON_OLDEST_KERAS, assert_close, assert_matches_one_device
from tests.support.partitioned import Messages
from tests.support.processes import Workers
from tests.support.traffic import bytes_of, recorded


def own_elements(variable):
    return sum(each.shape.num_elements() for each in variable.value.values)


def swap_averages(strategy, on_all):
    """Validates with the moving averages, on all workers or in a callback of the chief's."""
    strategy = sharded(strategy)
    model = build(strategy, lambda: keras.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.5))
    swap, seen = keras.callbacks.SwapEMAWeights(), []

    def look(epoch, logs):
        swap.set_model(model)
        swap.on_test_begin()
        seen.append(model.get_weights())
        swap.on_test_end()

    if on_all:
        fit(model, epochs=2, callbacks=[swap], validation_data=(scripts.IDS, scripts.TARGETS))
        return state(model), model.history.history
    is_chief = not strategy or strategy.is_chief
    fit(model, epochs=2, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=look)] * is_chief)
    return state(model), strategy.broadcast_object(seen) if strategy else seen


def clip_first(strategy):
    class Clipping(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
            grads = tape.gradient(loss, self.trainable_weights)
            grads[1:3], _ = tf.clip_by_global_norm(grads[1:3], 0.1)
            self.optimizer.apply(grads, self.trainable_weights)
            return {"momentum": tf.norm(self.optimizer.momentums[1])}

    strategy = sharded(strategy)
    with scripts.scope(strategy):
        model = Clipping([build(strategy, "sgd")])
        model.compile(keras.optimizers.SGD(0.1, 0.9), "mse")
    fit(model)
    return state(model), model.history.history


def report_on_the_chief(strategy):
    """The weights have one shape, so that nothing but their order tells their shards apart."""
    seen = []

    class Reporting(keras.Sequential):
        def train_step(self, data):
            logs = super().train_step(data)
            if not strategy or strategy.is_chief:
                tf.numpy_function(seen.append, [self.layers[-1].kernel.value], [])
            return logs

    strategy = sharded(strategy)
    with scripts.scope(strategy):
        layers = [keras.layers.Dense(2, use_bias=False) for _ in range(3)]
        model = Reporting([keras.Input((2,)), *layers])
        model.compile(keras.optimizers.SGD(0.1, 0.9), "mse", jit_compile=False)
    model.fit(scripts.TARGETS, scripts.TARGETS, 12, shuffle=False, verbose=0)
    return state(model), strategy.broadcast_object(seen) if strategy else seen


def change_a_slot_in_callbacks(strategy):
    def change(epoch, logs):
        first, *others = model.optimizer.momentums
        for each in others if not strategy or strategy.is_chief else ():
            each.numpy()
        first.assign_add(np.ones(first.shape, "float32"))

    model = build(sharded(strategy), "nesterov")
    fit(model, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=change)])
    return state(model)


def build_in_the_first_step(strategy, prefix):
    """Its `build` assigns, a restore waits for it, and one weight has two gradients."""

    class Anchored(keras.optimizers.SGD):
        def build(self, variables):
            super().build(variables)
            self.anchor = self.add_variable((3, 2), "ones")
            self.anchor.assign(variables[0])

    def make():
        with scripts.scope(strategy):
            weight = keras.Variable(scripts.TARGETS[:3])
            optimizer = Anchored(0.1, 0.5, gradient_accumulation_steps=2)
        share = 1 / runner.num_replicas_in_sync
        apply = lambda: optimizer.apply([weight * share, weight**2 * share], [weight] * 2)  # noqa: E731
        return weight, optimizer, tf.function(lambda: runner.run(apply))

    strategy = sharded(strategy)
    runner, prefix = strategy or tf.distribute.get_strategy(), f"{prefix}{bool(strategy)}"
    _, optimizer, step = make()
    step(), step(), step()
    tf.train.Checkpoint(optimizer).write(prefix)
    weight, optimizer, step = make()
    tf.train.Checkpoint(optimizer).read(prefix)
    step(), step()
    return [each.numpy() for each in (weight, *optimizer.variables)]


def train_in_many_packs(strategy, transport, shards):
    options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=1)
    with mock.patch.object(batches, "_MOST_BYTES_AHEAD", 200):
        options = {"transport": transport, "communication_options": options}
        return train(strategy, ["adadelta"], "fit", shards, options)


class ResultTest(parameterized.TestCase):
    @parameterized.parameters(
        ("2x1", "fit", list(STOCK)),
        ("2x1", "fit", list(OTHERS)),
        ("1x2", "loop", ["adamw", "adagrad", "muon", "overflowing", "wrapping"]),
        ("2x1", "fit_table", ["adamw", "overflowing"]),
        ("1x2", "eager_loop", ["adagrad", "accumulated"]),
    )
    def test_it_is_one_devices(self, layout, mode, names):
        assert_matches_one_device(layout, train, names, mode)

    @parameterized.parameters({"compression": "bf16"}, {"adasum": True})
    def test_a_codec_gives_what_it_does_with_no_shards(self, **options):
        def body(strategy):
            assert_close(
                *(train(strategy, ["nadam"], "fit", each, options) for each in (True, False))
            )

        layouts.run("2x1", body)

    @parameterized.parameters(("1x2", True), ("2x1", False))
    def test_moving_averages_can_be_swapped_in(self, layout, on_all):
        assert_matches_one_device(layout, swap_averages, on_all)

    @parameterized.parameters((clip_first,), (report_on_the_chief,), (change_a_slot_in_callbacks,))
    def test_users_code_around_the_update(self, script):
        assert_matches_one_device("2x1", script)

    @parameterized.parameters(("2x1", "shm", True), ("2x2", "ucx", True), ("2x1", "ucx", False))
    def test_packs_pace_backpropagation(self, layout, transport, shards):
        assert_matches_one_device(layout, train_in_many_packs, transport, shards)

    def test_an_optimizer_that_is_built_in_its_first_step(self):
        prefix = f"{self.create_tempdir().full_path}/checkpoint"
        assert_matches_one_device("1x2", build_in_the_first_step, prefix)


class ShareTest(parameterized.TestCase):
    @on_each_worker(["3x1"])
    def test_each_replica_has_a_third_of_each_slot(strategy):
        options = {"amsgrad": True, "use_ema": True, "gradient_accumulation_steps": 2}
        model = build(sharded(strategy), lambda: keras.optimizers.Adam(**options), rows=300)
        with model.distribute_strategy.scope():
            model.optimizer.build(model.trainable_weights)
        slots = [each for each in model.optimizer.variables if each.shape.rank]
        assert len(slots) == 5 * 5
        for slot in slots:
            assert abs(own_elements(slot) - slot.shape.num_elements() / 3) < 1, slot.path

    @on_each_worker(["2x1"], name=["Muon", "Adafactor"])
    def test_whole_variables_are_dealt_out(strategy, name):
        strategy = sharded(strategy)
        with strategy.scope():
            layers = [keras.layers.Dense(16, use_bias=False) for _ in range(4)]
            model = keras.Sequential([keras.Input((16,)), *layers])
            model.compile(getattr(keras.optimizers, name)(), "mse")
        model.train_on_batch(np.ones((4, 16)), np.ones((4, 16)))
        sizes = [own_elements(v) for v in model.optimizer.variables if v.shape.rank == 2]
        assert sorted(sizes) == [0, 0, 256, 256]
        with recorded(strategy) as calls:
            model.train_on_batch(np.ones((4, 16)), np.ones((4, 16)))
        assert bytes_of(calls, "reduce_scatter") == bytes_of(calls, "all_gather") == 4 * 256 * 4

    @on_each_worker(["2x1"])
    def test_a_step_sends_each_gradient_and_each_weight_once_in_packs(strategy):
        strategy = sharded(strategy)
        with strategy.scope():
            model = keras.Sequential([keras.Input((8,)), *map(keras.layers.Dense, [8] * 5)])
            model.compile(keras.optimizers.AdamW(global_clipnorm=1, use_ema=True), "mse")
        model.train_on_batch(np.ones((4, 8)), np.ones((4, 8)))
        with recorded(strategy) as calls:
            model.train_on_batch(np.ones((4, 8)), np.ones((4, 8)))
        large = [each for each in calls if each[1] > 100]
        assert large == [("reduce_scatter", 5 * 72 * 4), ("all_gather", 5 * 72 * 4)]

    @on_each_worker(["2x1"], name=["Adagrad", "RMSprop"])
    def test_a_sparse_gradient_does_not_make_it_gather_a_slot(strategy, name):
        model = build(sharded(strategy), getattr(keras.optimizers, name), rows=10_000)
        model.train_on_batch(scripts.IDS, scripts.TARGETS)
        with recorded(strategy) as calls:
            model.train_on_batch(scripts.IDS, scripts.TARGETS)
        assert sum(size for _, size in calls) < 10_000, calls


class SlotTest(parameterized.TestCase):
    @on_each_worker(["3x1", "1x2"])
    def test_a_slot_acts_as_a_plain_variable(strategy):
        random = np.random.default_rng(0)
        with sharded(strategy).scope():
            optimizer = keras.optimizers.SGD()
        for shape in [(2,), (30, 2), (5, 2, 3), (1, 7)]:
            slot = optimizer.add_variable(shape, keras.initializers.Constant(2)).value
            plain = tf.Variable(np.full(shape, 2, "float32"))
            value = random.normal(size=shape).astype("float32")
            rows = tf.IndexedSlices(tf.constant(value[[0, 0]]), tf.constant([shape[0] - 1] * 2))
            for each in (slot, plain):
                each.assign_add(value)
                each.scatter_sub(rows)
                each.assign(each * each[0])
                tf.function(lambda each=each, value=value: each.assign_sub(each * value)[0])()
            np.testing.assert_allclose(slot.numpy(), plain.numpy(), 1e-5)
        with pytest.raises(ValueError, match=r"cannot take a value of shape \(3,\)"):
            slot.assign(np.zeros(3, "float32"))

    @on_each_worker(["2x1"])
    def test_what_is_not_sharded_is_reported(strategy):
        strategy = sharded(strategy)
        model = build(strategy, "sgd")
        with strategy.scope():
            model.optimizer.extra = keras.Variable(np.ones(3, "float32"))
        with Messages() as messages:
            fit(model)
        assert any("is not sharded, because" in each for each in messages), messages

    @on_each_worker(["2x1"])
    def test_state_that_only_one_worker_sets_is_warned_of(strategy):
        model = build(sharded(strategy), "adam")
        fit(model)
        values = state(model)[len(model.weights) :]
        with warnings.catch_warnings():
            warnings.simplefilter("error", ParityWarning)
            model.optimizer.set_weights(values)
            fit(model)
        if strategy.is_chief:
            model.optimizer.set_weights(values)
        with pytest.warns(ParityWarning, match="rank 0 has loaded or set the optimizer's state"):
            fit(model)

    @on_each_worker(["2x1"])
    def test_what_cannot_be_as_on_one_device_is_warned_of_or_refused(strategy):
        strategy = sharded(strategy)
        with pytest.warns(ParityWarning, match="assigns to its variables as it is built"):
            fit(model := build(strategy, keras.optimizers.ScheduleFreeAdamW))
        with pytest.raises(ValueError, match="Leave `enable_async` off"):
            options = tf.train.CheckpointOptions(enable_async=True)
            tf.train.Checkpoint(model.optimizer).write(f"{layouts.scratch_folder()}/c", options)
        fit(model := build(strategy, "accumulated"))
        with pytest.warns(ParityWarning, match="is used in a step or a tf.function"):
            tf.function(lambda: model.optimizer._accumulated_gradients[1] * 1)()

    @on_each_worker(["2x1"])
    def test_bad_arguments(strategy):
        with pytest.raises(TypeError, match="`shard_optimizer` must be True or False, not 1"):
            CollectiveStrategy(shard_optimizer=1)
        with pytest.raises(ValueError, match="shard_optimizer=True, and rank 1 has not"):
            CollectiveStrategy(shard_optimizer=strategy.rank == 0)


@pytest.mark.slow
class SlowTest(parameterized.TestCase):
    @parameterized.parameters(
        ("3x1", "fit", ["adam", "adagrad", "adafactor"]),
        ("2x2", "fit", ["muon"]),
        ("2x1gpu", "fit", ["adamw", "accumulated"]),
        ("2x1", "xla", ["adagrad", "accumulated"]),
        ("2x1", "xla_loop", ["adafactor"]),
        ("1x2", "run_eagerly", ["averaged"]),
        ("1x2", "loop_table", ["adam"]),
        ("1x2gpu", "loop", ["adagrad", "muon"]),
    )
    def test_in_other_modes(self, layout, mode, names):
        assert_matches_one_device(layout, train, names, mode)

    def test_on_the_oldest_keras(self):
        names = ["adamw", "adafactor", "averaged", "overflowing"]
        assert_matches_one_device("2x1", train, names, **ON_OLDEST_KERAS)

    def test_peak_memory_while_building_training_saving_and_loading(self):
        def body(folder):
            strategy = CollectiveStrategy(shard_optimizer=True)

            def run(width):
                with strategy.scope():
                    layers = map(keras.layers.Dense, [width] * 9)
                    model = keras.Sequential([keras.Input((8,)), *layers])
                    model.compile(keras.optimizers.Adam(amsgrad=True, use_ema=True), "mse")
                model.fit(np.ones((8, 8)), np.ones((8, width)), 4, verbose=0)
                model.save_weights(f"{folder}/{width}.weights.h5")
                model.load_weights(f"{folder}/{width}.weights.h5")
                checkpoint = tf.train.Checkpoint(optimizer=model.optimizer)
                checkpoint.read(checkpoint.write(f"{folder}/{width}"))
                return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

            return -run(8) + run(2048)

        with Workers(4) as workers:
            workers.start(body, self.create_tempdir().full_path)
            peaks = workers.results(200)
        # The weights have 128 MiB. Whole slots would add 512, and their shards add 128.
        self.assertLess(max(peaks), 128 + 512)
