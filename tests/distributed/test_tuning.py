"""An unseeded KerasTuner search runs each trial on all workers, or says what to do."""

import contextlib
import json
import pathlib
import sys

import keras
import numpy as np
import pytest
from absl.testing import parameterized

from tests.support import layouts
from tests.support.keras_scripts import X, Y
from tests.support.processes import run

DATA = {"x": X[:16], "y": Y[:16], "validation_data": (X[16:24], Y[16:24]), "verbose": 0}
OPTIONS = {
    "RandomSearch": {"max_trials": 2},
    "GridSearch": {"max_trials": 2},
    "BayesianOptimization": {"max_trials": 3, "num_initial_points": 2},
    "Hyperband": {"max_epochs": 2, "factor": 2},
}
IMPORTED_LATE = """
import sys, keras, numpy as np
from collective_strategy import CollectiveStrategy
strategy = CollectiveStrategy()
assert "keras_tuner" not in sys.modules
import keras_tuner

def build(hp):
    model = keras.Sequential([keras.layers.Dense(hp.Int("units", 1, 999)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

with strategy.scope():
    tuner = keras_tuner.RandomSearch(build, "loss", 2, directory=sys.argv[1], overwrite=True)
    tuner.search(np.ones((8, 2)), np.ones(8), verbose=0)
units = tuner.get_best_models()[0].layers[0].units
assert strategy.gather_objects(units) == [units] * 2
"""


def build(hp):
    hidden = keras.layers.Dense(hp.Int("units", 2, 40), "tanh")
    model = keras.Sequential([keras.Input((4,)), hidden, keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(hp.Float("rate", 0.001, 0.1)), "mse")
    return model


def in_scope(strategy):
    def hypermodel(hp):
        with strategy.scope():
            return build(hp)

    return hypermodel


def make_tuner(strategy, folder, kind="RandomSearch", hypermodel=build, **options):
    import keras_tuner

    options = {"distribution_strategy": strategy, **OPTIONS[kind], **options}
    return getattr(keras_tuner, kind)(hypermodel, "val_loss", directory=folder, **options)


def trials_of(tuner):
    trials = sorted(tuner.oracle.trials.items())
    return [(each.status, each.hyperparameters.values, each.score) for _, each in trials]


def outcome(strategy, tuner):
    """Returns the trials, having checked that the best model is distributed, and has its score."""
    [model], [best] = tuner.get_best_models(), tuner.oracle.get_best_trials()
    assert model.distribute_strategy is strategy
    loss = model.evaluate(*DATA["validation_data"], verbose=0)
    np.testing.assert_allclose(loss, best.score, 1e-5)
    return trials_of(tuner)


@pytest.mark.slow
class TuningTest(parameterized.TestCase):
    def setUp(self):
        self.folder = self.create_tempdir().full_path

    def assert_all_ran(self, script, *args):
        first, second = layouts.run("2x1", script, self.folder, *args)
        self.assertEqual(first, second)
        self.assertEqual({status for status, *_ in first}, {"COMPLETED"})
        return first

    @parameterized.parameters(
        ("BayesianOptimization", "argument"),
        ("Hyperband", "argument"),
        ("GridSearch", "scope"),
        ("RandomSearch", "only the search in the scope"),
    )
    def test_all_workers_run_the_same_trials(self, kind, way):
        def script(strategy, folder):
            with strategy.scope() if way == "scope" else contextlib.nullcontext():
                tuner = make_tuner(strategy if way == "argument" else None, folder, kind)
            with contextlib.nullcontext() if way == "argument" else strategy.scope():
                tuner.search(**DATA)
            return outcome(strategy, tuner)

        trials = self.assert_all_ran(script)
        files = sorted(pathlib.Path(self.folder).glob("*/trial_*/trial.json"))
        saved = [json.loads(each.read_text())["score"] for each in files]
        self.assertEqual(saved, [score for *_, score in trials])

    def test_a_hypermodel_that_enters_the_scope_by_itself(self):
        def script(strategy, folder):
            tuner = make_tuner(None, folder, hypermodel=in_scope(strategy), overwrite=True)
            tuner.search(**DATA)
            return outcome(strategy, tuner)

        self.assert_all_ran(script)

    @parameterized.parameters(True, False)
    def test_resuming_and_overwriting(self, is_shared):
        def script(strategy, folder):
            folder += "" if is_shared else f"/{strategy.rank}"
            first = make_tuner(strategy, folder, max_trials=1)
            first.search(**DATA)
            second = make_tuner(strategy, folder)
            assert outcome(strategy, second) == trials_of(first)
            second.search(**DATA)
            trials = outcome(strategy, second)
            assert len(trials) == 2
            assert trials[:1] == trials_of(first)
            assert not trials_of(make_tuner(strategy, folder, overwrite=True))
            return trials

        self.assert_all_ran(script)
        self.assertEmpty(list(pathlib.Path(self.folder).rglob("trial_*")))

    @parameterized.parameters("building", "training")
    def test_a_trial_that_fails_on_one_worker_fails_on_all(self, when):
        def script(strategy, folder):
            due = []

            def fail(now):
                if now == when and due:
                    raise MemoryError(due.pop())

            def hypermodel(hp):
                fail("building")
                return build(hp)

            tuner = make_tuner(strategy, folder, hypermodel=hypermodel)
            due += ["too large"] * strategy.rank
            failing = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: fail("training"))
            tuner.search(**DATA, callbacks=[failing])
            return [each[0] for each in outcome(strategy, tuner)], tuner.oracle.trials["0"].message

        for statuses, message in layouts.run("2x1", script, self.folder):
            self.assertEqual(statuses, ["FAILED", "COMPLETED"])
            self.assertRegex(message, r"(?s)^On rank 1: .*MemoryError: too large")

    @parameterized.parameters("units", "unused")
    def test_tuners_that_do_not_know_the_strategy_are_told(self, name):
        def script(strategy, folder):
            from keras_tuner.errors import FatalError

            def hypermodel(hp):
                values = {"units": 3, name: hp.Int(name, 2, 999)}
                with strategy.scope() if is_searching else contextlib.nullcontext():
                    model = keras.Sequential(
                        [keras.Input((4,)), keras.layers.Dense(values["units"])]
                    )
                    model.compile("sgd", lambda y, x: x[:, 0] - y[:, 0])
                return model

            is_searching, own = False, f"{folder}/{strategy.rank}"
            tuner = make_tuner(None, own, hypermodel=hypermodel, seed=1 + 9 * strategy.rank)
            is_searching = True
            with pytest.raises(FatalError, match="`distribution_strategy=strategy`"):
                tuner.search(**DATA)

        layouts.run("2x1", script, self.folder)

    def test_a_worker_may_have_a_search_of_its_own(self):
        def script(strategy, folder):
            if strategy.rank == 1:
                tuner = make_tuner(None, folder, max_trials=1)
                with pytest.warns(match="outside strategy.scope"):
                    tuner.search(**DATA)
                assert trials_of(make_tuner(None, folder)) == trials_of(tuner) != []
            strategy.barrier()

        layouts.run("2x1", script, self.folder)

    def test_the_best_model_on_the_chief_alone_says_what_to_do(self):
        def script(strategy, folder):
            tuner = make_tuner(strategy, folder, max_trials=1)
            tuner.search(**DATA)
            with pytest.raises(
                Exception, match="All workers must" if strategy.is_chief else "rank"
            ):
                tuner.get_best_models() if strategy.is_chief else strategy.barrier()

        layouts.run("2x1", script, self.folder)

    def test_importing_it_after_the_strategy_is_made(self):
        command = "-m", "collective_strategy", "run", "-n", 2, sys.executable, "-c", IMPORTED_LATE
        result = run(sys.executable, *command, self.folder)
        self.assertEqual(result.returncode, 0, result.stdout[-3000:] + result.stderr[-3000:])
