"""Gives each worker's profile a file of its own.

TensorFlow names a profile by the host and the second, so workers of one host would overwrite each
other's. TensorBoard takes a file's name for that of a host, and so lists each rank as one.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.regrouping import may_have_peers
from collective_strategy.keras.fit import calls
from collective_strategy.keras.fit.progress import Logs

_SUFFIX = ".xplane.pb"


class _Session(NamedTuple):
    staging: tempfile.TemporaryDirectory[str]
    logdir: str
    rank: int


_running: list[_Session] = []  # TensorFlow allows a process one at a time.


def start(original: Original, logdir: str, options: object = None) -> None:
    """Starts the profiler on a temporary folder, if this worker is one of several."""
    rank = next((each.rank for each in calls.strategies if may_have_peers(each.group)), None)
    if rank is None:
        return original(logdir, options)
    session = _Session(tempfile.TemporaryDirectory(prefix="profile-"), os.fsdecode(logdir), rank)
    original(session.staging.name, options)
    _running[:] = [session]


def stop(original: Original, save: bool = True) -> None:
    """Stops the profiler, and moves what it wrote to the folder that `start` was given."""
    if not _running:
        return original(save)
    session = _running.pop()
    with session.staging as staging:
        original(save)
        for file in filter(Path.is_file, Path(staging).rglob("*")):
            name = str(file.relative_to(staging)).replace(_SUFFIX, f"-rank{session.rank}{_SUFFIX}")
            target = os.path.join(session.logdir, name)
            tf.io.gfile.makedirs(os.path.dirname(target))
            tf.io.gfile.copy(file, target, overwrite=True)


class ProfileOnly(keras.callbacks.Callback):
    """Profiles the batches that a TensorBoard callback names, where another worker has its logs."""

    def __init__(self, board: keras.callbacks.TensorBoard) -> None:
        super().__init__()
        self._board, self._batches = board, 0
        self._step: tf.profiler.experimental.Trace | None = None

    @classmethod
    def in_place_of(cls, callback: keras.callbacks.Callback) -> list["ProfileOnly"]:
        """Returns one if the callback would profile, and else none."""
        profiles = isinstance(callback, keras.callbacks.TensorBoard) and callback._should_trace
        return [cls(callback)] if profiles else []

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._batches += 1
        if self._batches == self._board._start_batch:
            self._board._start_profiler(os.path.join(self._board.log_dir, "train"))
        if self._board._profiler_started:  # TensorBoard finds the steps by this name.
            self._step = tf.profiler.experimental.Trace("Profiled batch", step_num=batch)
            self._step.__enter__()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._step:
            self._step.__exit__(None, None, None)
            self._step = None
        if self._batches >= self._board._stop_batch:
            self._board._stop_profiler()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._board._stop_profiler()
