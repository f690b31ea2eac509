"""Makes a distributed dataset of staged rows look like one of the rows themselves.

The dataset, its iterator and their Optionals each wrap their counterpart on the host. Only the
call that hands rows to the user opens them, so no loop or branch before it can move them.
"""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input import per_replica
from collective_strategy.distribute.input.iterators import BaseIterator
from collective_strategy.distribute.input.staging import Staged, StagedSpec

_Source: TypeAlias = (
    tf.distribute.DistributedDataset | tf.distribute.DistributedIterator | tf.experimental.Optional
)


def unstage(staged: Staged | _tf.values.PerReplica, devices: Sequence[str]) -> Nest:
    """Opens each local replica's rows on its device."""
    if isinstance(staged, Staged):
        return staged.open_on(devices[0])
    return per_replica.values(list(map(Staged.open_on, staged.values, devices)))


def on_host(source: _Source) -> _Source:
    """Returns the dataset or iterator that reads the data: the wrapped one, or else `source`."""
    return source.staged if isinstance(source, _Unstaging) else source


class _Unstaging(tf.__internal__.CompositeTensor):
    """Wraps a dataset, an iterator or an Optional of rows that are staged on `devices`."""

    def __init__(self, staged: _Source, devices: tuple[str, ...]) -> None:
        self.staged = staged
        self.devices = devices

    @property
    def element_spec(self) -> Nest:
        spec = self.staged.element_spec
        if isinstance(spec, StagedSpec):
            return spec.rows_spec
        return per_replica.specs([each.rows_spec for each in spec._value_specs])

    @property
    def _type_spec(self) -> "_Spec":
        return _Spec(type(self).__name__, self.staged._type_spec, self.devices)


# Keras recognises a distributed dataset by this base class.
class UnstagingDataset(_Unstaging, _tf.input_lib.DistributedDataset):
    """Wraps a distributed dataset of staged rows."""

    def __iter__(self) -> "UnstagingIterator":
        with tf.device(HOST):
            return UnstagingIterator(iter(self.staged), self.devices)

    @property
    def cardinality(self) -> int:
        return self.staged.cardinality


class UnstagingIterator(_Unstaging, BaseIterator):
    """Opens each step's staged rows as it returns them."""

    next = BaseIterator.__next__  # TensorFlow's iterator has this name too.

    def serialize(self) -> str:
        return self._with_position().serialize()

    def deserialize(self, string_value: str) -> None:
        self._with_position().deserialize(string_value)

    def _with_position(self) -> BaseIterator:
        if not isinstance(self.staged, BaseIterator):
            raise ValueError("A checkpoint cannot hold an iterator over each worker's own data.")
        return self.staged

    def get_next(self, name: str | None = None) -> Nest:
        with tf.device(HOST):
            staged = self.staged.get_next(name)
        return unstage(staged, self.devices)

    def get_next_as_optional(self) -> "UnstagingOptional":
        with tf.device(HOST):
            return UnstagingOptional(self.staged.get_next_as_optional(), self.devices)


class UnstagingOptional(_Unstaging, tf.experimental.Optional):
    """Opens its staged rows when its value is asked for."""

    def has_value(self, name: str | None = None) -> tf.Tensor:
        with tf.device(HOST):
            return self.staged.has_value(name)

    def get_value(self, name: str | None = None) -> Nest:
        with tf.device(HOST):
            staged = self.staged.get_value(name)
        return unstage(staged, self.devices)


class _Spec(tf.TypeSpec):
    """Describes an `_Unstaging`. It holds the class by name, as a spec takes only plain values."""

    def __init__(self, class_name: str, staged: tf.TypeSpec, devices: tuple[str, ...]) -> None:
        self._class_name = class_name
        self._staged = staged
        self._devices = devices

    @property
    def value_type(self) -> type[_Unstaging]:
        return _CLASSES[self._class_name]

    def _serialize(self) -> tuple[str, tf.TypeSpec, tuple[str, ...]]:
        return self._class_name, self._staged, self._devices

    @property
    def _component_specs(self) -> tf.TypeSpec:
        return self._staged

    def _to_components(self, value: _Unstaging) -> _Source:
        return value.staged

    def _from_components(self, staged: _Source) -> _Unstaging:
        return self.value_type(staged, self._devices)


_CLASSES = {each.__name__: each for each in _Unstaging.__subclasses__()}
