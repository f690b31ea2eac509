"""Keeps a failed write from HDF5, and raises it from Python instead.

HDF5 cannot close a file that it has failed to write, and later crashes the process on it.
"""

import contextlib
import contextvars
import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import h5py
from keras.src.saving.saving_lib import H5IOStore

from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer


class _File(io.FileIO):
    """A file whose writes seem to succeed. From the first that fails, they are kept in memory.

    Attributes:
        error: Why that one failed.
    """

    def __init__(self, path: str | os.PathLike[str], mode: str) -> None:
        super().__init__(path, mode)
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: "ReadableBuffer") -> int:
        view, start, done = memoryview(data).cast("B"), self.tell(), 0
        with self._noting_error():
            while done < len(view) and not self.error:
                done += super().write(view[done:])
        if self.error:
            self._unwritten.append((start, bytes(view)))
            self.seek(start + len(view))
        return len(view)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        done = 0
        while done < len(view) and (count := super().readinto(view[done:])):
            done += count
        view[done:] = bytes(len(view) - done)
        for place, data in self._unwritten:
            first, end = max(start, place), min(start + len(view), place + len(data))
            if first < end:
                view[first - start : end - start] = data[first - place : end - place]
        self.seek(start + len(view))
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_error():
            super().truncate(size)
        return self.tell() if size is None else size

    def close(self) -> None:
        with self._noting_error():  # A network file system may report it only now.
            super().close()

    @contextlib.contextmanager
    def _noting_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or OSError(error.errno, error.strerror)


_open: contextvars.ContextVar[list[tuple[h5py.File, _File]] | None] = contextvars.ContextVar(
    "open_weights_files", default=None
)


@contextlib.contextmanager
def guarded(path: str) -> Iterator[None]:
    """Closes the weights files that the block writes, and raises an OSError for `path` if it fails.

    Keras leaves a file open after an error.
    """
    files: list[tuple[h5py.File, _File]] = []
    try:
        with setting(_open, files):
            yield
    finally:
        for weights, file in files:
            weights.close()
            file.close()
        if error := next((file.error for _, file in files if file.error), None):
            raise OSError(error.errno, error.strerror, path) from None


def raise_if_failed() -> None:
    """Raises the error of a failed write, before more piles up in memory."""
    for _, file in _open.get() or ():
        if file.error:
            raise file.error


def open_guarded(
    original: Original, store: H5IOStore, path_or_io: object, mode: str | None = None
) -> h5py.File:
    """Makes Keras write a weights file through a `_File`, within `guarded`."""
    files, chosen = _open.get(), mode or store.mode
    is_to_guard = chosen != "r" and not store.archive
    if files is None or not (is_to_guard and isinstance(path_or_io, str | os.PathLike)):
        return original(store, path_or_io, mode)
    raise_if_failed()
    is_new = chosen == "w" or not os.path.exists(path_or_io)
    file = _File(path_or_io, "w+" if is_new else "r+")
    # Keras asks the file for its name, which it would lack if given only the object.
    weights = h5py.File(path_or_io, "w" if is_new else "r+", driver="fileobj", fileobj=file)
    files.append((weights, file))
    return weights


def store_or_raise(original: Original, store: H5IOStore, key: str, value: object) -> None:
    """Makes a weights file raise after the array with which the disk ran full."""
    original(store, key, value)
    raise_if_failed()
