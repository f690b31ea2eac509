"""A job that is stopped and resumed ends with the weights of an unbroken run."""

import json
import os
import pathlib
import signal
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from tests.support import layouts
from tests.support.keras_scripts import X, Y, build, fit
from tests.support.layouts import combinations
from tests.support.processes import run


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
