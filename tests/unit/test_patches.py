"""The registry lists every change to TensorFlow and Keras, and an import makes none."""

import inspect
import pkgutil
import sys
import warnings
from unittest import mock

import keras
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, ParityWarning
from collective_strategy.compat import patching
from collective_strategy.compat.patches import PATCHES, Occasion
from tests.support import layouts
from tests.support.processes import ROOT, Workers, run

# Compares every function of TensorFlow's and Keras's modules and classes before and after.
CHANGES = """
import inspect, os, pkgutil, sys
import keras, tensorflow as tf
from tensorflow.python.autograph.core import config

def snapshot():
    modules = [m for n, m in sys.modules.copy().items() if n.startswith(("tensorflow", "keras"))]
    classes = [v for m in modules for v in vars(m).copy().values() if inspect.isclass(v)]
    return {
        (id(owner), name): value
        for owner in modules + classes
        for name, value in vars(owner).copy().items()
        if inspect.isfunction(value)
    }

def changed():
    return [now for key, now in snapshot().items() if before.get(key, now) is not now]

settings = lambda: (dict(os.environ), config.CONVERSION_RULES, sys.excepthook)
before, settings_before = snapshot(), settings()
import collective_strategy
for module in pkgutil.walk_packages(collective_strategy.__path__, "collective_strategy."):
    if not any(part in module.name for part in ("__main__", ".lib", "_horovod_alias.")):
        __import__(module.name)
assert not changed(), changed()
assert settings() == settings_before

from collective_strategy.compat.patching import is_patched
del os.environ["TF_CONFIG"]
with collective_strategy.CollectiveStrategy().embedding_scope():
    assert len(changed()) > 50 and all(map(is_patched, changed()))
"""
ALL = [patch for patches in PATCHES.values() for patch in patches]


def whose_scatter(devices):
    """Only our kernel checks all indices before it changes a row."""
    layouts.make_cpus()
    CollectiveStrategy(devices)
    table = tf.Variable(tf.zeros([4]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        table.scatter_add(tf.IndexedSlices(tf.ones([2]), [0, 9]))
    return "theirs" if table[0] else "ours"


class RegistryTest(parameterized.TestCase):
    def test_importing_changes_nothing_and_each_later_change_is_registered(self):
        two = '{"cluster": {"worker": ["localhost:1", "localhost:2"]}, "task": {"type": "worker", "index": 0}}'  # noqa: E501
        result = run(sys.executable, "-c", CHANGES, env={"TF_CONFIG": two})
        self.assertEqual(result.returncode, 0, result.stderr[-3000:])

    def test_every_patch_fits_and_its_replacement_takes_what_the_original_does(self):
        import tf_keras  # noqa: F401

        self.assertEqual(patching.find_problems(), [])
        for patch in ALL:
            replacement = pkgutil.resolve_name(f"collective_strategy.{patch.replacement}")
            listed, has_more, _ = patch.parameters.partition("...")
            names = [each for each in listed.split(", ") if each not in ("", "params")]
            arguments = ["name"] * patch.takes_name + ["original", *names]
            more = {"another": None} if has_more else {}
            with self.subTest(patch.target):
                inspect.signature(replacement).bind(*arguments, **more)

    def test_every_patch_fits_the_oldest_keras(self):
        code = "import keras; from collective_strategy.compat import patching as p; "
        code += "print(keras.__version__[:4], p.find_problems())"
        env = {"PYTHONPATH": f"{sys.prefix}/oldest-keras"}
        self.assertEqual(run(sys.executable, "-c", code, env=env).stdout, "3.12 []\n")

    @parameterized.parameters(
        (lambda self, inputs, training=None, mask=None, extra=None: 0, False),
        (lambda self, inputs, mask=None, training=None: 0, False),
        (lambda self, x, training=None, mask=None: 0, False),
        (lambda self, *args, **kwargs: 0, True),
    )
    def test_other_parameters_are_refused_before_anything_is_changed(self, function, fits):
        with (
            mock.patch.object(keras.layers.BatchNormalization, "call", function),
            mock.patch.object(patching, "_wrap") as wrap,
        ):
            if fits:
                patching.install(Occasion.STRATEGY)
            else:
                with self.assertRaisesRegex(RuntimeError, r"BatchNormalization\.call\(self, "):
                    patching.install(Occasion.STRATEGY)
        self.assertEqual(wrap.called, fits)

    @parameterized.parameters(("3.11.3", 1), ("3.12.0", 0), ("3.16.9", 0), ("3.17.0.dev2", 1))
    def test_an_untested_keras_is_warned_of_once(self, version, count):
        with (
            mock.patch.object(keras, "__version__", version),
            mock.patch.object(patching, "_wrap"),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            patching.install(Occasion.STRATEGY), patching.install(Occasion.TABLES)
        found = [str(each.message) for each in caught if each.category is ParityWarning]
        self.assertEqual([version in each for each in found], [True] * count)

    def test_doctor_lists_them(self):
        result = run(sys.executable, "-m", "collective_strategy", "doctor", cwd=ROOT)
        self.assertEqual(result.returncode, 0, result.stdout)
        for patch in ALL:
            self.assertIn(f"  {patch.target}\n", result.stdout)

    @parameterized.parameters(
        (["CPU:0"], "1", "theirs"),
        (["CPU:0", "CPU:1"], "1", "ours"),
        (["CPU:0", "CPU:1"], "0", "theirs"),
    )
    def test_scatters_are_replaced_only_where_copies_could_drift(self, devices, setting, whose):
        with Workers(1, {"COLLECTIVE_ORDER_SCATTERS": setting}, forked=True) as worker:
            self.assertEqual(worker.run(whose_scatter, devices), [whose])
