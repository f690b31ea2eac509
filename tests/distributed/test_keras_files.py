"""Callbacks and saving, with several workers."""

import os
import pathlib
import sys

import keras
import numpy as np
import pytest
from absl.testing import parameterized
from keras import callbacks

from tests.support import layouts
from tests.support.keras_scripts import X, build, fit
from tests.support.layouts import combinations, on_each_worker
from tests.support.processes import run


class PowerCut(Exception):
    pass


class FilesTest(parameterized.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.create_tempdir())

    def test_one_worker_writes_a_shared_path_and_each_its_own(self):
        folder = self.folder

        def body(strategy):
            model, stored = build(strategy), []

            def read_back(epoch, logs):
                saved = keras.saving.load_model(folder / "shared.keras")
                stored.append(np.array_equal(saved.get_weights()[0], model.get_weights()[0]))

            chief_only = [callbacks.ModelCheckpoint(folder / "chief.keras")] * strategy.is_chief
            fit(
                model,
                callbacks=[
                    *chief_only,
                    callbacks.ModelCheckpoint(folder / "shared.keras"),
                    callbacks.LambdaCallback(on_epoch_end=read_back),
                    callbacks.CSVLogger(folder / "shared.csv", append=True),
                    callbacks.CSVLogger(folder / f"{strategy.rank // 2}.csv", append=True),
                    callbacks.TensorBoard(folder / "board"),
                ],
            )
            return stored

        self.assertEqual(layouts.run("3x1", body), [[True, True]] * 3)
        self.assertCountEqual(
            os.listdir(folder),
            ["chief.keras", "shared.keras", "shared.csv", "0.csv", "1.csv", "board"],
        )
        for log in folder.glob("*.csv"):
            self.assertLen(log.read_text().splitlines(), 3, log)
        self.assertLen(os.listdir(folder / "board/train"), 1)

    @combinations(disk=["shared", "chief_only", "survivor_only"])
    def test_resuming_gives_the_weights_of_an_unbroken_run(self, disk):
        folder = self.folder

        def train(strategy, name, cut_at=None):
            def cut(epoch, logs):
                if epoch == cut_at:
                    raise PowerCut

            model = build(strategy, optimizer=lambda: "adam")
            backup = callbacks.BackupAndRestore(folder / name, double_checkpoint=True)
            cutter = callbacks.LambdaCallback(on_epoch_begin=cut)
            return fit(model, epochs=3, callbacks=[backup, cutter])

        def body(strategy):
            unbroken = train(strategy, "unbroken")
            name = "backup" if disk == "shared" else f"backup{strategy.rank}"
            with pytest.raises(PowerCut):
                train(strategy, name, cut_at=2)
            lost = {"shared": None, "chief_only": 1, "survivor_only": 0}[disk] == strategy.rank
            resumed = train(strategy, "empty" if lost else name)
            np.testing.assert_equal(resumed[0], unbroken[0])
            return len(resumed[1]["loss"]), (folder / name).exists() and not lost

        self.assertEqual(layouts.run("2x1", body), [(1, False)] * 2)

    def test_a_failed_save_leaves_the_last_file_whole(self):
        path = self.folder / "model.weights.h5"

        def body(strategy):
            model = build(strategy)
            model.save_weights(path)
            before = path.read_bytes()
            model.layers[-1].save_own_variables = lambda store: 1 / 0
            with pytest.raises(ZeroDivisionError):
                model.save_weights(path)
            return path.read_bytes() == before

        self.assertEqual(layouts.run("1x2", body), [True])
        self.assertEqual(os.listdir(self.folder), [path.name])

    @pytest.mark.slow
    def test_saved_and_exported_models_open_without_the_package(self):
        folder = self.folder

        def body(strategy):
            model = build(strategy, lambda: [keras.layers.BatchNormalization()])
            fit(model, epochs=1)
            for name in ["all", "chief"][: 1 + strategy.is_chief]:
                model.save(folder / f"{name}.keras")
                model.export(folder / name, verbose=False)
            return model.predict(X[:3], verbose=0)

        np.savez(folder / "expected", x=X[:3], y=layouts.run("2x2", body)[0])
        code = """
import sys; sys.modules["collective_strategy"] = None
import keras, numpy as np, tensorflow as tf
x, y = np.load("expected.npz").values()
for name in ("all", "chief"):
    exported = tf.saved_model.load(name)
    for serve in (keras.saving.load_model(name + ".keras"), exported.serve):
        np.testing.assert_allclose(serve(x), y, atol=1e-6)
"""
        result = run(sys.executable, "-c", code, cwd=folder)
        self.assertEqual(result.returncode, 0, result.stderr[-3000:])

    @on_each_worker(["3x1"], event=["on_train_batch_end", "on_epoch_end"])
    def test_stopping_on_one_worker_stops_all(strategy, event):
        model = build(strategy)
        stop = callbacks.LambdaCallback(
            **{event: lambda *_, **__: setattr(model, "stop_training", True)}
        )
        fit(model, epochs=5, callbacks=[stop] * (strategy.rank == 2))
        assert model.optimizer.iterations.numpy() == (3 if event == "on_epoch_end" else 1)
