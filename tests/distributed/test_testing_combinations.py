"""collective_strategy.testing.combinations, in a user's own file and under each test runner."""

import pathlib
import re
import subprocess
import sys
import tempfile
import time
import unittest

import pytest
from absl.testing import absltest, parameterized

from collective_strategy import testing
from tests.support.processes import ENVIRONMENT, ROOT, is_running, run

USERS_TESTS = """
import os, unittest
from unittest import mock
import pytest
from absl import flags
from absl.testing import absltest, parameterized
from collective_strategy import testing

WORD = flags.DEFINE_string("word", "default", "A flag of the user's.")
LAYOUT = os.environ["LAYOUT"]

def count(strategy):
    return strategy.num_replicas_in_sync

class UserTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.start = -3

    def setUp(self):
        self.file = self.create_tempfile(content=str(os.getpid()))

    @testing.combinations(layout=[LAYOUT, "1x0"], sign=[1, -1])
    def test_passes(self, strategy, sign):
        import tensorflow as tf

        @tf.function
        def magnitude(x):
            if x < 0:
                x = -x
            return x

        self.assertEqual(int(magnitude(tf.constant(self.start * sign))), 3)
        self.assertEqual(self.file.read_text(), str(os.getpid()))
        self.assertEqual(WORD.value, os.environ.get("WORD", "default"))
        if strategy:
            self.assertEqual(int(strategy.reduce("SUM", strategy.run(tf.ones, ([],)), None)), 2)

    @testing.combinations(layout=LAYOUT)
    @mock.patch("os.getlogin")
    def test_patched(self, getlogin, strategy):
        self.assertIs(os.getlogin, getlogin)

    def test_plain(self):
        self.assertEqual(set(testing.run(LAYOUT, count)), {2})

    @testing.combinations(layout=LAYOUT)
    def test_fails(self, strategy):
        self.assertLess(strategy.rank + 1, strategy.num_workers, "the last rank objects")

    @testing.combinations(layout=LAYOUT)
    def test_subtest(self, strategy):
        with self.subTest(part="second"):
            self.fail("a part objects")

    @testing.combinations(layout=LAYOUT)
    @unittest.expectedFailure
    def test_expected(self, strategy):
        self.fail()

    @testing.combinations(layout=LAYOUT, style=["unittest", "pytest"])
    def test_skips(self, strategy, style):
        (self.skipTest if style == "unittest" else pytest.skip)("not today")

if __name__ == "__main__":
    absltest.main()
"""

KILLED = """
import os, pathlib, subprocess, time
from collective_strategy import testing

def body(_):
    child = subprocess.Popen(["sleep", "100"])
    pathlib.Path("partial").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
    os.rename("partial", "pids")
    time.sleep(100)

testing.run("1x0", body)
"""


@pytest.mark.slow
class RunnerTest(absltest.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.file = self.folder / "checks" / "user_test.py"
        self.file.parent.mkdir()
        self.file.write_text(USERS_TESTS)
        self.env = {"PYTHONPATH": str(ROOT), "TMPDIR": str(self.folder)}

    def test_as_a_script(self):
        env = {**self.env, "LAYOUT": "2x1", "WORD": "given"}
        report = run(sys.executable, self.file, "--word=given", env=env, cwd=self.folder).stderr
        self.assertIn("Ran 11 tests", report)
        self.assertIn("FAILED (failures=2, skipped=2, expected failures=1)", report)
        self.assertCountEqual(
            re.findall(r"^FAIL: (\w+)", report, re.M), ["test_fails_2x1", "test_subtest_2x1"]
        )
        self.assertRegex(
            report, r"rank 1 failed:\n.*\n.*user_test.py.* in test_fails\n.*assertLess"
        )
        self.assertRegex(report, r"(?s)part='second'.*a part objects")

    def test_under_xdist_with_files_that_are_not_on_the_path(self):
        command = [sys.executable, "-m", "pytest", "-n1", "--import-mode=importlib", "checks"]
        command += ["-k", "passes_1x2 or plain or pytest or fails"]
        (self.folder / "conftest.py").write_text("import absl.flags as f\nf.FLAGS.mark_as_parsed()")
        report = run(*command, env={**self.env, "LAYOUT": "1x2"}, cwd=self.folder).stdout
        self.assertIn("1 failed, 3 passed, 1 skipped", report)
        self.assertRegex(report, r"(?s)rank 0 failed:.*the last rank objects")

    def test_nothing_outlives_a_killed_test_process(self):
        command, pids = [sys.executable, "-c", KILLED], self.folder / "pids"
        with subprocess.Popen(command, env={**ENVIRONMENT, **self.env}, cwd=self.folder) as process:
            try:
                self.wait_until(lambda: pids.exists() or process.poll() is not None, 120)
            finally:
                process.kill()
        self.wait_until(lambda: not any(map(is_running, pids.read_text().split())), 10)

    def wait_until(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)


class DecoratorTest(parameterized.TestCase):
    def make_class(self, **options):
        class Local(parameterized.TestCase):
            @testing.combinations(**options)
            def test_it(self, strategy, **_):
                pass

        return Local

    @parameterized.parameters(
        (["eager", "function"], ["eager", "function"]),
        ("eager", ["eager"]),
        ([int, None, (2, 3)], ["int", "None", "(2, 3)"]),
        (range(2), ["0", "1"]),
        ([lambda: 1, lambda: 2], ["x0", "x1"]),
        ([object()], ["x0"]),
        ([[{"a", "b"}]], ["x0"]),
    )
    def test_names_are_the_same_in_every_process(self, values, labels):
        names = unittest.TestLoader().getTestCaseNames(self.make_class(layout="10x1", x=values))
        self.assertCountEqual(names, [f"test_it_10x1_{label}" for label in labels])

    @parameterized.parameters(
        ({"layout": ["2x1", "two"]}, ValueError, "'two' is not a layout"),
        ({"layout": []}, ValueError, "`layout` is empty"),
        ({"layout": [2]}, TypeError, "must be a string"),
        ({"layout": "2x1", "size": 3}, TypeError, "`size` must be a list"),
        ({"layout": "2x1", "strategy": [1]}, TypeError, "cannot be the name of an option"),
        ({"layout": "2x1", "timeout": [1, 2]}, TypeError, "number of seconds"),
    )
    def test_bad_arguments(self, options, error, message):
        with self.assertRaisesRegex(error, message):
            testing.combinations(**options)

    def test_it_is_not_stacked(self):
        with self.assertRaisesRegex(TypeError, "plain test method"):
            testing.combinations(layout="2x1")(parameterized.parameters(1, 2)(lambda *_: None))

    def test_a_class_that_the_workers_cannot_import(self):
        with self.assertRaisesRegex(TypeError, "Define it at the top level"):
            self.make_class(layout="1x0")("test_it_1x0").test_it_1x0()
