"""A job that is stopped and resumed ends with the weights of an unbroken run."""

import contextlib
import itertools
import json
import logging
import multiprocessing
import os
import pathlib
import shutil
import signal
import sys
import time
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from tests.support import layouts
from tests.support.keras_scripts import X, Y, build, fit
from tests.support.layouts import combinations
from tests.support.optimizer_scripts import sharded
from tests.support.parity import assert_close
from tests.support.processes import run
from tests.support.table_scripts import IDS, LABELS, ROWS, recommender, scope, table_scope


def shuffled():
    return tf.data.Dataset.from_tensor_slices((X[:20], Y[:20])).shuffle(20, seed=1).batch(7)


INPUTS = {
    "arrays": lambda: ((X[:20], Y[:20]), {"shuffle": True}),
    "dataset": lambda: ((shuffled(),), {"validation_data": (X[30:], Y[30:])}),
    "unknown_length": lambda: ((shuffled().filter(lambda *_: True),), {}),
    "endless": lambda: ((shuffled().repeat(),), {"steps_per_epoch": 4}),
}


class PowerCut(Exception):
    pass


def train(strategy, folder, source="arrays", stop_at=None, stop=None, **backup):
    """Calls `stop` after that many steps in all."""

    def on_batch(batch, logs):
        if int(model.optimizer.iterations) == stop_at:
            stop()
            model.predict(X[:2], verbose=0)  # It has callbacks of its own.

    model = build(strategy, lambda: [keras.layers.Dropout(0.3)], optimizer=lambda: "adam")
    data, options = INPUTS[source]()
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.ReduceLROnPlateau("learning_rate", patience=2, mode="max"),
        keras.callbacks.BackupAndRestore(folder, **backup),
        keras.callbacks.LambdaCallback(on_train_batch_end=on_batch),
    ]
    if source == "unknown_length":  # A list within the list gets every event too.
        callbacks.append(keras.callbacks.CallbackList([keras.callbacks.Callback()]))
    return fit(model, *data, epochs=3, callbacks=callbacks, **options)


def restartable(folder):
    """The first attempt loses rank 0 to SIGKILL, and the second rank 1 to SIGTERM."""
    from collective_strategy import CollectiveStrategy

    strategy, attempt = CollectiveStrategy(), int(os.environ["COLLECTIVE_RESTARTS"])
    stop_at, number = [(4, signal.SIGKILL), (5, signal.SIGTERM), (None, None)][attempt]

    def stop():
        if strategy.rank == attempt:
            os.kill(os.getpid(), number)

    weights, _, steps = train(strategy, f"{folder}/backup", "dataset", stop_at, stop)
    np.savez(f"{folder}/{strategy.rank}", len(steps), *weights)


class RecoveryTest(parameterized.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.create_tempdir())

    @parameterized.parameters(
        ("2x1", "arrays", 5),
        ("2x1", "dataset", 6),  # An epoch's last step.
        ("2x1", "unknown_length", 7),
        ("2x1", "endless", 6),
        ("1x1", "arrays", 3),
    )
    def test_sigterm_saves_at_one_step_and_exits(self, layout, source, step):
        folder = self.folder

        def body(strategy):
            def terminate():
                if strategy.rank == strategy.num_workers - 1:
                    signal.raise_signal(signal.SIGTERM)

            weights, history, steps = train(strategy, folder, source)
            with pytest.raises(SystemExit, match="143"):
                train(strategy, folder, source, step, terminate)
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            resumed = train(strategy, folder, source)
            np.testing.assert_equal(resumed[0], weights)
            assert len(resumed[2]) == len(steps) - step
            if step % 3 == 0 and source != "endless":
                assert resumed[1] == {
                    name: values[step // 3 - 1 :] for name, values in history.items()
                }

        layouts.run(layout, body)

    @combinations(other_file=["as_written", "stale", "missing"])
    @pytest.mark.slow
    def test_a_backup_from_mid_epoch(self, other_file):
        folder = self.folder

        def body(strategy):
            def cut():
                raise PowerCut

            weights, *_ = train(strategy, folder)
            with pytest.raises(PowerCut):
                train(strategy, folder, stop_at=6, stop=cut, save_freq=4)
            metadata = folder / "training_metadata.json"
            if strategy.is_chief and other_file == "missing":
                metadata.unlink()
            if strategy.is_chief and other_file == "stale":
                metadata.write_text(json.dumps({"epoch": 0, "batch": 0}))
            build(None, lambda: [keras.layers.Dropout(0.3)]).load_weights(
                folder / "latest.weights.h5"
            )
            resumed = train(strategy, folder)
            np.testing.assert_equal(resumed[0], weights)
            return len(resumed[2])

        self.assertEqual(layouts.run("2x1", body), [5, 5])

    @pytest.mark.slow
    def test_the_launcher_restarts_a_job_to_the_same_end(self):
        code = f"import sys; from {__name__} import restartable; restartable(sys.argv[1])"
        launch = [sys.executable, "-m", "collective_strategy", "run", "-n", 2, "--max-restarts", 2]
        result = run(*launch, sys.executable, "-c", code, self.folder)
        self.assertEqual(result.returncode, 0, result.stderr[-4000:])
        self.assertIn("rank 0 was killed", result.stderr)
        self.assertIn(
            "rank 1 got SIGTERM. The job exits, with a backup from step 2 of epoch 2", result.stderr
        )
        unbroken = layouts.run("2x1", train, self.folder / "other", "dataset")[0][0]
        for rank in range(2):
            steps, *weights = np.load(self.folder / f"{rank}.npz").values()
            self.assertEqual(steps, 4)
            np.testing.assert_equal(weights, unbroken)


class Nested(keras.Model):
    """Has optimizers that only its step builds, and a layer that it never calls."""

    def __init__(self, strategy, has_table):
        super().__init__()
        with table_scope(strategy if has_table else None):
            self.table = keras.layers.Embedding(ROWS, 2)
        self.head = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        self.head.compile(keras.optimizers.SGD(0.05, momentum=0.9))
        self.listed = [keras.optimizers.SGD(0.5, momentum=0.9)]
        self.unused = keras.layers.Dense(3)

    def call(self, ids):
        return self.head(self.table(ids[:, 0]))

    def train_step(self, data):
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.reduce_mean((self(data[0]) - data[1]) ** 2)
        for optimizer, part in (self.listed[0], self.table), (self.head.optimizer, self.head):
            optimizer.apply(tape.gradient(loss, part.weights), part.weights)
        return {"loss": loss}


def train_nested(strategy, folder, kind, cut_at=None):
    """Returns the last weights, the best ones and their epoch."""
    strategy, last = sharded(strategy) if strategy and kind == "slots" else strategy, []
    keras.utils.set_random_seed(1)
    with scope(strategy):
        model = Nested(strategy, kind == "table")
        model(IDS)
        model.compile()

    def on_epoch_end(epoch, logs):
        logs["score"], last[:] = [2.0, 1.0, 4.0, 3.0][epoch], model.get_weights()
        if epoch == cut_at:
            raise PowerCut

    early = keras.callbacks.EarlyStopping("score", 0, 9, mode="min", restore_best_weights=True)
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end),
        early,
        keras.callbacks.ModelCheckpoint(
            folder / "{epoch}.weights.h5", "score", 0, True, True, "min"
        ),
        keras.callbacks.BackupAndRestore(folder / "backup"),
    ]
    with contextlib.suppress(PowerCut):
        model.fit(IDS[:16], LABELS[:16], 8, 4, 0, callbacks, shuffle=False)
    return last, model.get_weights(), early.best_epoch


class WholeStateTest(parameterized.TestCase):
    @parameterized.parameters(("plain", "2x1"), ("slots", "2x1"), ("table", "3x1"))
    def test_optimizers_and_best_weights_are_restored(self, kind, layout):
        folder = pathlib.Path(self.create_tempdir())
        [unbroken] = layouts.run("1x0", train_nested, folder / "unbroken", kind)
        layouts.run(layout, train_nested, folder, kind, 2)
        assert_close(layouts.run("2x1", train_nested, folder, kind), [unbroken] * 2)
        self.assertEqual(unbroken[2], 1)
        self.assertEqual(sorted(each.name[0] for each in folder.glob("*.h5")), ["1", "2"])

    def test_a_model_with_a_layer_that_it_never_calls(self):
        folder = self.create_tempdir().full_path

        class Spare(Nested):
            train_step = keras.Model.train_step

        def body(strategy):
            def train(epochs, *callbacks):
                keras.utils.set_random_seed(1)
                with strategy.scope():
                    model = Spare(strategy, False)
                    model(IDS)
                    model.compile("adam", "mse")
                return fit(model, IDS[:8], LABELS[:8], epochs=epochs, callbacks=callbacks)[0]

            def best():  # It compares before the resumed epoch has ended.
                path = f"{folder}/best.weights.h5"
                return keras.callbacks.ModelCheckpoint(path, "loss", 0, True, True, save_freq=2)

            train(1, best(), keras.callbacks.BackupAndRestore(folder, delete_checkpoint=False))
            resumed = train(2, best(), keras.callbacks.BackupAndRestore(folder))
            np.testing.assert_equal(resumed, train(2))

        layouts.run("2x1", body)

    def test_a_forked_child_ends_on_sigterm(self):
        def body(strategy):
            codes = []

            def end_a_child(logs):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(9,))
                child.start(), child.terminate(), child.join()
                codes.append(child.exitcode)

            callbacks = [
                keras.callbacks.BackupAndRestore(layouts.scratch_folder()),
                keras.callbacks.LambdaCallback(on_train_end=end_a_child),
            ]
            fit(build(strategy), epochs=0, callbacks=callbacks)
            return codes, signal.pthread_sigmask(signal.SIG_BLOCK, [])

        self.assertEqual(layouts.run("1x1", body), [([-signal.SIGTERM], set())])


def overwrite_values(path):
    """Changes the bytes of the stored learning rate, and leaves the file's structure whole."""
    path.write_bytes(path.read_bytes().replace(np.float32(0.0123).tobytes(), bytes(4)))


HARM = {
    "missing": pathlib.Path.unlink,
    "empty": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
}


class DamageTest(parameterized.TestCase):
    @parameterized.parameters(
        (False, {"latest.weights.h5": 1, "training_metadata.json": 2}, "latest.weights.h5.bkp"),
        (
            True,
            {
                "ckpt-2.data-00000-of-00003": 1,
                "ckpt-2.data-00002-of-00003": 1,
                "ckpt-2.index": 1,
                "checkpoint": 2,
                "latest.weights.h5": 2,
            },
            "ckpt-1.index",
        ),
    )
    def test_the_newest_whole_copy_is_used_or_the_file_named(self, has_table, epochs, older):
        root = pathlib.Path(self.create_tempdir())

        def body(strategy):
            model = recommender(
                strategy, lambda: keras.optimizers.Adam(0.0123), is_sharded=has_table
            )
            folder, states = root / "backup", []

            def train(epochs):
                backup = keras.callbacks.BackupAndRestore(folder, "epoch", True, False)
                keep = keras.callbacks.LambdaCallback(
                    on_epoch_end=lambda *_: states.append(model.get_weights())
                )
                fit(model, IDS, LABELS, epochs=epochs, callbacks=[keep, backup])

            def prepare(harm, name, *lost):
                strategy.barrier()
                if strategy.is_chief:
                    shutil.rmtree(folder)
                    shutil.copytree(root / "whole", folder)
                    harm(folder / name)
                    for each in lost:
                        (folder / each).unlink()
                strategy.barrier()
                model.set_weights(zeros)

            train(2)
            zeros, first = [0 * each for each in states[0]], next(iter(epochs))
            if strategy.is_chief:
                shutil.copytree(folder, root / "whole")
            for name, harm in [
                *itertools.product(epochs, HARM.values()),
                (first, overwrite_values),
            ]:
                prepare(harm, name)
                with mock.patch.object(logging.getLogger("collective_strategy"), "warning") as said:
                    train(0)
                np.testing.assert_equal(model.get_weights(), states[epochs[name] - 1])
                assert model._initial_epoch == epochs[name], (name, harm)
                assert epochs[name] == 2 or name in str(said.call_args), said.call_args
            kept = (folder / older).read_bytes()
            train(2)  # The damaged copy must not take the place of the whole one.
            np.testing.assert_equal(states[2], states[1])
            assert (folder / older).read_bytes() == kept

            prepare(overwrite_values, first, older)
            with pytest.raises(OSError, match=first):
                train(0)
            np.testing.assert_equal(model.get_weights(), zeros)

        layouts.run("2x1", body)
