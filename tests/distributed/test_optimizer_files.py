"""Files with a sharded or accumulating optimizer in them are ordinary, whoever writes them."""

import os
import pathlib
import pickle
import signal
import sys
import time
import warnings
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, ParityWarning
from collective_strategy.sharding import serving
from tests.support import layouts
from tests.support.optimizer_scripts import IDS, TARGETS, fit, loop, scope, sharded
from tests.support.parity import assert_close
from tests.support.partitioned import Messages
from tests.support.processes import run
from tests.support.table_scripts import small_blocks

WITHOUT_THE_PACKAGE = """
import sys, keras, numpy as np, tensorflow as tf
folder = sys.argv[1]
model = keras.saving.load_model(f"{folder}/model.keras")
found = [[each.numpy() for each in model.optimizer.variables]]
for restore in (
    lambda: tf.train.Checkpoint(model=model).read(f"{folder}/checkpoint").expect_partial(),
    lambda: model.load_weights(f"{folder}/backup/latest.weights.h5"),
):
    model.optimizer.set_weights([0 * each for each in found[0]])
    restore()
    found.append([each.numpy() for each in model.optimizer.variables])
assert "collective_strategy" not in sys.modules
np.testing.assert_equal(found[1:], [found[0]] * 2)
print(sum(np.abs(each).sum() for each in found[0]))
"""


class PowerCut(Exception):
    pass


def build(strategy, name="Adam", has_table=False):
    """Six steps leave its optimizer in the middle of an accumulation."""
    keras.utils.set_random_seed(0)
    with strategy.embedding_scope() if strategy and has_table else scope(strategy):
        table = keras.layers.Embedding(7, 3, name="embedding")
    with scope(strategy):
        body = [table, keras.layers.Flatten(), keras.layers.Dense(9, "tanh"), keras.layers.Dense(2)]
        model = keras.Sequential([keras.Input((4,), dtype="int32"), *body])
        options = {"epsilon": 1e-3, "gradient_accumulation_steps": 4}
        model.compile(getattr(keras.optimizers, name)(0.01, **options), "mse", jit_compile=False)
        model.optimizer.build(model.trainable_weights)
    return model


def state(model):
    return [each.numpy() for each in (*model.weights, *model.optimizer.variables)]


def with_flag(strategy, shards):
    return sharded(strategy) if shards else strategy


def save_in_every_form(strategy, folder, has_table):
    model = build(sharded(strategy), "Adam" if has_table else "Muon", has_table)
    loop(model.distribute_strategy, model)
    with small_blocks():
        model.save(f"{folder}/model.keras")
        model.save_weights(f"{folder}/model.weights.h5")
        tf.train.Checkpoint(model=model).write(f"{folder}/checkpoint")
    strategy.barrier()
    return state(model)


def load_every_form(strategy, folder, has_table, shards):
    strategy, name = with_flag(strategy, shards), "Adam" if has_table else "Muon"
    with small_blocks():
        with scope(strategy):
            models = [keras.saving.load_model(f"{folder}/model.keras")]
        models += [build(strategy, name, has_table) for _ in range(2)]
        models[1].load_weights(f"{folder}/model.weights.h5")
        tf.train.Checkpoint(model=models[2]).read(f"{folder}/checkpoint").expect_partial()
        return list(map(state, models))


def train_with_backups(strategy, folder, shards=True, stop_at=None, stop=None):
    def on_batch(batch, logs):
        if int(model.optimizer._iterations) == stop_at:
            if not stop:
                raise PowerCut
            stop()

    model = build(with_flag(strategy, shards))
    backup = keras.callbacks.BackupAndRestore(folder)
    try:
        fit(
            model,
            epochs=3,
            callbacks=[backup, keras.callbacks.LambdaCallback(on_train_batch_end=on_batch)],
        )
    except PowerCut:
        return None
    return state(model)


def be_preempted(folder):
    strategy = CollectiveStrategy()
    stop = lambda: strategy.rank == 1 and os.kill(os.getpid(), signal.SIGTERM)  # noqa: E731
    train_with_backups(strategy, folder, stop_at=9, stop=stop)


class FilesTest(parameterized.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.create_tempdir().full_path)

    def unbroken(self):
        return layouts.run("1x0", train_with_backups, f"{self.folder}/unbroken")[0]

    @parameterized.parameters(
        ("2x1", False, [("3x1", True), ("2x1", False), ("1x0", False)]),
        ("2x2", True, [("2x1", True), ("1x0", False)]),
    )
    def test_they_open_on_any_number_of_replicas(self, writer, has_table, readers):
        saved = layouts.run(writer, save_in_every_form, self.folder, has_table)[0]
        for layout, shards in readers:
            for found in layouts.run(layout, load_every_form, self.folder, has_table, shards):
                np.testing.assert_equal(found, [saved] * 3)

    @parameterized.parameters(("3x1", True), ("1x0", False))
    def test_a_run_that_stopped_on_two_workers_resumes_as_if_unbroken(self, layout, shards):
        folder = f"{self.folder}/backup"
        self.assertEqual(layouts.run("2x1", train_with_backups, folder, True, 8), [None] * 2)
        for found in layouts.run(layout, train_with_backups, folder, shards):
            assert_close(found, self.unbroken())

    def test_the_latest_of_the_workers_own_backups_counts(self):
        older, newer = f"{self.folder}/0", f"{self.folder}/1"
        layouts.run("1x0", train_with_backups, older, False, 8)
        layouts.run("1x0", train_with_backups, newer, False, 14)
        found = layouts.run("2x1", lambda s: train_with_backups(s, [older, newer][s.rank]))
        assert_close(found, [self.unbroken()] * 2)

    @pytest.mark.slow
    def test_sigterm_leaves_a_backup(self):
        folder = f"{self.folder}/backup"
        code = f"from {__name__} import be_preempted; be_preempted({folder!r})"
        result = run(
            sys.executable, "-m", "collective_strategy", "run", "-n", 2, sys.executable, "-c", code
        )
        self.assertIn("with a backup from step 3 of epoch 2", result.stderr)
        assert_close(layouts.run("3x1", train_with_backups, folder)[0], self.unbroken())

    @parameterized.parameters(True, False)
    def test_a_callback_of_the_chiefs_saves_everything(self, shards):
        folder = self.folder

        def body(strategy):
            model = build(with_flag(strategy, shards))
            checkpoint = tf.train.Checkpoint(model=model)
            callbacks = [
                keras.callbacks.LambdaCallback(
                    on_epoch_end=lambda *_: checkpoint.write(f"{folder}/checkpoint")
                ),
                keras.callbacks.ModelCheckpoint(f"{folder}/model.keras"),
                keras.callbacks.BackupAndRestore(f"{folder}/backup", delete_checkpoint=False),
            ]
            with small_blocks():
                fit(model, callbacks=callbacks if not strategy or strategy.is_chief else [])
            return sum(np.abs(each.numpy()).sum() for each in model.optimizer.variables)

        total = layouts.run("2x1", body)[0]
        result = run(sys.executable, "-c", WITHOUT_THE_PACKAGE, folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertAlmostEqual(float(result.stdout), total, places=4)

    def test_the_chief_saves_the_weights_alone_and_is_told_what_it_cannot(self):
        folder = self.folder

        def body(strategy):
            strategy = sharded(strategy)
            model = build(strategy)
            fit(model)
            if strategy.is_chief:
                with Messages() as messages:
                    model.save_weights(folder / "model.weights.h5")
                assert "without the optimizer's state" in messages[0]
                strategy.export(model, folder / "exported")
                holder = keras.Sequential([keras.Input((4,), dtype="int32"), model])
                holder.save_weights(layouts.scratch_folder() / "holder.weights.h5")
                for save in (
                    lambda: model.save(folder / "model.keras"),
                    lambda: tf.train.Checkpoint(model.optimizer).write(f"{folder}/checkpoint"),
                    lambda: pickle.dumps(model),
                ):
                    with pytest.raises(ValueError, match=r"rank 0 is .* but not all workers are"):
                        save()
            weights = model.get_weights()
            strategy.barrier()
            fit(model)  # The other worker has noticed nothing.
            if strategy.is_chief:
                model.save_weights(layouts.scratch_folder() / "model.weights.h5")
            state(model)  # It waits for the chief's save, which the chief then makes alone.
            return weights

        def load(strategy):
            model = build(strategy)
            with pytest.warns(UserWarning, match="Skipping variable loading for optimizer"):
                model.load_weights(folder / "model.weights.h5")
            return model.get_weights()

        np.testing.assert_equal(layouts.run("2x1", body)[:1], layouts.run("1x0", load))
        self.assertCountEqual(os.listdir(folder), ["model.weights.h5", "exported"])

    @parameterized.parameters("shm", "ucx")
    def test_the_chief_does_not_wait_for_workers_that_make_no_call(self, transport):
        path = self.folder / "model.weights.h5"

        def body(strategy):
            strategy = sharded(strategy, transport=transport)
            model = build(strategy)
            while not strategy.is_chief and not path.exists():
                time.sleep(0.01)
            with mock.patch.object(serving, "PATIENCE_SECONDS", 0.2), Messages() as messages:
                model.save_weights(path)  # The second comes too late.
            assert len(messages) == 1
            return strategy.gather_objects(strategy.rank)

        self.assertEqual(layouts.run("2x1", body), [[0, 1]] * 2)

    def test_a_call_after_such_a_save_keeps_its_deadline(self):
        folder = self.folder

        def body(strategy):
            options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=1)
            strategy = sharded(strategy, communication_options=options)
            if strategy.is_chief:
                assert not serving.do_all(strategy, "saving", 1.2)
                with pytest.raises(tf.errors.DeadlineExceededError, match="waited 1 s"):
                    strategy.barrier()
                (folder / "done").touch()
            while not (folder / "done").exists():
                time.sleep(0.01)

        layouts.run("2x1", body)

    @parameterized.parameters(True, False)
    def test_a_restore_drops_the_gradients_that_were_not_sent(self, shards):
        folder = self.folder

        def body(strategy):
            prefix = f"{folder}/{strategy.rank}"
            model = build(with_flag(strategy, shards))
            checkpoint = tf.train.Checkpoint(model.optimizer)
            saved, _ = state(model), checkpoint.write(prefix)
            strategy.barrier()
            model.train_on_batch(IDS, TARGETS)
            checkpoint.read(prefix)
            np.testing.assert_equal(state(model), saved)

        layouts.run("2x1", body)

    def test_one_worker_can_save_between_updates_after_fit_and_is_warned_in_a_loop(self):
        folder = self.folder

        def body(strategy):
            model = build(strategy)
            fit(model)
            with warnings.catch_warnings():
                warnings.simplefilter("error", ParityWarning)
                if not strategy or strategy.rank == 1:
                    model.save(folder / f"{bool(strategy)}.keras")
            model.train_on_batch(IDS, TARGETS)
            if strategy and strategy.is_chief:
                with pytest.warns(ParityWarning, match="rank 0 reads or saves an optimizer") as got:
                    model.save(folder / "lacking.keras")
                assert sum(each.category is ParityWarning for each in got) == 1
                with pytest.warns(ParityWarning) as got:
                    tf.train.Checkpoint(model.optimizer).write(f"{folder}/lacking")
                assert sum(each.category is ParityWarning for each in got) == 1
            strategy and strategy.barrier()
            return state(model)

        def load(_):
            return [state(keras.saving.load_model(folder / f"{x}.keras")) for x in (True, False)]

        assert_close(layouts.run("2x1", body), layouts.run("1x0", body) * 2)
        assert_close(*layouts.run("1x0", load)[0])
