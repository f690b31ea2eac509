"""Streams sharded tables and slots into and out of Keras's weights files."""

import contextlib
import contextvars
import operator
from collections.abc import Iterator
from types import EllipsisType
from typing import TypeVar

import h5py
import keras
import ml_dtypes
import numpy as np
import numpy.typing as npt
import tensorflow as tf
from keras.src.saving import saving_lib
from keras.src.saving.saving_lib import H5IOStore

from collective_strategy.compat.patching import Original
from collective_strategy.embedding.lookups import table_of
from collective_strategy.keras.files import full_disk
from collective_strategy.keras.files.parts import all_slots
from collective_strategy.keras.tables.table_layers import tables_of
from collective_strategy.sharding import serving, variable
from collective_strategy.sharding.transfer import Transfer, release_memory
from collective_strategy.sharding.variable import ShardedVariable, sharded_value

_Assigned = TypeVar("_Assigned")
# Set while every worker writes a file of its own, and so reads the same slots.
side_by_side: contextvars.ContextVar[Transfer | None] = contextvars.ContextVar(
    "side_by_side", default=None
)


def _sharded_in(model: keras.Model) -> list[ShardedVariable]:
    return [*tables_of(model), *(all_slots(model) if isinstance(model, keras.Layer) else ())]


def assign(original: Original, target: keras.Variable, value: _Assigned) -> _Assigned:
    """Passes a value straight to a sharded variable, where Keras would make a tensor of it all."""
    sharded, source = sharded_value(target), table_of(value)
    if sharded is None:
        return original(target, value)
    sharded.assign(value if source is None else source)
    return value


def store_by_blocks(original: Original, store: H5IOStore, key: str, value: object) -> None:
    """Makes a weights file take a sharded variable block by block, so it is never whole."""
    sharded = sharded_value(value)
    if sharded is None or not (sharded.sharding or serving.is_served()):
        return original(store, key, value)
    # Keras stores an empty one, which shows the place, dtype and attributes for the real one.
    original(store, key, tf.zeros([0, *sharded.shape[1:]], sharded.dtype))
    entry = store._h5_entry_group
    dtype, attributes = entry[key].dtype, dict(entry[key].attrs)
    del entry[key]
    dataset = entry.create_dataset(key, tuple(sharded.shape), dtype)
    dataset.attrs.update(attributes)
    with _reading(sharded) as blocks:
        for start, rows in blocks:
            dataset[start : start + len(rows)] = np.asarray(rows).view(dtype)
            full_disk.raise_if_failed()


def store_whole(original: Original, store: H5IOStore, key: str, value: object) -> None:
    """Makes a file with `max_shard_size`, which takes a slot whole, read it through `_reading`."""
    if side_by_side.get() and (sharded := sharded_value(value)) is not None:
        with _reading(sharded) as blocks:
            value = np.concatenate([rows for _, rows in blocks])
    original(store, key, value)


def _reading(
    sharded: ShardedVariable,
) -> contextlib.AbstractContextManager[Iterator[tuple[int, tf.Tensor]]]:
    """Does `serving.reading`. Workers that write side by side hear of a failure at each block."""

    def blocks(transfer: Transfer) -> Iterator[tuple[int, tf.Tensor]]:
        for block in sharded.blocks():
            yield block.start, sharded.fetch_blocks(transfer.check_in([block.start, block.stop]))
            release_memory()

    transfer = side_by_side.get()
    return contextlib.nullcontext(blocks(transfer)) if transfer else serving.reading(sharded)


class _StoredArray:
    """Wraps an array in a weights file, and reads it only when it is sliced or converted."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.shape = dataset, dataset.shape
        is_bfloat16 = dataset.attrs.get("dtype") == "bfloat16"
        self.dtype = np.dtype(ml_dtypes.bfloat16) if is_bfloat16 else dataset.dtype

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        return self._dataset[rows].view(self.dtype)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def load_lazily(
    original: Original, store: H5IOStore, key: str
) -> np.ndarray | h5py.Dataset | _StoredArray:
    """Makes a weights file leave a large array on disk if a sharded variable has its shape."""
    if not getattr(store, "_sharded_shapes", None) or type(store) is not H5IOStore:
        return original(store, key)
    checked = getattr(saving_lib, "safe_get_h5_dataset", operator.getitem)
    dataset = checked(store._h5_entry_group, key)
    lazy = dataset.shape in store._sharded_shapes and dataset.nbytes > variable.BLOCK_BYTES
    return _StoredArray(dataset) if lazy else original(store, key)


def note_shapes(
    original: Original,
    saveable: object,
    weights_store: H5IOStore | None,
    *args: object,
    **kwargs: object,
) -> object:
    """Makes loading record the shapes of the model's sharded variables, for `load_lazily`.

    Keras calls it for the model and then for each thing in it, so only the first call counts.
    """
    if weights_store is not None and not hasattr(weights_store, "_sharded_shapes"):
        sharded = _sharded_in(saveable) if hasattr(saveable, "variables") else []
        weights_store._sharded_shapes = {tuple(each.shape) for each in sharded}
    return original(saveable, weights_store, *args, **kwargs)


def never_in_memory(original: Original, model: keras.Model) -> bool:
    """Tells Keras that a model with sharded variables does not fit in memory.

    Keras then keeps a .keras file's weights on disk while it writes or reads them.
    """
    return not _sharded_in(model) and original(model)
