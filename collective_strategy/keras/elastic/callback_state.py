"""Copies what a worker's callbacks have learned during training to those of a newcomer.

That is every attribute that holds data, and has changed since the callback was first used. The rest
are its settings, which may differ from worker to worker on purpose.
"""

import collections
import contextlib
import hashlib
import io
import pickle
import weakref
from typing import TypeAlias, cast

import keras
import tensorflow as tf

from collective_strategy.distribute.handover import Variables
from collective_strategy.keras.context import tf_variable

_Key: TypeAlias = tuple[str, int]  # A callback's class, and how many of that class precede it.
_State: TypeAlias = tuple[dict[str, bytes], object]  # Its attributes, and its variables.
_NOT_DATA = (
    *(keras.Layer, keras.Optimizer, keras.Metric, keras.Variable, keras.callbacks.Callback),
    *(keras.utils.PyDataset, tf.Variable, tf.Module, tf.data.Dataset, tf.distribute.Strategy),
)
# A digest of each attribute as it was at first, by the `id` of its callback.
_at_first: dict[int, dict[str, bytes]] = {}


class CallbackStates:
    """The `Keeper` of the callbacks of one list. It must be made before they get any event."""

    def __init__(self, callbacks: keras.callbacks.CallbackList) -> None:
        self._callbacks = callbacks
        for each in self._by_key().values():
            if id(each) not in _at_first:
                _at_first[id(each)] = {name: _digest(x) for name, x in _data_of(each).items()}
                weakref.finalize(each, _at_first.pop, id(each))

    def _by_key(self) -> dict[_Key, keras.callbacks.Callback]:
        found, counts = {}, collections.Counter[str]()
        pending = list(self._callbacks.callbacks)
        while pending:
            each = pending.pop(0)
            if isinstance(each, keras.callbacks.CallbackList):
                pending[:0] = each.callbacks
            elif not isinstance(each, keras.callbacks.ProgbarLogger):
                name = type(each).__qualname__
                found[name, counts[name]] = each
                counts[name] += 1
        return found

    def export(self) -> object:
        return {
            key: (_changes_of(x), _variables_of(x).export()) for key, x in self._by_key().items()
        }

    def load(self, exported: object) -> None:
        states = cast(dict[_Key, _State], exported)
        for key, callback in self._by_key().items():
            attributes, values = states.get(key, ({}, None))
            for name, data in attributes.items():
                _set(callback, name, pickle.loads(data))
            if (variables := _variables_of(callback)).fits(cast(list, values or [])) and values:
                variables.load(values)


class _DataPickler(pickle.Pickler):
    def persistent_id(self, obj: object) -> None:
        if isinstance(obj, _NOT_DATA):
            raise TypeError(f"A {type(obj).__name__} is not data.")


def _data_of(callback: keras.callbacks.Callback) -> dict[str, bytes]:
    """Pickles each attribute that is data, which open files and functions are not."""
    found = {}
    for name, value in vars(callback).items():
        with contextlib.suppress(Exception), io.BytesIO() as file:
            _DataPickler(file).dump(value)
            found[name] = file.getvalue()
    return found


def _changes_of(callback: keras.callbacks.Callback) -> dict[str, bytes]:
    first = _at_first.get(id(callback), {})
    return {name: x for name, x in _data_of(callback).items() if _digest(x) != first.get(name)}


def _digest(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()


def _variables_of(callback: keras.callbacks.Callback) -> Variables:
    """Returns those that its attributes are, or list."""
    held = (x if isinstance(x, list | tuple) else [x] for _, x in sorted(vars(callback).items()))
    values = (tf_variable(each) for listed in held for each in listed)
    return Variables([each for each in values if isinstance(each, tf.Variable)])


def _set(callback: keras.callbacks.Callback, name: str, value: object) -> None:
    """Fills a list or a dict in place, since the program may have another name for it."""
    own = vars(callback).get(name)
    if isinstance(own, list) and isinstance(value, list):
        own[:] = value
    elif isinstance(own, dict) and isinstance(value, dict):
        own.clear()
        own.update(value)
    else:
        vars(callback)[name] = value
