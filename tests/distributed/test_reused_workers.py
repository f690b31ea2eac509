"""A test on reused workers does not depend on the tests that came before it."""

import os

import keras
import tensorflow as tf
from absl.testing import parameterized

from tests.support.layouts import combinations, run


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


class ReusedWorkersTest(parameterized.TestCase):
    @combinations(layout=["1x0", "2x1"])
    def test_seeds_and_settings_do_not_reach_the_next_test(self, layout):
        first = run(layout, look_and_leave_settings)
        self.assertEqual(run(layout, look_and_leave_settings), first)
        self.assertEqual(first[0][1], {"seeded": False, "policy": "float32"})
