"""Each of Keras's layers, losses and metrics gives one device's result, without a gather."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.partition import PartitionedFunction, costs
from tests.support import partitioned, stock_parts
from tests.support.keras_scripts import scope
from tests.support.layouts import on_each_worker

pytestmark = pytest.mark.slow

ROWS = (5, 3, 1)  # Uneven, with a replica that has one row, and too few to split.
# In the first four, a row's result depends on other rows. The last takes the rows one by one.
GATHERS = {"Circle", "CutMix", "MixUp", "Mosaic", "RandomElasticTransform"}
DRAW_OTHERWISE_IN_GRAPHS = {"AugMix", "RandomElasticTransform"}


def step_of(part, call):
    """Gives the results, with their gradients where a model would need them."""

    def step(data):
        inputs = [each for each in tf.nest.flatten(data) if each.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = list(map(tf.convert_to_tensor, tf.nest.flatten(call(part, data))))
            terms = [tf.reduce_sum(tf.sin(each)) for each in outputs if each.dtype.is_floating]
        if isinstance(part, keras.Metric) or "preprocessing" in type(part).__module__:
            return outputs
        weights = [each.value for each in getattr(part, "trainable_weights", ())]
        gradients = tape.gradient(terms, inputs + weights, unconnected_gradients="zero")
        return outputs + list(map(tf.convert_to_tensor, gradients))

    return step


def check(strategy, make, name, call):
    """Compares with eager calls of a twin that is outside the strategy, also in the final state."""
    parts = []
    for owner in (None, strategy):
        with scope(owner):
            part, makers = make(name)
            chance = np.random.default_rng(0)
            batches = [
                tf.nest.map_structure(lambda f, n=rows, c=chance: tf.constant(f(c, n)), makers)
                for rows in ROWS
            ]
            if isinstance(part, keras.Layer):
                call(part, batches[0], training=False)
        parts.append(part)
    plain, step = (step_of(each, call) for each in parts)
    if name in DRAW_OTHERWISE_IN_GRAPHS:
        spec = tf.TensorSpec([None, *batches[0].shape[1:]])
        plain = tf.function(plain, [spec], autograph=False)
    function, gathers = PartitionedFunction(strategy, step, is_compiled=False), set()
    for rows, batch in zip(ROWS, batches, strict=True):
        found = function(partitioned.batch_of(strategy, batch, any_rows=True))
        partitioned.assert_same(found, plain(batch), 2e-4)
        assert function.last_plan.is_split == (rows > 1)
        gathers |= {node.name for node in costs.by_cause(function.last_plan) if rows > 1}
    expected, found = ([tf.identity(v) for v in getattr(each, "variables", ())] for each in parts)
    partitioned.assert_same(found, expected, 2e-4)
    assert bool(gathers) == (name in GATHERS), gathers


def call_layer(layer, data, training=True):
    return layer(*(data if isinstance(data, tuple) else [data]), training=training)


def call_loss(loss, data):
    return loss(*data)


def call_metric(metric, data):
    metric.update_state(
        *(data[1:] if type(metric) in (keras.metrics.Mean, keras.metrics.Sum) else data)
    )
    return metric.result()


class StockPartsTest(parameterized.TestCase):
    @on_each_worker(["1x2"], name=stock_parts.LAYERS)
    def test_layer(strategy, name):
        check(strategy, stock_parts.layer, name, call_layer)

    @on_each_worker(["1x2"], name=stock_parts.LOSSES)
    def test_loss(strategy, name):
        check(strategy, stock_parts.loss, name, call_loss)

    @on_each_worker(["1x2"], name=stock_parts.METRICS)
    def test_metric(strategy, name):
        check(strategy, stock_parts.metric, name, call_metric)
