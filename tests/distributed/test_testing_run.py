"""collective_strategy.testing.run, as a user calls it."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import threading
import time
import unittest
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from collective_strategy import testing
from tests.support.processes import is_running, run

# What a cluster manager may have left around the tests.
OUTER_JOB = {
    "TF_CONFIG": "not even JSON",
    "RANK": "3",
    "WORLD_SIZE": "4",
    "SLURM_PROCID": "3",
    "OMPI_COMM_WORLD_RANK": "3",
    "COLLECTIVE_RANK": "3",
    "COLLECTIVE_ELASTIC_FOLDER": "/nonexistent",
}


def total(strategy):
    import tensorflow as tf

    return int(strategy.reduce("SUM", strategy.run(tf.ones, ([],)), None))


def pid(_):
    return os.getpid()


class RunTest(parameterized.TestCase):
    def setUp(self):
        self.enter_context(mock.patch.dict(os.environ, OUTER_JOB, RANKING_MODEL="mine"))

    def failure(self, body, **options):
        with self.assertRaises(AssertionError) as caught:
            testing.run("2x1", body, **options)
        return str(caught.exception)

    def assert_ended(self, pids):
        deadline = time.monotonic() + 10
        while any(map(is_running, pids)) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEmpty(list(filter(is_running, pids)))

    def test_each_worker_gets_the_layouts_strategy(self):
        def body(strategy, word):
            return strategy.rank, len(strategy.extended.worker_devices), total(strategy), word

        self.assertEqual(testing.run("2x2", body, "a"), [(0, 2, 4, "a"), (1, 2, 4, "a")])
        self.assertEqual(testing.run("1x0", lambda strategy: strategy), [None])

    def test_training_matches_one_device(self):
        def train(strategy):
            import keras

            keras.utils.set_random_seed(1)
            x = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
            with strategy.scope() if strategy else contextlib.nullcontext():
                model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
                model.compile("sgd", "mse")
            model.fit(x, x[:, :1], batch_size=4, shuffle=False, verbose=0)
            return model.get_weights()[0]

        [expected] = testing.run("1x0", train)
        np.testing.assert_allclose(testing.run("2x1", train), [expected] * 2, atol=1e-6)

    def test_a_closure_keeps_its_source_for_autograph(self):
        def body(_):
            import tensorflow as tf

            @tf.function
            def magnitude(x):
                if x < 0:
                    x = -x
                return x

            sign = tf.function(lambda x: 1 if x > 0 else -1)
            return int(magnitude(tf.constant(-3))), int(sign(tf.constant(-3)))

        self.assertEqual(testing.run("2x1", body), [(3, -1)] * 2)

    def test_workers_are_reused_until_one_fails(self):
        first = testing.run("2x1", pid)
        self.assertEqual(testing.run("2x1", pid), first)
        self.failure(lambda _: 1 / 0)
        self.assert_ended(first)
        self.assertNoCommonElements(testing.run("2x1", pid), first)

    def test_a_worker_that_died_while_idle_is_replaced(self):
        victim = testing.run("2x1", pid)[1]
        os.kill(victim, signal.SIGKILL)
        deadline = time.monotonic() + 10
        while is_running(victim) or len(os.listdir(f"/proc/{victim}/task")) > 1:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
        self.assertEqual(testing.run("2x1", total), [2, 2])

    def test_a_failure_shows_its_rank_and_traceback_while_the_other_waits(self):
        def body(strategy):
            if strategy.rank == 1:
                raise KeyError("caf\xe9")
            total(strategy)

        message = self.failure(body)
        self.assertRegex(message, r"(?s)^rank 1 failed:.*in body\n +raise KeyError.*'caf\xe9'")
        self.assertEndsWith(message, "rank 0 had not finished.")

    @parameterized.parameters("unittest", "pytest")
    def test_a_skip_skips(self, style):
        def body(_):
            raise (unittest.SkipTest if style == "unittest" else pytest.skip.Exception)("not today")

        with self.assertRaisesRegex(unittest.SkipTest, "not today"):
            testing.run("2x1", body)

    def test_a_skip_does_not_hide_a_failure(self):
        def body(strategy):
            raise (unittest.SkipTest, KeyError)[strategy.rank]()

        self.assertStartsWith(self.failure(body), "rank 1 failed")

    def test_a_hang_names_the_rank_and_the_line(self):
        def stuck(strategy):
            time.sleep(100 * strategy.rank)

        pids = testing.run("2x1", pid)
        message = self.failure(stuck, timeout=1)
        self.assertRegex(message, r"(?s)^rank 1 did not finish in 1 s.*line \d+ in stuck")
        self.assert_ended(pids)

    @parameterized.parameters(
        (lambda: os._exit(7), "exit code 7"), (lambda: signal.raise_signal(9), "signal 9, Killed")
    )
    def test_a_death_is_reported_with_the_output(self, die, how):
        def body(strategy):
            if strategy.rank == 1:
                print("last words")
                die()

        self.assertRegex(self.failure(body), rf"(?s)rank 1 died \({how}\).*last words")

    def test_a_workers_children_end_with_it(self):
        children = testing.run("2x1", lambda _: subprocess.Popen(["sleep", "100"]).pid)
        self.failure(lambda _: 1 / 0)
        self.assert_ended(children)

    def test_output_is_shown_once_with_its_rank(self):
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            testing.run("2x1", lambda strategy: print("hello", strategy.rank))
            testing.run("2x1", pid)
        self.assertEqual(shown.getvalue().count("[rank 1] hello 1\n"), 1)

    def test_workers_have_our_folder_and_variables_but_no_outer_job(self):
        def body(_):
            return os.getcwd(), dict(os.environ), hash("text"), np.random.rand()

        testing.run("2x1", pid)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.create_tempdir())
        (folder, variables, *first), (_, _, *second) = testing.run("2x1", body)
        self.assertEqual(folder, os.getcwd())
        self.assertEqual(variables["RANKING_MODEL"], "mine")
        self.assertEqual(set(variables) & set(OUTER_JOB), {"TF_CONFIG"})
        self.assertIn("127.0.0.1", variables["TF_CONFIG"])
        self.assertNotEqual(first[1], second[1])
        self.assertEqual(first[0] == second[0], os.environ.get("PYTHONHASHSEED", "").isdecimal())

    def test_what_cannot_be_pickled(self):
        with self.assertRaisesRegex(TypeError, "cannot be sent to the workers"):
            testing.run("1x0", print, threading.Lock())
        self.assertIn("result cannot be sent", self.failure(lambda _: threading.Lock()))

    def test_a_worker_cannot_start_workers(self):
        self.assertIn("cannot start workers", self.failure(lambda _: testing.run("1x0", print)))

    def test_too_few_gpus_skip(self):
        with self.assertRaisesRegex(unittest.SkipTest, "needs 2000 GPU"):
            testing.run("2x1000gpu", pid)

    @parameterized.parameters("2", "0x1", "2x", "-1x1", "2X1", "2x1tpu", "2x1 ", "")
    def test_a_bad_layout(self, layout):
        with self.assertRaisesRegex(ValueError, "is not a layout. Write WORKERSxDEVICES"):
            testing.run(layout, pid)

    def test_other_bad_arguments(self):
        self.assertRaisesRegex(TypeError, "must be a string", testing.run, (2, 1), pid)
        self.assertRaisesRegex(TypeError, "must be a function", testing.run, "2x1", None)
        self.assertRaisesRegex(ValueError, "positive", testing.run, "2x1", pid, timeout=0)
        self.assertRaisesRegex(TypeError, "seconds", testing.run, "2x1", pid, timeout=None)

    def test_importing_it_changes_nothing(self):
        code = (
            "import os, sys\n"
            "before = sys.excepthook, dict(os.environ)\n"
            "from collective_strategy import testing\n"
            "assert (sys.excepthook, dict(os.environ)) == before\n"
            "print(*sys.modules)"
        )
        modules = run(sys.executable, "-c", code, check=True).stdout.split()
        self.assertNoCommonElements(modules, ["tensorflow", "keras", "absl", "pytest"])
        self.assertEqual(testing.__all__, ["combinations", "run"])
