"""Streams sharded tables into and out of Keras's weights files."""

import operator
from types import EllipsisType

import h5py
import keras
import ml_dtypes
import numpy as np
import numpy.typing as npt
from keras.src.saving import saving_lib
from keras.src.saving.saving_lib import H5IOStore

from collective_strategy.compat.patching import Original
from collective_strategy.embedding import routing, serving
from collective_strategy.embedding.lookups import table_of
from collective_strategy.keras.tables.table_layers import tables_of


def store_by_blocks(original: Original, store: H5IOStore, key: str, value: object) -> None:
    """Makes a weights file take a sharded table block by block, so it is never whole in memory."""
    table = table_of(value)
    if table is None or not serving.is_served():
        return original(store, key, value)
    # Keras stores an empty table, which shows the place, dtype and attributes for the real one.
    original(store, key, table.layout.no_rows())
    entry = store._h5_entry_group
    dtype, attributes = entry[key].dtype, dict(entry[key].attrs)
    del entry[key]
    dataset = entry.create_dataset(key, table.layout.shape, dtype)
    dataset.attrs.update(attributes)
    for start, rows in serving.blocks(table):
        dataset[start : start + len(rows)] = np.asarray(rows).view(dtype)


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
    """Makes a weights file leave a large array on disk if it has the shape of a sharded table."""
    if not getattr(store, "_into_tables", None) or type(store) is not H5IOStore:
        return original(store, key)
    checked = getattr(saving_lib, "safe_get_h5_dataset", operator.getitem)
    dataset = checked(store._h5_entry_group, key)
    lazy = dataset.shape in store._into_tables and dataset.nbytes > routing.BLOCK_BYTES
    return _StoredArray(dataset) if lazy else original(store, key)


def note_tables(
    original: Original,
    saveable: object,
    weights_store: H5IOStore | None,
    *args: object,
    **kwargs: object,
) -> object:
    """Makes loading record the shapes of the model's tables on the store, for `load_lazily`.

    Keras calls it for the model and then for each thing in it, so only the first call counts.
    """
    if weights_store is not None and not hasattr(weights_store, "_into_tables"):
        tables = tables_of(saveable) if hasattr(saveable, "variables") else []
        weights_store._into_tables = {table.layout.shape for table in tables}
    return original(saveable, weights_store, *args, **kwargs)


def never_in_memory(original: Original, model: keras.Model) -> bool:
    """Tells Keras that a model with sharded tables does not fit in memory.

    Keras then keeps a .keras file's weights on disk while it writes or reads them.
    """
    return not tables_of(model) and original(model)
