"""Pickles the call that `launch` sends to its workers, and the results that they send back.

A script's or a notebook's own classes and functions travel out by value, and come back as their
numbers in a list. Copies that came back would replace the originals' methods and attributes.
"""

import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, NamedTuple, TypeAlias

from collective_strategy._shipping import ModuleFile, PicklerKeepingSource, Surroundings
from collective_strategy.cli.inheritance import Inheritance

Definition: TypeAlias = type | types.FunctionType


class Call(NamedTuple):
    """A function, its arguments, and what a worker takes over before calling it."""

    function: Callable[..., object]
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    inheritance: Inheritance


class _CallPickler(PicklerKeepingSource):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.definitions: list[Definition] = []

    def reducer_override(self, value: object) -> object:
        reduced = super().reducer_override(value)
        if isinstance(value, type | types.FunctionType) and reduced is not NotImplemented:
            self.definitions.append(value)  # It cannot be imported, and so goes by value.
        return reduced


def dump_call(call: Call) -> tuple[bytes, list[Definition]]:
    """Returns all that a new process needs to make the call, and the definitions in that."""
    buffer = io.BytesIO()
    pickle.dump(Surroundings.here(ModuleFile.needed_by(call.function)), buffer)
    pickler = _CallPickler(buffer)
    pickler.dump(call)
    # A worker never runs the decorator by which Keras knows a script's own layers.
    keras, definitions = sys.modules.get("keras"), list(pickler.definitions)
    known = keras.saving.get_custom_objects() if keras else {}
    registered = {name: x for name, x in known.items() if ">" in name and x in definitions}
    pickler.dump((definitions, registered))
    return buffer.getvalue(), definitions


def load_call(data: bytes) -> tuple[Call, list[Definition]]:
    """Undoes `dump_call`, and adopts the sender's surroundings."""
    buffer = io.BytesIO(data)
    pickle.load(buffer).adopt()
    unpickler = pickle.Unpickler(buffer)
    call, (definitions, registered) = unpickler.load(), unpickler.load()
    for full_name, each in registered.items():
        package, _, name = full_name.partition(">")
        importlib.import_module("keras").saving.register_keras_serializable(package, name)(each)
    return call, definitions


class _ResultPickler(PicklerKeepingSource):
    def __init__(self, file: BinaryIO, definitions: Sequence[Definition]) -> None:
        super().__init__(file)
        self._definitions = definitions
        self._numbers = {id(each): number for number, each in enumerate(definitions)}

    def persistent_id(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def reducer_override(self, value: object) -> object:
        keras = sys.modules.get("keras")
        if keras and isinstance(value, keras.Layer):
            # Keras pickles a model as a saved file, which has only the names of its classes.
            classes = [type(layer) for layer in value._flatten_layers()]
            own = [x for x in classes if not x.__module__.startswith("keras.")]
            return _load_model, ([*self._definitions, *own], *value.__reduce__())
        if keras and isinstance(value, keras.Variable):  # It may belong to the worker's strategy.
            fields = {"dtype": value.dtype, "trainable": value.trainable, "name": value.name}
            return functools.partial(keras.Variable, **fields), (value.numpy(),)
        if isinstance(value, BaseException) and _has_own_constructor(type(value)):
            return _load_error, (type(value), value.args), vars(value)
        return super().reducer_override(value)


def _load_model(
    custom: Sequence[Definition], load: Callable[..., object], arguments: Sequence[object]
) -> object:
    saving = importlib.import_module("keras").saving
    with saving.custom_object_scope({each.__name__: each for each in custom}):
        return load(*arguments)


def _has_own_constructor(kind: type[BaseException]) -> bool:
    """Pickle would pass such an exception its message, where it expects something else."""
    is_in_python = isinstance(kind.__init__, types.FunctionType)
    return is_in_python and kind.__reduce__ is BaseException.__reduce__


def _load_error(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def dump_result(value: object, definitions: Sequence[Definition]) -> bytes:
    """Pickles a result or an exception, given the definitions that came with the call."""
    buffer = io.BytesIO()
    _ResultPickler(buffer, definitions).dump(value)
    return buffer.getvalue()


def load_result(data: bytes, definitions: Sequence[Definition]) -> object:
    """Undoes `dump_result`, given the definitions that went with the call."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Definition:
            return definitions[number]

    return Unpickler(io.BytesIO(data)).load()
