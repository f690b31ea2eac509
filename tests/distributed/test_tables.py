"""Sharded tables train as one device would, and no worker holds one whole."""

import copy
import itertools
import pathlib
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import absltest, parameterized
from keras import initializers

from tests.support import layouts, table_scripts
from tests.support.layouts import ON_GPUS, combinations, on_each_worker, replica_id
from tests.support.parity import ON_OLDEST_KERAS, assert_matches_one_device
from tests.support.table_scripts import (
    IDS,
    ROWS,
    custom_loop,
    recommender,
    small_blocks,
    table_scope,
)

LAYOUTS = ("3x1", "2x2", "2x1", "1x2", "1x1")
MIB = 1 << 20


def over_layouts(cases, layouts=LAYOUTS):
    return parameterized.named_parameters(
        (f"_{getattr(case, '__name__', case)}_{layout}", layout, case)
        for case, layout in zip(cases, itertools.cycle(layouts))
    )


class ParityTest(parameterized.TestCase):
    @over_layouts(table_scripts.FITS)
    def test_fit(self, layout, script):
        assert_matches_one_device(layout.replace("1x1", "2x1"), script)

    @over_layouts(table_scripts.OPTIMIZERS)
    def test_optimizer(self, layout, name):
        assert_matches_one_device(layout, custom_loop, name)

    @over_layouts([name for name in table_scripts.LOOKUPS if name != "dense"])
    def test_lookup(self, layout, name):
        assert_matches_one_device(layout.replace("1x1", "2x1"), custom_loop, "adagrad", name)

    @over_layouts(table_scripts.FITS, ON_GPUS)
    @pytest.mark.slow
    def test_fit_on_gpus(self, layout, script):
        assert_matches_one_device(layout, script)

    @combinations(layout=["2x2", "2x2gpu"])
    def test_eager_replicas(self, layout):
        assert_matches_one_device(layout, custom_loop, "adam", "dense", False)

    @pytest.mark.slow
    def test_the_oldest_keras(self):
        assert_matches_one_device("2x1", custom_loop, "adam", **ON_OLDEST_KERAS)
        script = table_scripts.regularizer_constraint_and_global_clipnorm
        assert_matches_one_device("2x1", script, **ON_OLDEST_KERAS)


def by_partitions(shape, dtype=None, partition_shape=None, partition_offset=(0, 0)):
    rows, width = partition_shape or shape
    first = partition_offset[0] * width
    return np.arange(first, first + rows * width, dtype="float32").reshape(rows, width) / shape[0]


def initial_values(strategy):
    keras.utils.set_random_seed(3)
    whole = np.random.default_rng(0).normal(size=(41, 3))
    for_layers = [
        *("uniform", "random_normal", "truncated_normal", "glorot_uniform", "he_normal", "ones"),
        initializers.Constant(0.25),
        initializers.Constant(whole),
        lambda shape, dtype: tf.random.normal(shape) * tf.constant([1.0, 2, 3]),
        lambda shape, dtype: tf.reshape(tf.range(123.0), shape) / shape[0],
        by_partitions,
    ]
    with small_blocks(), table_scope(strategy):
        made = [keras.layers.Embedding(41, 3, each) for each in for_layers]
        made.append(keras.layers.Embedding(41, 3, weights=whole))
        for layer in made:
            layer.build()
        variables = [
            tf.Variable(lambda: tf.random.truncated_normal([41, 3], dtype=tf.float64)),
            tf.Variable(lambda: tf.random.uniform([99], dtype=tf.float16)),
            tf.Variable(lambda: initializers.GlorotUniform()((2, 3))),
            tf.Variable(lambda: np.random.normal(size=(41, 3))),
            tf.Variable(whole[:, :, None]),
        ]
        return [layer.get_weights() for layer in made], [each.numpy() for each in variables]


class TableTest(parameterized.TestCase):
    def test_initializers_give_what_they_give_for_the_whole_table(self):
        assert_matches_one_device("3x1", initial_values)

    @on_each_worker(["2x2"])
    def test_only_tables_and_their_slots_are_split(strategy):
        with strategy.embedding_scope():
            model = recommender(strategy)
            step, counts = tf.Variable(0.0), tf.Variable([1, 2, 3, 4])
        model.fit(IDS, table_scripts.LABELS, verbose=0)
        for variable in [*model.weights, *model.optimizer.variables]:
            held = [tuple(each.shape) for each in variable.value.values]
            if variable.shape[:1] == [ROWS]:
                assert set(held) <= {(5, 4), (6, 4)}
            else:
                assert held == [tuple(variable.shape)] * 2
        assert step.values[1].shape == [] and counts.values[1].shape == [4]

    @on_each_worker(["2x2"])
    def test_unseeded_workers_make_one_table_with_no_repeated_block(strategy):
        tf.random.set_seed(None)
        with small_blocks(), strategy.embedding_scope():
            values = tf.Variable(lambda: tf.random.normal([60, 2], dtype=tf.float64)).numpy()
            of_rank_0 = tf.Variable(tf.fill([60, 2], float(strategy.rank))).numpy()
        assert len(np.unique(values)) == 120 and not of_rank_0.any()

    @on_each_worker(["2x2", *ON_GPUS])
    def test_assignments(strategy):
        start = np.arange(14.0).reshape(7, 2)
        with strategy.embedding_scope():
            table = tf.Variable(start)
        other = copy.deepcopy(table)
        table.assign(start * 2).assign_sub(start)
        table.scatter_add(tf.IndexedSlices(np.ones((2, 2)), [6, 6]))
        strategy.run(
            lambda: table.scatter_sub(tf.IndexedSlices(np.ones((2, 2)), [0, replica_id()]))
        )
        change = {2: [-3, -1, 0, 0, 0, 0, 2], 4: [-5, -1, -1, -1, 0, 0, 2]}
        expected = start + np.array([change[strategy.num_replicas_in_sync]]).T
        np.testing.assert_equal(table.numpy(), expected)
        np.testing.assert_equal(tf.nn.embedding_lookup(other, [6, 0]).numpy(), start[[6, 0]])
        with pytest.raises(ValueError, match=r"cannot take a value of shape \(6, 2\)"):
            table.assign(start[1:])

    @on_each_worker(["3x1"], stride=[0, 1, 3, 1024])
    def test_each_id_travels_once_and_owners_share_the_load(strategy, stride):
        from unittest import mock

        with strategy.embedding_scope():
            table = tf.Variable(lambda: tf.zeros([1 << 20, 1]))
            optimizer = keras.optimizers.Adagrad()
            optimizer.build([table])
        [launcher] = strategy.group.launchers

        def step():
            with tf.GradientTape() as tape:
                rows = tf.nn.embedding_lookup(table, tf.tile(tf.range(900) * stride, [5]))
            optimizer.apply([tape.gradient(rows, table)], [table])

        with mock.patch.object(launcher, "_launch", wraps=launcher._launch) as launch:
            strategy.run(step)
        assert {call.args[0].__name__ for call in launch.mock_calls} == {
            "collective_strategy_all_to_all"
        }
        sent = launch.mock_calls[0].kwargs["splits"].numpy()
        assert sent.sum() == (900 if stride else 1) and sent.max() < 360
        assert max(len(call.kwargs["tensor"]) for call in launch.mock_calls) < 3 * 360


class BadInputTest(parameterized.TestCase):
    @on_each_worker(["2x2", "1x1", "2x1gpu"], bad=[-1, 7])
    def test_an_id_out_of_range_fails_on_all_workers_which_can_go_on(strategy, bad):
        with strategy.embedding_scope():
            table = tf.Variable(tf.ones([7, 2]), name="items")
        last = strategy.num_replicas_in_sync - 1
        look_up = tf.function(lambda id: tf.gather(table, [id if replica_id() == last else 0]))
        message = rf"rank {strategy.num_workers - 1}.*id {bad} is out of range .*'items'.*\[0, 7\)"
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            strategy.run(look_up, (bad,))
        assert table.numpy().sum() == 14

    @on_each_worker(["2x1"])
    def test_what_needs_the_whole_table_is_refused(strategy):
        with strategy.embedding_scope():
            table = tf.Variable(tf.ones([7, 2]))

        def gradient(read=lambda: tf.gather(table, [1])):
            with tf.GradientTape() as tape:
                rows = read()
            return tape.gradient(rows, table)

        with pytest.raises(TypeError, match="no replica holds all of it"):
            strategy.run(lambda: tf.matmul(table, table, transpose_a=True))
        with pytest.raises(ValueError, match="is not all-reduced"):
            strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", gradient()))
        with pytest.raises(NotImplementedError, match="before the loop"):
            strategy.run(
                tf.function(
                    lambda: gradient(lambda: tf.map_fn(table.sparse_read, tf.range(2), tf.float32))
                )
            )
        for kind in (keras.optimizers.Lamb, keras.optimizers.Adafactor):
            with strategy.scope():
                optimizer = kind()
            with pytest.raises(NotImplementedError, match=f"{kind.__name__} combines .* rows"):
                strategy.run(lambda optimizer=optimizer: optimizer.apply([gradient()], [table]))
        for options, message in [
            ({"embeddings_initializer": "orthogonal"}, "op needs all rows at once"),
            ({"embeddings_regularizer": "orthogonal_regularizer"}, "must be a sum over its rows"),
            ({"embeddings_constraint": lambda rows: tf.cumsum(rows, reverse=True)}, "row by row"),
        ]:
            with (
                small_blocks(),
                strategy.embedding_scope(),
                pytest.raises(ValueError, match=message),
            ):
                keras.layers.Embedding(41, 3, **options).build()


def peak_memory(strategy, folder):
    """The rise of each phase's peak over the memory in use before the table was made, in MiB."""

    def status(field):
        text = pathlib.Path("/proc/self/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", text)[1]) >> 10

    def work(rows):
        def make():
            with strategy.embedding_scope():
                body = [keras.layers.Embedding(rows, 64), keras.layers.Flatten()]
                model = keras.Sequential([keras.Input((5,)), *body, keras.layers.Dense(1)])
                model.compile("sgd", "mse")
            return model

        model = make()
        model.fit(IDS * (rows // ROWS), table_scripts.LABELS, epochs=2, verbose=0)
        yield
        checkpoint = tf.train.Checkpoint(model=model)
        checkpoint.read(checkpoint.write(f"{folder}/checkpoint"))
        yield
        model.save(f"{folder}/model.keras")
        model.load_weights(f"{folder}/model.keras")
        yield
        model.export(f"{folder}/export", verbose=False)
        yield

    list(work(ROWS))  # Loads the libraries' code.
    base, peaks = status("VmRSS"), []
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    for _ in work(1024 * MIB // 256):
        peaks.append(status("VmHWM") - base)
    return peaks


@pytest.mark.slow
class MemoryTest(parameterized.TestCase):
    @combinations(layout=["2x1"])
    def test_a_worker_holds_little_more_than_its_share_of_a_gibibyte(self, layout):
        folder = self.create_tempdir(cleanup=absltest.TempFileCleanup.ALWAYS).full_path
        for training, *with_files in layouts.run(layout, peak_memory, folder):
            self.assertBetween(training, 450, 1.3 * 512)
            self.assertLess(max(with_files), training + 128)
