"""How `fit`, `evaluate` and `predict` share out arrays, and take a worker's own rows."""

import contextlib
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning
from collective_strategy.distribute.input import own_datasets
from tests.distributed.test_input_sharing import messages
from tests.distributed.test_keras_input import X, Y, build, weights
from tests.support.layouts import on_each_worker


class OwnRowsTest(parameterized.TestCase):
    @on_each_worker(["2x1", "2x2"])
    def test_large_arrays_give_the_result_of_one_device(strategy):
        x, models = np.tile(X[:45], 400), (build(None, 1200), build(strategy, 1200))
        for model, checked in zip(models, (contextlib.nullcontext(), messages()), strict=True):
            keras.utils.set_random_seed(1)
            with checked:
                model.fit(x, Y[:45], 11, epochs=2, verbose=0)
        with messages() as logged:
            answers = [each.predict(x, 11, verbose=0) for each in models]
        np.testing.assert_allclose(*map(weights, models), atol=1e-5)
        np.testing.assert_allclose(*answers, atol=1e-4)
        assert not logged()

    @on_each_worker(["2x1"])
    def test_answers_are_for_the_rows_that_the_worker_gave(strategy):
        model, plain = build(strategy), build()
        for rows in (slice(strategy.rank, None, 2), slice(16 + 16 * strategy.rank)):
            x, y = X[rows], Y[rows]
            for method, arguments in (
                ("predict", lambda x=x: [x, 8, 0]),
                ("predict", lambda x=x: [tf.data.Dataset.from_tensor_slices(x).batch(8), None, 0]),
                ("predict", lambda x=x: [((each,) for each in np.split(x, 4)), None, 0]),
                ("predict_on_batch", lambda x=x: [x]),
                ("evaluate", lambda x=x, y=y: [x, y, 8, 0]),
            ):
                with messages() as logged:
                    actual = getattr(model, method)(*arguments())
                np.testing.assert_allclose(actual, getattr(plain, method)(*arguments()), atol=1e-5)
                assert "each computes its own answer" in logged()[-1]

    @on_each_worker(["2x1"])
    def test_evaluate_keeps_a_list_in_the_order_of_this_worker(strategy):
        texts = np.roll(np.arange(8), 3 * strategy.rank).astype(str)
        rows = tf.data.Dataset.from_tensor_slices(texts).take(4).map(tf.strings.to_number)
        rows = rows.map(lambda x: (tf.fill([3], x), 0.0)).batch(2)
        assert build(strategy).evaluate(rows, verbose=0) == pytest.approx(
            build().evaluate(rows, verbose=0)
        )

    @on_each_worker(["2x1"])
    def test_predict_moves_a_shuffle_on_as_on_one_device(strategy):
        def answers(model):
            rows = tf.data.Dataset.from_tensor_slices(X).shuffle(len(X), seed=1).batch(24)
            return [model.predict(rows, verbose=0) for _ in range(2)]

        np.testing.assert_allclose(answers(build(strategy)), answers(build()), atol=1e-5)

    @on_each_worker(["2x1"])
    def test_a_worker_with_nothing_to_predict_is_told(strategy):
        nothing = tf.data.Dataset.from_tensor_slices(X).take(0).batch(4)
        model, named = build(strategy), f"Rank {strategy.rank} gave `predict` no rows"
        with strategy.own_data(), pytest.raises(ValueError, match=named):
            model.predict(nothing, verbose=0)

    @on_each_worker(["2x1"])
    def test_no_epoch_over_own_data_waits_for_its_iterator_to_be_destroyed(strategy):
        were_destroyed = []

        def dispose(holder):
            pipeline = weakref.ref(holder[0][0]._iterator)
            holder.clear()
            were_destroyed.append(pipeline() is None)

        gc.collect()
        with pytest.MonkeyPatch.context() as patch, strategy.own_data():
            patch.setattr(own_datasets, "dispose", dispose)
            build(strategy).fit(X[:8], Y[:8], 8, epochs=2, verbose=0)
            gc.collect()
        assert were_destroyed == [True, True]

    @on_each_worker(["2x1"])
    def test_rows_that_fit_leaves_out_are_named(strategy):
        count = 16 + 16 * strategy.rank
        with pytest.warns(ParityWarning, match="rank 1 has more batches than rank 0"):
            build(strategy).fit(X[:count], Y[:count], 8, shuffle=False, verbose=0)

    @on_each_worker(["2x1", "2x2"])
    def test_own_data(strategy):
        own = np.split(np.arange(len(X)), [16])[strategy.rank]
        # A step takes a part of each worker's batch. Here all parts of a batch are alike.
        repeated = np.tile(np.arange(strategy.rank, len(X), 2).reshape(-1, 2), 4).ravel()
        model, plain = build(strategy), build()
        with messages(), strategy.own_data():
            answers = model.predict(X[own], verbose=0)
            loss = model.evaluate(X[own], Y[own], 8, verbose=0)
            model.fit(X[repeated], Y[repeated], 8, shuffle=False, verbose=0)
        np.testing.assert_allclose(answers, plain(X[own]), atol=1e-5)
        assert loss == pytest.approx(plain.evaluate(X, Y, verbose=0), rel=1e-5)
        repeated = np.tile(np.arange(len(X)).reshape(-1, 4), 4).ravel()
        plain.fit(X[repeated], Y[repeated], 8, shuffle=False, verbose=0)
        np.testing.assert_allclose(weights(model), weights(plain), atol=1e-5)
