"""Loads one worker's batches of one pass over a PyDataset, with its threads or processes."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import keras
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from collective_strategy.cross_device.values import Nest

ENDLESS = range(2**62)


def order_of_pass(adapter: PyDatasetAdapter) -> Sequence[int]:
    """Returns the indices that Keras would load in the pass that begins now."""
    if adapter.py_dataset.num_batches is None:
        return ENDLESS
    of_indices = copy.copy(adapter)
    indices = range(adapter.py_dataset.num_batches)
    of_indices.py_dataset, of_indices._standardize_batch = _Part(indices, indices), int
    return list(of_indices._finite_generator())


class _Part(keras.utils.PyDataset):
    """The batches of `whole` that have the given indices."""

    def __init__(
        self, whole: keras.utils.PyDataset | range, indices: Sequence[int], **pool: int
    ) -> None:
        super().__init__(**pool)
        self._whole, self._indices = whole, indices

    @property
    def num_batches(self) -> int | None:
        return None if len(self._indices) > len(ENDLESS) ** 0.5 else len(self._indices)

    def __getitem__(self, position: int) -> Nest:
        return self._whole[self._indices[position]]


class Loader:
    """Loads batches by their position in `order`, and those at `own` positions ahead of time.

    Args:
        loaded: Batches that have been loaded already, by position.
        lock: Is held while the dataset's `__getitem__` or hooks are called from here.
        watch: Returns a context to load a batch in.
    """

    def __init__(
        self,
        adapter: PyDatasetAdapter,
        order: Sequence[int],
        own: range,
        loaded: dict[int, "Future[Nest]"],
        lock: threading.Lock,
        watch: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._watch = watch
        self._adapter, self._order, self._loaded, self._lock = adapter, order, loaded, lock
        self._coming = own[1:] if own and own[0] in loaded else own
        self._pool: tuple[PyDatasetAdapter, Iterator[Nest]] | None = None

    def load(self, position: int) -> Nest:
        with self._lock:
            if position in self._loaded:
                return self._loaded.pop(position).result()
            if not (self._coming and position == self._coming[0]):
                return self._adapter._standardize_batch(
                    self._adapter.py_dataset[self._order[position]]
                )
            self._pool = self._pool or self._start_pool()
            self._coming = self._coming[1:]
            with self._watch():
                return next(self._pool[1])

    def pause(self) -> None:
        """Drops what was loaded ahead, since the dataset is about to change. Hold the lock."""
        if self._pool:
            self._pool[0].on_epoch_end()
        self._pool = None

    def _start_pool(self) -> tuple[PyDatasetAdapter, Iterator[Nest]]:
        """Has Keras load the coming batches, in whichever way the dataset's settings ask for."""
        whole, coming = self._adapter.py_dataset, self._coming
        names = "workers", "use_multiprocessing", "max_queue_size"
        indices = self._order[coming.start : coming.stop : coming.step]
        part = _Part(whole, indices, **{each: getattr(whole, each) for each in names})
        adapter = PyDatasetAdapter(part, self._adapter.class_weight)
        return adapter, adapter._get_iterator()
