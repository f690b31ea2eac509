"""A stateful random op starts its numbers again exactly where it would on one device."""

import warnings

import keras
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning
from tests.support.keras_scripts import BATCH, TOKENS, X, Y, build, fit, scope
from tests.support.layouts import combinations, on_each_worker
from tests.support.parity import ON_OLDEST_KERAS, assert_matches_one_device


def noisy(x):
    return tf.nn.dropout(x, 0.3, seed=3) + 0.1 * tf.random.normal(tf.shape(x))


def rarer_noise(x):
    order = tf.random.shuffle(tf.range(tf.shape(x)[0]))
    return 0.5 * tf.gather(x, order) + x * tf.random.truncated_normal(tf.shape(x), seed=4)


def model_with(strategy, noise, steps):
    return build(strategy, lambda: [keras.layers.Lambda(noise, (5,))], steps_per_execution=steps)


def rows(count, size=BATCH, **options):
    return tf.data.Dataset.from_tensor_slices((X[:count], Y[:count])).batch(size, **options)


def short_last_batches(strategy, steps):
    model = model_with(strategy, noisy, steps)
    trained = fit(model, X[:18], Y[:18], validation_data=rows(15))
    return trained, model.evaluate(rows(18), verbose=0)


def other_datasets_and_single_batches(strategy, steps):
    model = model_with(strategy, noisy, steps)
    datasets = rows(15, drop_remainder=True), rows(18), rows(15, 5, drop_remainder=True)
    results = [fit(model, each, epochs=1) for each in datasets]
    results += [model.train_on_batch(X[:count], Y[:count]) for count in (7, 4)]
    return results, fit(model, rows(18), epochs=1)


def varying_lengths(strategy, steps):
    def batches():
        for length in (3, 5, 4, 3):
            yield TOKENS[:6, :length], Y[:6]

    with scope(strategy):
        layers = keras.layers
        middle = layers.Lambda(noisy, (None, 2)), layers.GlobalAveragePooling1D()
        model = keras.Sequential([keras.Input((None,)), layers.Embedding(5, 2), *middle])
        model.compile("sgd", "mse", steps_per_execution=steps)
    specs = tf.TensorSpec((6, None), tf.int64), tf.TensorSpec((6, 2))
    dataset = tf.data.Dataset.from_generator(batches, output_signature=specs)
    return fit(model, dataset.apply(tf.data.experimental.assert_cardinality(4)))


def a_py_dataset(strategy, steps):
    class Rows(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return X[:18][index * BATCH :][:BATCH], Y[:18][index * BATCH :][:BATCH]

    return fit(model_with(strategy, noisy, steps), Rows())


def other_distributions(strategy, steps):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ParityWarning)
        return fit(model_with(strategy, rarer_noise, steps), rows(18))


def predictions(strategy, steps):
    return model_with(strategy, noisy, steps).predict(X[:18], BATCH, verbose=0)


SCRIPTS = {
    each.__name__: each
    for each in (
        short_last_batches,
        other_datasets_and_single_batches,
        varying_lengths,
        a_py_dataset,
        other_distributions,
    )
}


class StatefulDrawsTest(parameterized.TestCase):
    @combinations(name=list(SCRIPTS))
    def test_several_steps_per_execution(self, name):
        assert_matches_one_device("2x1", SCRIPTS[name], 2)

    @on_each_worker(["2x1"])
    def test_a_step_with_no_stateful_draw_keeps_its_static_shapes(strategy):
        seen = []
        model = model_with(strategy, lambda x: seen.append(x.shape[0]) or x, steps=2)
        seen.clear()
        fit(model, rows(14), epochs=1)
        assert seen == [BATCH]

    @on_each_worker(["2x1"])
    def test_several_predictions_per_execution_warn(strategy):
        with pytest.warns(ParityWarning, match="RandomUniform .* its own copy"):
            predictions(strategy, 2)

    @on_each_worker(["2x1"])
    def test_a_kernel_that_starts_again_warns(strategy):
        """The last batch has one row, so it runs whole, in a graph of its own."""
        with pytest.warns(ParityWarning, match="starts its numbers again"):
            fit(model_with(strategy, rarer_noise, 2), rows(15), epochs=1)


@pytest.mark.slow
class OldestKerasTest(parameterized.TestCase):
    @parameterized.parameters(short_last_batches, other_datasets_and_single_batches, predictions)
    def test_one_step_per_execution(self, script):
        assert_matches_one_device("2x1", script, 1, **ON_OLDEST_KERAS)
