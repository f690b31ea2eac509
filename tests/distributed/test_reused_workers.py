"""A test on reused workers does not depend on the tests that came before it."""

import os
import warnings

import keras
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning
from tests.support.keras_scripts import X, Y, build, fit
from tests.support.layouts import combinations, run

_kept = []


def draw_in_a_new_graph():
    return float(tf.function(lambda: tf.random.uniform([]))())


def look_and_leave_settings(_):
    """Returns what it found, and leaves the opposite behind."""
    found = {
        "seeded": draw_in_a_new_graph() == draw_in_a_new_graph(),
        "policy": keras.config.dtype_policy().name,
    }
    keras.utils.set_random_seed(1)
    keras.config.set_dtype_policy("mixed_bfloat16")
    return os.getpid(), found


def keep_alive(strategy):
    _kept.append(strategy)
    return os.getpid()


def fit_on_one_device(_):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ParityWarning)
        fit(build(None), X[:4], Y[:4], epochs=1)
    _kept.pop().close()
    return os.getpid()


class ReusedWorkersTest(parameterized.TestCase):
    @combinations(layout=["1x0", "2x1"])
    def test_seeds_and_settings_do_not_reach_the_next_test(self, layout):
        first = run(layout, look_and_leave_settings)
        self.assertEqual(run(layout, look_and_leave_settings), first)
        self.assertEqual(first[0][1], {"seeded": False, "policy": "float32"})

    def test_an_earlier_strategy_does_not_make_a_plain_model_warn(self):
        self.assertEqual(run("1x2", keep_alive), run("1x0", fit_on_one_device))
