"""One seed, evaluation during training, export from the chief, and learning-rate scaling."""

import os
import pathlib
import random
import re
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.callbacks import EvaluateEvery
from tests.support import layouts
from tests.support.layouts import combinations, on_each_worker
from tests.support.parity import assert_close
from tests.support.processes import ROOT, run
from tests.support.table_scripts import BATCH, IDS, LABELS, recommender, scope


class HelpersTest(parameterized.TestCase):
    def test_one_seed_for_the_job(self):
        def draws(strategy, seed):
            chosen = strategy.set_seed(seed)
            kernel = float(keras.initializers.RandomNormal()([])[()])
            return chosen, random.random(), np.random.rand(), float(tf.random.normal([])), kernel

        first, second = layouts.run("2x1", draws, None)
        self.assertEqual(first, second)
        self.assertEqual(layouts.run("3x1", draws, first[0]), [first] * 3)
        self.assertNotEqual(layouts.run("2x1", draws, None)[0], first)

    @on_each_worker(["2x1"])
    def test_bad_seeds_fail_on_all_workers(strategy):
        with pytest.raises(ValueError, match="rank 0 gave the seed 0, but rank 1 gave 1"):
            strategy.set_seed(strategy.rank)
        with pytest.raises(ValueError, match="seed of rank 1 is -1"):
            strategy.set_seed(-strategy.rank)

    def test_evaluation_during_fit_is_global_and_leaves_training_as_it_was(self):
        folder = self.create_tempdir().full_path

        def body(strategy):
            model, expected = recommender(strategy), []
            every = EvaluateEvery(2, IDS[:7], LABELS[:7], batch_size=4, log_dir=folder)

            def by_hand(*_, **__):
                if (step := int(model.optimizer.iterations)) % 2 == 0:
                    errors = model(IDS[:7]).numpy() - LABELS[:7]
                    expected.append(
                        {"step": step, "loss": np.mean(errors**2), "mae": np.mean(abs(errors))}
                    )

            callback = (
                every if strategy else keras.callbacks.LambdaCallback(on_train_batch_end=by_hand)
            )
            fitted = model.fit(IDS, LABELS, BATCH, 2, 0, [callback], shuffle=False)
            return every.history or expected, fitted.history

        found = layouts.run("2x2", body)
        assert_close(found, layouts.run("1x0", body) * 2)
        [events] = pathlib.Path(folder).iterdir()
        written = {
            event.step: tf.make_ndarray(value.tensor)
            for event in tf.compat.v1.train.summary_iterator(str(events))
            for value in event.summary.value
            if value.tag == "mae"
        }
        assert_close(written, {each["step"]: each["mae"] for each in found[0][0]})
        self.assertEqual(list(written), [2, 4, 6])
        with self.assertRaisesRegex(ValueError, "at least 1"):
            EvaluateEvery(0, IDS)

    @combinations(sharded=[True, False])
    def test_export_from_the_chief(self, sharded):
        base, source = (
            self.create_tempdir().full_path,
            self.create_tempfile(content="a\n").full_path,
        )

        def body(strategy):
            with scope(strategy):
                model = recommender(strategy if sharded else None)
            for assets, kind in [
                ({"../out": source}, ValueError),
                ({"x": source + "?"}, FileNotFoundError),
            ]:
                if sharded or strategy.is_chief:
                    with pytest.raises(kind, match="The extra asset"):
                        strategy.export(model, base, assets)
            return [strategy.export(model, base, {"words/a b.txt": source}) for _ in range(2)]

        paths, others = layouts.run("2x1", body)
        self.assertEqual(others, [None, None])
        self.assertEqual(paths, [f"{base}/{name}" for name in sorted(os.listdir(base), key=int)])
        self.assertEqual(pathlib.Path(paths[1], "assets.extra/words/a b.txt").read_text(), "a\n")
        self.assertTrue(tf.saved_model.contains_saved_model(paths[1]))

    @on_each_worker(["2x2"])
    def test_learning_rates_scale_on_request(strategy):
        schedules = keras.optimizers.schedules
        assert strategy.scale_learning_rate(0.5) == 2
        for schedule in [
            schedules.CosineDecay(0.1, 9, 0.1, warmup_target=0.3, warmup_steps=3),
            schedules.PiecewiseConstantDecay([4], [0.2, 0.1]),
            schedules.PolynomialDecay(0.1, 9, 0.01),
        ]:
            scaled = strategy.scale_learning_rate(schedule)
            assert_close(
                [scaled(step) for step in (0, 5, 20)], [4 * schedule(step) for step in (0, 5, 20)]
            )
        with pytest.raises(TypeError, match="Only a number or one of Keras's own schedules"):
            strategy.scale_learning_rate(lambda: 0.1)

    @pytest.mark.slow
    def test_the_image_example(self):
        launch = [sys.executable, "-m", "collective_strategy", "run", "-n", "2"]
        result = run(*launch, ROOT / "examples/images.py", self.create_tempdir().full_path)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertGreater(float(re.findall(r"replica\(s\): (.*)%", result.stdout)[-1]), 90)
        self.assertNotRegex(result.stderr, "cannot share|ParityWarning|auto_shard")

    @pytest.mark.slow
    def test_the_recommender_example(self):
        launch = [sys.executable, "-m", "collective_strategy", "run", "-n", "2"]
        result = run(*launch, ROOT / "examples/recommender.py", self.create_tempdir().full_path)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertGreater(float(re.findall(r"step \d+: AUC (.*)", result.stdout)[-1]), 0.9)
        self.assertRegex(result.stdout, r"5 of the top 5 .* are of the user's kind")
