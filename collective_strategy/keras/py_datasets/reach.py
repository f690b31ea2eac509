"""Finds the objects that a PyDataset's code can get at."""

import gc
import sys
import types
from collections.abc import Iterator

import keras
import tensorflow as tf

_DEPTH, _LONGEST_LIST_OF_HELPERS = 5, 64
_OPAQUE = types.ModuleType, type, keras.Layer, tf.distribute.Strategy
_LIBRARIES = {"collective_strategy", "keras", "numpy", "pandas", "tensorflow"}
_LIBRARIES |= sys.stdlib_module_names - {"__main__"}


def reachable_from(dataset: keras.utils.PyDataset) -> Iterator[object]:
    """Yields the dataset's attributes, the variables that its methods name, and theirs in turn."""
    seen, level = {id(dataset)}, _parts(dataset)
    for _ in range(_DEPTH):
        level = list({id(each): each for each in level if id(each) not in seen}.values())
        seen.update(map(id, level))
        yield from level
        level = [part for each in level for part in _parts(each)]


def attributes_of(value: object) -> dict[str, object]:
    """Returns the attributes of a helper, such as a transform. A layer or a table is no helper."""
    is_opaque = isinstance(value, _OPAQUE) or tf.is_tensor(value) or is_table(value)
    return {} if is_opaque else dict(getattr(value, "__dict__", {}))


def is_table(value: object) -> bool:
    return type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy")


def _parts(value: object) -> list[object]:
    if isinstance(value, list | tuple | dict):
        items = list(value.values() if isinstance(value, dict) else value)
        return items if len(items) <= _LONGEST_LIST_OF_HELPERS else []
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, types.FunctionType):
        return _named_by(value) if _is_users(value) else []
    if isinstance(value, _OPAQUE):
        return []
    of_classes = [x for each in filter(_is_users, type(value).__mro__) for x in vars(each).values()]
    return [*attributes_of(value).values(), *of_classes]


def _is_users(definition: type | types.FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] not in _LIBRARIES


def _named_by(function: types.FunctionType) -> list[object]:
    """Returns the function's defaults, what it closes over, and the globals that it names."""
    enclosed = gc.get_referents(*function.__closure__ or ())  # A cell may be empty.
    named = map(function.__globals__.get, _names_in(function.__code__))
    return [*(function.__defaults__ or ()), *enclosed, *named]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _names_in(each)
