"""The strategy's options for compression, sparse gradients and Adasum."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from tests.support import layouts
from tests.support.horovod_workers import adasum, close, sample
from tests.support.keras_scripts import X, Y, build, fit
from tests.support.layouts import on_each_worker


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
