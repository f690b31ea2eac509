"""Compares a script's result under the strategy with its result on one device."""

import pathlib
import sys

import keras
import numpy as np

from tests.support import layouts
from tests.support.processes import ENVIRONMENT

_OLDEST_KERAS = pathlib.Path(sys.prefix) / "oldest-keras"
ON_OLDEST_KERAS = {"PYTHONPATH": f"{_OLDEST_KERAS}:{ENVIRONMENT.get('PYTHONPATH', '.')}"}


def assert_close(found, expected):
    keras.tree.assert_same_structure(found, expected)
    for (path, got), want in zip(
        keras.tree.flatten_with_path(found), keras.tree.flatten(expected), strict=True
    ):
        assert np.shape(got) == np.shape(want), path
        np.testing.assert_allclose(got, want, 1e-4, 1e-5, equal_nan=False, err_msg=str(path))


def assert_matches_one_device(layout, script, *args, **env):
    """The workers must also agree bit for bit."""
    with layouts.running("1x0", script, *args, **env) as reference:
        early = layout.startswith("1x") and reference()  # The same process runs both.
        first, *others = layouts.run(layout, script, *args, **env)
        [expected] = early or reference()
    assert_close(first, expected)
    np.testing.assert_equal(others, [first] * len(others))
