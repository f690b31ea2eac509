"""The global settings of Keras and TensorFlow that the workers of `launch` take from its caller.

A notebook makes these in its first cell, and they change what a function computes.
"""

import importlib
import sys
from collections.abc import Callable, Mapping
from operator import attrgetter
from types import ModuleType
from typing import NamedTuple


class _Setting(NamedTuple):
    """How to read and write one setting, given its library. Neither may run an op."""

    library: str
    default: object
    read: Callable[[ModuleType], object]
    write: Callable[[ModuleType, object], object]


def _by_names(library: str, default: object, getter: str, setter: str) -> _Setting:
    read, write = attrgetter(getter), attrgetter(setter)
    return _Setting(library, default, lambda x: read(x)(), lambda x, value: write(x)(value))


def _is_deterministic(_: ModuleType) -> bool:
    from collective_strategy.compat import _tf

    return bool(_tf.is_op_determinism_enabled())


def _make_deterministic(_: ModuleType, is_on: object) -> None:
    from collective_strategy.compat import _tf

    _tf.enable_op_determinism() if is_on else _tf.disable_op_determinism()


def _keras_state() -> ModuleType:
    """Keras's own getter would fix the policy, which a later `set_floatx` could then not change."""
    return importlib.import_module("keras.src.backend.common.global_state")


def _unless_implied(policy: object, keras: ModuleType) -> object:
    """Returns None for the policy that follows from `floatx` anyway."""
    return None if getattr(policy, "name", None) == keras.backend.floatx() else policy


_NUMERICS = {"floatx": "float32", "epsilon": 1e-7, "image_data_format": "channels_last"}
_SETTINGS = (
    _Setting("tensorflow", False, _is_deterministic, _make_deterministic),
    _by_names("tensorflow", False, "config.functions_run_eagerly", "config.run_functions_eagerly"),
    _by_names(
        "tensorflow",
        True,
        "config.experimental.tensor_float_32_execution_enabled",
        "config.experimental.enable_tensor_float_32_execution",
    ),
    *(
        _by_names(library, default, f"backend.{name}", f"backend.set_{name}")
        for library in ("keras", "tf_keras")
        for name, default in _NUMERICS.items()
    ),
    *(
        _by_names("keras", None, f"config.{name}", f"config.set_{name}")
        for name in ("max_epochs", "max_steps_per_epoch")
    ),
    _Setting(
        "keras",
        None,
        lambda keras: _unless_implied(_keras_state().get_global_attribute("dtype_policy"), keras),
        lambda _, policy: _keras_state().set_global_attribute("dtype_policy", policy),
    ),
    _Setting(
        "tf_keras",
        None,
        lambda keras: _unless_implied(keras.src.mixed_precision.policy._global_policy, keras),
        lambda keras, policy: keras.mixed_precision.set_global_policy(policy),
    ),
)


def read() -> dict[int, object]:
    """Returns this thread's settings by their numbers, for the libraries that are imported."""
    return {
        number: setting.read(library)
        for number, setting in enumerate(_SETTINGS)
        if (library := sys.modules.get(setting.library))
    }


def write(values: Mapping[int, object]) -> None:
    """Undoes `read`. A library is slow to import, so that is not done just to set its defaults."""
    for number, value in values.items():
        setting = _SETTINGS[number]
        if value != setting.default or setting.library in sys.modules:
            setting.write(importlib.import_module(setting.library), value)
