"""Streams sharded tables into and out of Keras's weights files."""

import operator
from typing import Any

import ml_dtypes
import numpy as np
from keras.src.saving import saving_lib

from collective_strategy.compat.patching import Original
from collective_strategy.embedding import routing, serving
from collective_strategy.embedding.lookups import table_of
from collective_strategy.keras.tables.table_layers import tables_of


def store_by_blocks(original: Original, store: Any, key: str, value: Any) -> None:
    table = table_of(value)
    if table is None or not serving.is_served():
        return original(store, key, value)
    # Keras stores a table of no rows, which shows where and how, and that is then replaced.
    original(store, key, table.layout.no_rows())
    group = store._h5_entry_group
    dtype, attributes = group[key].dtype, dict(group[key].attrs)
    del group[key]
    dataset = group.create_dataset(key, table.layout.shape, dtype)
    dataset.attrs.update(attributes)
    for start, rows in serving.blocks(table):
        dataset[start : start + len(rows)] = np.asarray(rows).view(dtype)


class _StoredArray:
    """Is read only when it is sliced or converted."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape = dataset, dataset.shape
        is_bfloat16 = dataset.attrs.get("dtype") == "bfloat16"
        self.dtype = np.dtype(ml_dtypes.bfloat16) if is_bfloat16 else dataset.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self._dataset[rows].view(self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def load_lazily(original: Original, store: Any, key: str) -> Any:
    if not getattr(store, "_into_tables", None) or type(store) is not saving_lib.H5IOStore:
        return original(store, key)
    checked = getattr(saving_lib, "safe_get_h5_dataset", operator.getitem)
    dataset = checked(store._h5_entry_group, key)
    lazy = dataset.shape in store._into_tables and dataset.nbytes > routing.BLOCK_BYTES
    return _StoredArray(dataset) if lazy else original(store, key)


def note_tables(
    original: Original, saveable: Any, weights_store: Any, *args: Any, **kwargs: Any
) -> Any:
    """Called for the model, and then for each thing in it."""
    if weights_store is not None and not hasattr(weights_store, "_into_tables"):
        tables = tables_of(saveable) if hasattr(saveable, "variables") else []
        weights_store._into_tables = {table.layout.shape for table in tables}
    return original(saveable, weights_store, *args, **kwargs)


def never_in_memory(original: Original, model: Any) -> bool:
    """Keras then keeps a .keras file's weights on disk while it writes or reads them."""
    return not tables_of(model) and original(model)
