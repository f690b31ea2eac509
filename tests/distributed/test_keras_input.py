"""How Keras's calls share out a PyDataset, and what a resumed `fit` loads."""

import contextlib
import itertools
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning
from tests.distributed.test_input import shared_folder
from tests.distributed.test_input_sharing import Decoder, messages
from tests.support.layouts import on_each_worker

BATCHES, BATCH = 12, 4
X = np.sin(np.arange(BATCHES * BATCH * 3, dtype="float32")).reshape(-1, 3)
Y = X[:, :1] * 2 + 1


def build(strategy=None, width=3):
    with strategy.scope() if strategy else contextlib.nullcontext():
        dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(1 / width))
        model = keras.Sequential([keras.Input([width]), dense])
        model.compile(keras.optimizers.SGD(0.3 / width), "mse", jit_compile=False)
    return model


def weights(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


def trained(strategy, data, **arguments):
    model = build(strategy)
    model.fit(data, **{"epochs": 2, "verbose": 0, **arguments})
    return weights(model)


class Pages(keras.utils.PyDataset):
    def __init__(self, **pool):
        super().__init__(**pool)
        self.order, self.loads = np.arange(len(X)), []

    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        self.loads.append(index)
        rows = self.order[BATCH * index :][:BATCH]
        return X[rows], Y[rows]


class Shuffled(Pages):
    def on_epoch_end(self):
        np.random.shuffle(self.order)


class Caching(Pages):
    def __init__(self):
        super().__init__()
        self.by_key, self.by_place = {}, [None] * BATCHES

    def __getitem__(self, index):
        self.by_place[index] = self.by_key[index] = super().__getitem__(index)
        return self.by_key[index]


class Noisy(Pages):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + np.random.normal(0, 0.1, x.shape).astype("float32"), y


class NoisyByTensorFlow(Pages):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + tf.random.normal(x.shape, 0, 0.1).numpy(), y


class WithCursor(Pages):
    cursor = -1

    def __getitem__(self, index):
        self.cursor += 1
        return super().__getitem__(self.cursor % BATCHES)


class WithSchedule(Pages):
    count = 0

    def __getitem__(self, index):
        self.count += 1
        x, y = super().__getitem__(index)
        return x, y * (1 + (self.count > BATCHES))


class WithHelper(Pages):
    def __init__(self):
        super().__init__()
        self.transforms = [types.SimpleNamespace(chance=np.random.default_rng(1))]

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return -x if self.transforms[0].chance.random() < 0.2 else x, y


class WithPeriod(Pages):
    def __init__(self, step=1):
        super().__init__()
        self.count, self.step = 0 * step, step

    def __getitem__(self, index):
        self.count += self.step
        x, y = super().__getitem__(index)
        return -x if self.count / self.step % 4 == 3 else x, y


CHANCE = np.random.RandomState()


def sometimes_negate(x):
    return next(-x if CHANCE.random() < 0.2 else x for _ in "1")  # In a code object of its own.


def with_outer_generator(way):
    """Returns a dataset whose first batch does not show that it draws."""
    enclosed = np.random.RandomState(0)
    CHANCE.seed(0)

    class ByGlobal(Pages):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return sometimes_negate(x), y

    class ByClosure(Pages):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return -x if enclosed.random() < 0.2 else x, y

    return {"global": ByGlobal, "closure": ByClosure}[way]()


class WithLayer(Pages):
    def __init__(self):
        super().__init__()
        self.noise = keras.layers.GaussianNoise(0.1, seed=1)

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return self.noise(x, training=True).numpy(), y


class Holding(keras.utils.PyDataset):
    def __init__(self, held, to_rows):
        super().__init__()
        self.held, self.to_rows = held, to_rows

    def __len__(self):
        return len(self.to_rows(self.held)) // 24

    def __getitem__(self, index):
        return (np.array(self.to_rows(self.held), "float32")[24 * index :][:24],)


class Endless(Pages):
    num_batches = None

    def __getitem__(self, index):
        return super().__getitem__(index * 5 % BATCHES)


class PyDatasetTest(parameterized.TestCase):
    @on_each_worker(["3x1"])
    def test_workers_load_different_batches(strategy):
        for kind, pool, arguments in (
            (Shuffled, {}, {}),
            (Caching, {}, {"shuffle": False}),
            (Pages, {"workers": 2}, {"shuffle": False}),
            (Endless, {"workers": 2, "max_queue_size": 1}, {"steps_per_epoch": 3 * BATCHES}),
        ):
            keras.utils.set_random_seed(1)
            expected = trained(None, kind(**pool), **arguments)
            keras.utils.set_random_seed(1)
            with messages() as logged:
                actual = trained(strategy, pages := kind(**pool), **arguments)
            np.testing.assert_allclose(actual, expected, atol=1e-5)
            steps = 2 * arguments.get("steps_per_epoch", BATCHES)
            assert len(pages.loads) <= steps / strategy.num_workers + (15 if kind is Endless else 5)
            assert not logged()

    @on_each_worker(["2x1"])
    def test_batches_that_depend_on_earlier_ones_are_those_of_one_device(strategy):
        for kind, reason in (
            (Noisy, "seeded random numbers"),
            (NoisyByTensorFlow, "seeded random numbers"),
            (WithHelper, "seeded random numbers"),
            (WithLayer, "seeded random numbers"),
            (lambda: with_outer_generator("global"), "seeded random numbers"),
            (lambda: with_outer_generator("closure"), "seeded random numbers"),
            (WithPeriod, "counts its batches itself"),
            (lambda: WithPeriod(0.5), "counts its batches itself"),
            (WithCursor, "counts its batches itself"),
            (WithSchedule, "counts its batches itself"),
        ):
            keras.utils.set_random_seed(1)
            expected = trained(None, kind())
            keras.utils.set_random_seed(1)
            with messages() as logged:
                np.testing.assert_allclose(trained(strategy, kind()), expected, atol=1e-5)
            assert len(logged()) == 1 and reason in logged()[0]

    @on_each_worker(["2x1"])
    def test_with_no_seed_each_row_still_comes_once_an_epoch(strategy):
        class Augmented(Noisy, Shuffled):
            pass

        np.random.seed(strategy.rank)
        model, pages = build(strategy), Augmented()
        model.compile(keras.optimizers.SGD(0.0), lambda y, predicted: y + 0 * predicted)
        with messages():
            losses = model.fit(pages, epochs=3, verbose=0).history["loss"]
        np.testing.assert_allclose(losses, Y.mean(), rtol=1e-5)
        assert len(pages.loads) <= 3 * BATCHES / 2 + 5

    @on_each_worker(["2x1"])
    def test_copies_in_another_order_are_not_mixed(strategy):
        expected, pages = trained(None, Pages(), shuffle=False), Pages()
        pages.order[-5:] = np.roll(pages.order[-5:], strategy.rank)
        with pytest.warns(ParityWarning, match="rank 1 has other rows"):
            np.testing.assert_allclose(trained(strategy, pages, shuffle=False), expected, atol=1e-5)

    @on_each_worker(["2x1"])
    def test_data_is_compared_however_it_is_held(strategy):
        model, plain, x = build(strategy), build(), np.tile(X, (2, 1))
        x[-30:] += strategy.rank
        for held, to_rows in (
            ({"x": x}, lambda held: held["x"]),
            ([x], lambda held: held[0]),
            (types.SimpleNamespace(x=x), lambda held: held.x),
            (tf.constant(x), np.asarray),
            (list(x), np.asarray),
            (x.tolist(), np.asarray),
        ):
            with messages():
                actual = model.predict(Holding(held, to_rows), verbose=0)
            np.testing.assert_allclose(actual, plain(x), atol=1e-5, err_msg=str(type(held)))

    @on_each_worker(["2x1"])
    def test_state_that_cannot_be_seen_is_not_passed_over_in_silence(strategy):
        count = itertools.count()

        class Hidden(Pages):
            def __getitem__(self, index):
                return super().__getitem__(next(count) % BATCHES)

        with pytest.warns(ParityWarning, match="two different batches for one index"):
            trained(strategy, Hidden(), epochs=1)

        class Padded(Pages):
            def __getitem__(self, index):
                return super().__getitem__(index if index < 10 else np.random.randint(10))

        np.random.seed(1)
        with pytest.warns(ParityWarning, match="for a later batch, but none for its first"):
            trained(strategy, Padded(), epochs=1, shuffle=False)


class Stop(keras.callbacks.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_train_batch_begin(self, batch, logs):
        if int(self.model.optimizer.iterations) == self.steps:
            raise InterruptedError


class ResumeTest(parameterized.TestCase):
    @on_each_worker(["1x1", "2x1"], data=["pool", "dataset", "repeated"])
    def test_a_resumed_fit_does_not_load_what_it_skips(strategy, data):
        def make():
            if data == "pool":
                return (pages := Pages(workers=2)), pages.loads, {}
            decode = Decoder()
            rows = tf.data.Dataset.range(len(X)).shuffle(99, 1).cache().shuffle(9, 2).map(decode)
            rows = rows.map(lambda i: (tf.gather(X, i), tf.gather(Y, i))).batch(BATCH)
            if data == "dataset":
                return rows, decode.rows, {}
            return rows.repeat(3), decode.rows, {"steps_per_epoch": BATCHES}

        def fit(*callbacks):
            keras.utils.set_random_seed(1)
            dataset, loads, arguments = make()
            return trained(strategy, dataset, epochs=3, callbacks=callbacks, **arguments), loads

        def backup():
            return keras.callbacks.BackupAndRestore(folder, save_freq=10)

        folder, (expected, _) = str(shared_folder(strategy)), fit()
        with pytest.raises(InterruptedError):
            fit(Stop(32), backup())
        actual, loads = fit(backup())
        np.testing.assert_allclose(actual, expected, atol=1e-6)
        assert len(loads) <= (6 + 3 if data == "pool" else 6 * BATCH)
