"""Checkpoints, backups and saved models of sharded tables."""

import itertools
import os
import pathlib
import resource
import signal
import sys
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from tests.support import layouts
from tests.support.layouts import combinations
from tests.support.optimizer_scripts import sharded
from tests.support.parity import ON_OLDEST_KERAS, assert_close
from tests.support.processes import Workers, run
from tests.support.table_scripts import (
    BATCH,
    IDS,
    LABELS,
    recommender,
    small_blocks,
    table_scope,
    train,
)


def contents(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def table_and_checkpoint(strategy, value):
    with table_scope(strategy):
        table = tf.Variable(value)
    return table, tf.train.Checkpoint(table=table)


def read_table(strategy, prefix, like):
    table, checkpoint = table_and_checkpoint(strategy, tf.zeros_like(like))
    with small_blocks():
        checkpoint.read(prefix).assert_consumed()
    return table.numpy()


def write_table(strategy, prefix, value):
    with small_blocks():
        table_and_checkpoint(strategy, value)[1].write(prefix)


TABLE = np.arange(120, dtype="float32").reshape(40, 3)


class FilesTest(parameterized.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.create_tempdir().full_path)
        self.prefix = str(self.folder / "a name")


class CheckpointTest(FilesTest):
    def test_training_goes_on_as_if_unbroken_on_any_number_of_replicas(self):
        folder = str(self.folder)

        def body(strategy, restores):
            model = recommender(strategy, seed=1 + restores)
            checkpoint = tf.train.Checkpoint(model=model)
            if restores:
                with model.distribute_strategy.scope():
                    model.optimizer.build(model.trainable_variables)
                checkpoint.restore(tf.train.latest_checkpoint(folder)).expect_partial()
            else:
                manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=1)
                manager.save()
                model.fit(IDS, LABELS, BATCH, verbose=0, shuffle=False)
                manager.save()
            return model.fit(
                IDS, LABELS, BATCH, verbose=0, shuffle=False
            ).history, model.get_weights()

        unbroken = layouts.run("2x1", body, False)[0]
        shards = [f"ckpt-2.data-0000{index}-of-00003" for index in range(3)]
        self.assertCountEqual(os.listdir(folder), ["checkpoint", "ckpt-2.index", *shards])
        for layout in ("3x1", "1x1", "1x0"):
            assert_close(layouts.run(layout, body, True)[0], unbroken)

    @parameterized.parameters(
        ("2x2", "3x1", "float64"),
        ("1x0", "2x2", "float32"),
        ("3x1", "1x0", "bfloat16"),
        ("2x1", "1x0", "float32"),
        ("2x2gpu", "1x2gpu", "float32"),
    )
    def test_values_survive(self, writer, reader, dtype):
        layouts.run(writer, write_table, self.prefix, TABLE.astype(dtype))
        for found in layouts.run(reader, read_table, self.prefix, TABLE.astype(dtype)):
            np.testing.assert_equal(found.astype("float32"), TABLE)

    def test_float16_is_refused_because_tensorflow_could_not_read_it_back(self):
        with self.assertRaisesRegex(AssertionError, "cannot read float16"):
            layouts.run("2x1", write_table, self.prefix, TABLE.astype("float16"))
        self.assertEmpty(os.listdir(self.folder))

    def test_each_path_that_is_named_gets_a_whole_checkpoint(self):
        prefix = self.prefix
        layouts.run("3x1", lambda each: write_table(each, f"{prefix}{each.rank % 2}", TABLE))
        for name in "01":
            np.testing.assert_equal(layouts.run("1x0", read_table, prefix + name, TABLE), [TABLE])

    @combinations(victim_and_moment=["1_rows", "0_data", "0_index"])
    def test_a_kill_during_a_save_leaves_the_last_one_whole(self, victim_and_moment):
        prefix, (victim, moment) = self.prefix, victim_and_moment.split("_")

        def body():
            from collective_strategy.cross_device.library import raw_ops

            strategy, rename = CollectiveStrategy(), tf.io.gfile.rename
            write_table(strategy, prefix, TABLE)

            def die(*_):
                os.kill(os.getpid(), signal.SIGKILL)

            def rename_or_die(old, new, overwrite):
                if new.endswith(".index") == (moment == "index") and "data-00000" not in new:
                    die()
                rename(old, new, overwrite)

            if strategy.rank == int(victim) and moment == "rows":
                raw_ops.collective_strategy_checkpoint_finish = die
            tf.io.gfile.rename = rename_or_die
            with pytest.raises(tf.errors.UnavailableError, match=f"rank {victim}"):
                write_table(strategy, prefix, -TABLE)

        with Workers(2, forked=True) as workers:
            workers.run(body)
        np.testing.assert_equal(layouts.run("2x1", read_table, prefix, TABLE)[0], TABLE)
        layouts.run("2x1", write_table, prefix, -TABLE)
        np.testing.assert_equal(layouts.run("1x0", read_table, prefix, TABLE)[0], -TABLE)
        self.assertLen({name.partition("-of-")[2] for name in os.listdir(self.folder)}, 2)

    @parameterized.parameters(
        ("2x1", "missing", tf.errors.NotFoundError, "missing its shard .*data-00002-of-00003"),
        ("2x1", "flipped", tf.errors.DataLossError, "damaged shard.*Checksum"),
        ("1x0", "flipped", tf.errors.DataLossError, "damaged shard.*Checksum"),
        ("2x1", "cut", tf.errors.DataLossError, "damaged shard"),
        ("2x1", "shape", ValueError, r"has a table float32\[40, 3\].*shape=\(39, 3\)"),
    )
    def test_a_bad_checkpoint_fails_on_all_workers(self, writer, fault, kind, message):
        prefix = self.prefix
        layouts.run(writer, write_table, prefix, TABLE)
        last = max(self.folder.glob("*.data-*"))
        data = last.read_bytes()
        if fault == "missing":
            last.unlink()
        elif fault != "shape":
            last.write_bytes(data[:-8] if fault == "cut" else data[:99] + b"\x55" + data[100:])
        stored = contents(self.folder)

        def body(strategy):
            with pytest.raises(kind, match=message):
                read_table(strategy, prefix, TABLE[1:] if fault == "shape" else TABLE)
            assert strategy.reduce("SUM", 1.0, None) == 3

        layouts.run("3x1", body)
        self.assertEqual(contents(self.folder), stored)


class BackupTest(FilesTest):
    @pytest.mark.slow
    def test_fit_resumes_in_mid_epoch_on_other_replicas(self):
        folder = str(self.folder / "backup")

        def body(strategy, last_step=None):
            model = recommender(strategy)

            def crash(*_, **__):
                if int(model.optimizer.iterations) == last_step:
                    raise InterruptedError

            callbacks = [
                keras.callbacks.BackupAndRestore(folder, save_freq=1, double_checkpoint=True),
                keras.callbacks.LambdaCallback(on_train_batch_end=crash),
            ]
            if last_step is None:
                return train(model, epochs=3, callbacks=callbacks)[1:]
            with pytest.raises(InterruptedError):
                train(model, epochs=3, callbacks=callbacks)

        [unbroken] = layouts.run("1x0", body)
        layouts.run("2x1", body, 2)
        max(pathlib.Path(folder).glob("*.data-*")).unlink()  # The one before takes its place.
        layouts.run("3x1", body, 4)
        layouts.run("1x1", body, 7)
        assert_close(layouts.run("2x2", body)[0], unbroken)
        self.assertFalse(os.path.exists(folder))

    def test_frozen_layers_in_a_list_are_backed_up(self):
        folder = str(self.folder)

        def body(strategy):
            class Listed(keras.Model):
                def __init__(self):
                    super().__init__()
                    self.parts = [
                        keras.layers.Embedding(23, 1, trainable=False),
                        keras.layers.Dense(1),
                    ]

                def call(self, ids):
                    return self.parts[1](self.parts[0](ids[:, 0]))

            weights = []
            for _ in range(2):
                with strategy.embedding_scope():
                    model = Listed()
                    model(IDS)
                    model.compile("sgd", "mse")
                callbacks = [
                    keras.callbacks.BackupAndRestore(f"{folder}/backup", delete_checkpoint=False),
                    keras.callbacks.TensorBoard(f"{folder}/logs", histogram_freq=1),
                ]
                model.fit(IDS, LABELS, verbose=0, callbacks=callbacks)
                weights.append(model.get_weights())
            np.testing.assert_equal(*weights)

        layouts.run("2x1", body)


OPEN_WITHOUT_THE_PACKAGE = """
import sys
sys.modules["collective_strategy"] = None
import keras, numpy as np, tensorflow as tf
ids, expected = np.load("ids.npy"), np.load("expected.npy")
model = keras.models.load_model("model.keras")
assert np.abs(model.optimizer.variables[2].numpy()).sum() > 0
exported = tf.saved_model.load("export")
found = [model(ids), exported.serve(ids.astype("int32"))]
for name in ("model.weights.h5", "epoch.weights.h5"):
    model.set_weights([each * 0 for each in model.get_weights()])
    model.load_weights(name)
    found.append(model(ids))
np.testing.assert_allclose(found, [expected] * 4, atol=1e-6)
"""


class SavedModelTest(FilesTest):
    @combinations(keras_version=["installed", "oldest"])
    @pytest.mark.slow
    def test_files_open_without_the_package_and_load_back_sharded(self, keras_version):
        folder, env = self.folder, ON_OLDEST_KERAS if keras_version == "oldest" else {}

        def body(strategy):
            model = recommender(strategy)
            saver = keras.callbacks.ModelCheckpoint(
                f"{folder}/epoch.weights.h5", save_weights_only=True
            )
            with small_blocks():
                _, predictions, weights = train(model, epochs=1, callbacks=[saver])
                model.save(folder / "model.keras")
                model.save_weights(folder / "model.weights.h5")
                keras.Sequential([keras.Input((5,)), model]).save(folder / "wrapped.keras")
                model.export(folder / "export", verbose=False)
                with strategy.embedding_scope():
                    loaded = keras.models.load_model(folder / "model.keras")
            assert loaded.weights[0].value.values[0].shape[0] < 13
            np.testing.assert_equal(loaded.get_weights(), weights)
            for saved, found in zip(
                model.optimizer.variables, loaded.optimizer.variables, strict=True
            ):
                np.testing.assert_equal(saved.numpy(), found.numpy())
            return predictions

        np.save(folder / "expected.npy", layouts.run("2x1" if env else "2x2", body, **env)[0])
        np.save(folder / "ids.npy", IDS)
        result = run(sys.executable, "-c", OPEN_WITHOUT_THE_PACKAGE, cwd=folder)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_a_module_is_saved_by_tensorflow(self):
        path = str(self.folder / "module")

        def body(strategy):
            module = tf.Module()
            module.table = table_and_checkpoint(strategy, TABLE)[0]
            module.find = tf.function(
                lambda ids: tf.nn.embedding_lookup(module.table, ids),
                input_signature=[tf.TensorSpec([None], tf.int32)],
            )
            tf.saved_model.save(module, path)

        layouts.run("2x1", body)

        def load(_):
            module = tf.saved_model.load(path)
            return module.find([39, 0]).numpy()

        [found] = layouts.run("1x0", load)
        np.testing.assert_equal(found, TABLE[[39, 0]])

    def test_a_save_that_cannot_be_whole_is_refused_and_harms_nothing(self):
        folder = self.folder

        def body(strategy):
            model = recommender(strategy)
            checkpoint = tf.train.Checkpoint(model=model)
            saves = [
                lambda: model.save(folder / "model.keras"),
                lambda: model.save_weights(folder / "model.weights.h5"),
                lambda: model.export(folder / "export", verbose=False),
                lambda: checkpoint.write(f"{folder}/checkpoint"),
            ]
            for save in saves:
                save()
            stored = contents(folder)
            for save in saves:
                with pytest.raises(tf.errors.InvalidArgumentError) as caught:
                    save() if strategy.is_chief else strategy.reduce("SUM", 1.0, None)
                assert not strategy.is_chief or "all workers must make this call" in str(
                    caught.value
                )
            with pytest.raises(ValueError, match="needs the whole of"):
                model.save(folder / "legacy.h5")
            with pytest.raises(ValueError, match="ModelCheckpoint callback that rank 1 lacks"):
                saver = keras.callbacks.ModelCheckpoint(f"{folder}/model.keras")
                train(model, callbacks=[saver] * strategy.is_chief)
            full_disk = mock.patch("h5py.Dataset.__setitem__", side_effect=OSError("disk is full"))
            with full_disk, pytest.raises(OSError, match="disk is full"):
                saves[0]()
            assert contents(folder) == stored

        layouts.run("2x1", body)


class FullDiskTest(FilesTest):
    @parameterized.parameters(("table", 0), ("slots", 1))
    def test_it_is_an_error_on_all_workers_and_the_old_file_stays(self, kind, victim):
        folder = self.folder

        def body(strategy):
            if kind == "slots":
                strategy = sharded(strategy)
            model = recommender(strategy, rows=4000, is_sharded=kind == "table")
            with strategy.scope():
                model.optimizer.build(model.trainable_variables)
            own = folder / str(strategy.rank * victim)
            saves = [
                lambda: model.save(own / "model.keras"),
                lambda: model.save_weights(own / "model.weights.h5"),
                lambda: model.save_weights(own / "parts.weights.json", max_shard_size=1e-4),
            ][: 2 + (kind == "slots")]
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            for save, size in itertools.product(saves, (0, 9000, 60000)):
                save()
                stored = contents(own)
                if strategy.rank == victim:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
                try:
                    with pytest.raises(OSError, match="File too large"):
                        save()
                finally:
                    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
                assert strategy.rank != victim or contents(own) == stored
            weights = model.get_weights()
            model.set_weights([0 * each for each in weights])
            model.load_weights(own / ("parts.weights.json" if victim else "model.keras"))
            np.testing.assert_equal(model.get_weights(), weights)

        layouts.run("2x1", body)


class OnePathTest(FilesTest):
    @parameterized.parameters("write", "function", "save", "manager")
    def test_all_workers_write_a_checkpoint_without_tables(self, way):
        folder = self.folder

        def body(strategy):
            value = tf.Variable(tf.zeros(9999))
            checkpoint, prefix = tf.train.Checkpoint(value=value), str(folder / "ckpt")
            save = {
                "write": lambda: checkpoint.write(prefix),
                "function": tf.function(lambda: checkpoint.write(prefix), autograph=False),
                "save": lambda: checkpoint.save(prefix),
                "manager": tf.train.CheckpointManager(checkpoint, folder, 1).save,
            }[way]
            for step in range(1, 21):
                value.assign(tf.fill([9999], step + strategy.rank / 2))
                strategy.barrier()
                save()
                strategy.barrier()
                path = tf.train.latest_checkpoint(folder) or prefix
                found = tf.train.load_variable(path, "value/.ATTRIBUTES/VARIABLE_VALUE")
                assert set(found) in ({step}, {step + 0.5})
            strategy.barrier()
            if strategy.is_chief:
                save()

        layouts.run("2x1", body)
        left = {each.partition(".")[0] for each in os.listdir(folder)}
        numbers = {"save": range(1, 22), "manager": [21]}.get(way, ())
        self.assertEqual(
            left, {"checkpoint", *(f"ckpt-{x}" for x in numbers)} if numbers else {"ckpt"}
        )
