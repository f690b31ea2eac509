"""An optimizer's update is fused, and its gradients travel in as few bytes as they can."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from collective_strategy.partition.program import FUSED
from tests.support import layouts
from tests.support import optimizer_scripts as scripts
from tests.support.layouts import on_each_worker
from tests.support.optimizer_scripts import build, fit, loop, sharded, state, train
from tests.support.parity import assert_close, assert_matches_one_device
from tests.support.traffic import bytes_of, recorded

UNARY = (tf.negative, tf.abs, tf.sign, tf.square, tf.tanh, lambda x: tf.math.rsqrt(x * x + 1))
BINARY = (tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, lambda a, b: a / (b * b + 1))
ACROSS = (
    tf.reduce_mean,
    tf.reduce_max,
    lambda x: tf.sqrt(tf.reduce_sum(x * x, keepdims=True) + 1),
    lambda x: tf.reduce_mean(x, -1, keepdims=True),
    lambda x: tf.reverse(x, [0]),
)


class Generated(keras.optimizers.Optimizer):
    """Its rule is a random sequence of arithmetic, reductions, reads, writes and branches."""

    def __init__(self, seed):
        super().__init__(0.1)
        self.seed = seed

    def build(self, variables):
        super().build(variables)
        self.slots = self.add_optimizer_variables(variables, ["first", "second"], "ones")

    def update_step(self, gradient, variable, learning_rate):
        index = self._get_variable_index(variable)
        random = np.random.default_rng([self.seed, index])
        variables = [variable, *(each[index].value for each in self.slots)]
        values = [gradient, gradient * tf.cast(learning_rate, gradient.dtype)]

        def pick(items):
            return items[random.integers(len(items))]

        def write():
            value = tf.tanh(pick(values[-3:])) if random.random() < 0.5 else pick(variables).value()
            pick([self.assign, self.assign_add, self.assign_sub])(pick(variables), value)

        for kind in random.choice(6, 16, p=[0.15, 0.3, 0.1, 0.2, 0.2, 0.05]):
            if kind == 0:
                values.append(pick(UNARY)(pick(values)))
            elif kind == 1:
                values.append(pick(BINARY)(pick(values), pick(values)))
            elif kind == 2:
                values.append(pick(values) * pick(ACROSS)(pick(values)))
            elif kind == 3:
                values.append(pick(variables).value())
            elif kind == 4:
                write()
            else:
                tf.cond(self.iterations % 2 == 0, write, write)
        self.assign_sub(variable, tf.tanh(values[-1]))


def apply_generated(strategy, seed):
    random = np.random.default_rng(seed)
    starts = [random.normal(size=shape) for shape in [(5,), (30, 11), (2, 3, 2), (2, 2)]]
    with scripts.scope(strategy):
        weights, optimizer = [keras.Variable(x, dtype="float64") for x in starts], Generated(seed)
        optimizer.build(weights)
    strategy = strategy or tf.distribute.get_strategy()
    count = strategy.num_replicas_in_sync

    def on_replica():
        optimizer.apply([tf.sin(each) / count for each in weights], weights)

    step = tf.function(lambda: strategy.run(on_replica), autograph=False)
    step(), step()
    return [each.numpy() for each in (*weights, *optimizer.variables)]


class FusionTest(parameterized.TestCase):
    @on_each_worker(["3x1"], shards=[True, False])
    def test_generated_rules(strategy, shards):
        strategy = CollectiveStrategy(shard_optimizer=shards)
        for seed in range(4 * shards, 4 * shards + 4):
            expected, found = apply_generated(None, seed), apply_generated(strategy, seed)
            for got, want in zip(found, expected, strict=True):
                np.testing.assert_allclose(got, want, 1e-9, 1e-9, err_msg=f"seed {seed}")

    @on_each_worker(["2x1"], shards=[True, False])
    def test_a_weights_whole_update_is_one_op(strategy, shards):
        strategy = CollectiveStrategy(shard_optimizer=shards)
        with strategy.scope():
            weight = keras.Variable(np.ones((6, 5), "float32"))
            optimizer = keras.optimizers.AdamW(amsgrad=True, use_ema=True)
        step = tf.function(lambda: strategy.run(lambda: optimizer.apply([weight * 2], [weight])))
        ops = step.get_concrete_function().graph.get_operations()
        [fused] = [op for op in ops if op.type == FUSED]
        assert fused.get_attr("V") == 4 + (not shards)
        assert not [op for op in ops if op.type == "Sqrt" and op.outputs[0].shape.rank]

    @on_each_worker(["2x1"])
    def test_an_earlier_read_keeps_its_value_and_special_numbers_stay(strategy):
        special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, -2] * 100, "float32")
        results = []
        for each in (strategy, tf.distribute.get_strategy()):
            with each.scope():
                weight, optimizer = keras.Variable(special), keras.optimizers.Adamax()
                optimizer.build([weight])
            before, gradient = (
                tf.convert_to_tensor(weight),
                special[::-1] / each.num_replicas_in_sync,
            )
            apply = lambda: optimizer.apply([tf.constant(gradient)], [weight])  # noqa: B023, E731
            tf.function(lambda: each.run(apply))()  # noqa: B023
            np.testing.assert_array_equal(before, special)
            results.append([x.numpy() for x in (weight, *optimizer.variables)])
        for got, want in zip(*results, strict=True):
            np.testing.assert_allclose(got, want, 1e-6)

    @parameterized.parameters("fit", "loop")
    def test_it_gives_one_devices_result_with_no_shards(self, mode):
        names = ["lamb", "rmsprop", "overflowing", "looping"]
        assert_matches_one_device("2x1", train, names, mode, False)


def dense_model(strategy, optimizer):
    with strategy.scope():
        model = keras.Sequential([keras.Input((4,)), *map(keras.layers.Dense, (64, 64, 2))])
        model.compile(optimizer, "mse")
    return model


class TrafficTest(parameterized.TestCase):
    @on_each_worker(["2x1"], shards=[True, False], mode=["fit", "scaled_loop"])
    def test_accumulation_sends_gradients_once(strategy, shards, mode):
        strategy = sharded(strategy) if shards else strategy
        with strategy.scope():
            optimizer = keras.optimizers.SGD(1e-4, gradient_accumulation_steps=3)
            if mode == "scaled_loop":
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        model = dense_model(strategy, optimizer)
        spy = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
        with recorded(strategy) as calls:
            fit(model, callbacks=[spy]) if mode == "fit" else loop(strategy, model)
        sent = bytes_of(calls, "all_reduce", "reduce_scatter") / (4 * model.count_params())
        assert 2 <= sent < 2.01

    @parameterized.product(
        [
            {"name": "sgd", "mode": "fit", "tables": 1},
            {"name": "adam", "mode": "fit", "tables": 2},
            {"name": "lion", "mode": "loop", "tables": 1},
        ],
        rows=[2, 700],
    )
    def test_sparse_gradients_go_dense_if_that_is_less(self, name, mode, tables, rows):
        def body(strategy):
            model = build(strategy, name, rows=rows)
            train = fit if mode == "fit" else lambda model: loop(strategy, model)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(scripts, "IDS", scripts.IDS % 2)
                if not strategy:
                    train(model)
                    return state(model)
                with recorded(strategy) as calls:
                    train(model)
            dense = bytes_of(calls, "all_reduce") / 6 - 4 * (model.count_params() - 3 * rows)
            assert (bytes_of(calls, "all_gather") == 0) == (rows == 2), calls
            assert 0 <= dense - (rows == 2) * tables * 4 * 3 * rows < 24, dense  # And metrics.
            return state(model)

        assert_close(layouts.run("2x1", body), layouts.run("1x0", body) * 2)
