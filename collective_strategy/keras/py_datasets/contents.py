"""Digests the data that a PyDataset holds, so that the workers can compare it."""

import hashlib
import os
import zlib
from collections.abc import Collection
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.keras.py_datasets.reach import attributes_of, is_table

_CONTAINERS = list, tuple, dict
_PLAIN = str, bytes, int, float, np.generic, os.PathLike
_DEEPEST_NESTING, _LONGEST_SHAPE = 4, 4
_LARGEST_TO_HASH_AGAIN = 64 << 20
_BYTES_PER_ITEM = 1024  # Going through one item of a list takes about as long as hashing so many.


class _Digest(NamedTuple):
    mark: bytes  # It is empty if there was nothing to digest.
    size: int = 0  # What it cost, in bytes hashed.


class DataDigest:
    """Digests the arrays, tables, lists and dicts among a dataset's attributes and its helpers'."""

    def __init__(self, dataset: keras.utils.PyDataset) -> None:
        self._dataset = dataset
        self._of_large: dict[str, tuple[int, bytes]] = {}
        self._filled: dict[str, tuple[int, int]] = {}  # Each list's id, and its number of items.
        self._scratch: set[str] = set()

    def by_attribute(self) -> dict[str, bytes]:
        found = {name: self._digest(name, value) for name, value in self._candidates().items()}
        return {name: digest for name, digest in found.items() if digest}

    def without_scratch(self, before: dict[str, bytes]) -> dict[str, bytes]:
        """Takes the digests from before a batch was loaded, and drops what is not data.

        Lists and dicts that the first batch changes or leaves empty, or that fill up later, are
        logs and caches. They differ between workers that load different batches. A few numbers are
        a setting, and equal settings are no sign of equal data.
        """
        for name, value in self._candidates().items():
            if not isinstance(value, _CONTAINERS):
                continue
            filled = sum(each is not None for each in _items(value))
            if name in self._filled:
                known_id, known_filled = self._filled[name]
                is_scratch = known_id == id(value) and filled > known_filled
            else:
                has_changed = self._digest(name, value) != before.get(name, b"")
                is_scratch = has_changed or _is_few_numbers(_items(value))
            self._filled[name] = id(value), filled
            if is_scratch:
                self._scratch.add(name)
        return {name: digest for name, digest in before.items() if name not in self._scratch}

    def _candidates(self) -> dict[str, object]:
        found = attributes_of(self._dataset)
        for name, helper in list(found.items()):
            found |= {f"{name}.{inner}": x for inner, x in attributes_of(helper).items()}
        return {name: x for name, x in found.items() if name not in self._scratch}

    def _digest(self, name: str, value: object) -> bytes:
        if isinstance(value, _PLAIN):
            return b""
        known_id, mark = self._of_large.get(name, (0, b""))
        if known_id != id(value):
            mark, size = _digest(value, _DEEPEST_NESTING)
            if size > _LARGEST_TO_HASH_AGAIN:
                self._of_large[name] = id(value), mark
        return mark


def _items(container: Collection[object]) -> list[object]:
    return list(container.values() if isinstance(container, dict) else container)


def _is_few_numbers(values: Collection[object]) -> bool:
    return len(values) <= _LONGEST_SHAPE and all(isinstance(each, int | float) for each in values)


def _digest(value: object, depth: int) -> _Digest:
    """Digests the text, numbers and arrays in `value`. Other objects may print their address."""
    if isinstance(value, _PLAIN):
        content = value if isinstance(value, bytes) else repr(value).encode()
        return _Digest(b"%d" % zlib.crc32(content), len(content) + _BYTES_PER_ITEM)
    if isinstance(value, _CONTAINERS) and depth:
        items = value.items() if isinstance(value, dict) else value
        parts = [_digest(each, depth - 1) for each in list(items)]
        marks = [each.mark for each in parts]
        text = b",".join(sorted(marks) if isinstance(value, dict) else marks)
        mark = hashlib.blake2b(text).digest() if any(marks) else b""
        return _Digest(mark, sum(each.size for each in parts))
    if not _is_array(value):
        return _Digest(b"")
    array = np.asarray(value)
    if array.dtype.hasobject:
        return _digest(list(array.flat), depth)
    memory = np.ascontiguousarray(array).reshape(-1).view("B").data
    return _Digest(b"%d" % zlib.crc32(memory), array.nbytes + _BYTES_PER_ITEM)


def _is_array(value: object) -> bool:
    if isinstance(value, tf.__internal__.EagerTensor):
        return value.dtype.is_numpy_compatible
    return is_table(value) or (isinstance(value, np.ndarray) and not isinstance(value, np.memmap))
