"""Lets several workers write a checkpoint to one path, each through a folder of its own.

TensorFlow names its temporary folder after the path, so they would take each other's files. No
collective is involved, so the chief may still save alone.
"""

import contextlib
import fcntl
import os
import time
import uuid
from collections.abc import Iterator

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import must_not_save
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.sync_on_read import writes_checkpoint
from collective_strategy.logs import warn_once

gfile = tf.io.gfile
_LOCK_SECONDS = 10.0


def save(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    file_prefix: TensorLike,
    options: tf.train.CheckpointOptions | None = None,
) -> tf.Operation | None:
    """Writes a checkpoint beside its place, and then moves its files there.

    The saver in a SavedModel's graph stays as it is, as does one that writes on another task.
    """
    io_device = tf.DeviceSpec.from_string(getattr(options, "experimental_io_device", None) or "")
    is_remote = io_device.job not in (None, "localhost") or _tf.context.context().get_server_def()
    if is_remote or not writes_checkpoint.get():
        return original(saver, file_prefix, options)
    if tf.executing_eagerly() and must_not_save():
        return None
    if not tf.executing_eagerly():
        with tf.device(HOST):
            staged = tf.numpy_function(_stage, [file_prefix], tf.string)
            staged.set_shape([])
        with tf.control_dependencies([original(saver, staged, options)]), tf.device(HOST):
            return tf.numpy_function(_publish, [staged, file_prefix], [])
    prefix = tf.convert_to_tensor(file_prefix).numpy()
    if prefix.startswith(b"ram://"):  # No other process sees it.
        return original(saver, file_prefix, options)
    staged = _stage(prefix)
    try:
        original(saver, staged, options)
        _tf.context.async_wait()
        _publish(staged, prefix)
    except BaseException:
        with contextlib.suppress(tf.errors.OpError):
            gfile.rmtree(os.path.dirname(staged))
        raise
    return None


def _stage(prefix: bytes) -> bytes:
    """Makes a new folder beside `prefix`, and returns the prefix of that name in it."""
    folder, name = os.path.split(prefix)
    staging = os.path.join(folder, f".saving-{uuid.uuid4().hex}".encode())
    gfile.makedirs(staging)
    return os.path.join(staging, name)


def _publish(staged: bytes, prefix: bytes) -> None:
    """Moves the staged files into place. The index goes last, as it makes them a checkpoint."""
    staging, folder = (os.path.dirname(os.fsdecode(each)) for each in (staged, prefix))
    with _one_at_a_time(folder or "."):
        for name in sorted(gfile.listdir(staging), key=lambda each: each.endswith(".index")):
            _move(os.path.join(staging, name), os.path.join(folder, name))
    gfile.rmtree(staging)


def _move(source: str, target: str) -> None:
    if not gfile.isdir(source):
        gfile.rename(source, target, overwrite=True)
        return
    gfile.makedirs(target)  # A registered saver may write folders.
    for name in gfile.listdir(source):
        _move(os.path.join(source, name), os.path.join(target, name))


@contextlib.contextmanager
def _one_at_a_time(folder: str) -> Iterator[None]:
    """Locks a local folder, so that one worker's index does not end up with another's data."""
    with contextlib.ExitStack() as stack:
        try:
            if "://" not in folder:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                _lock(descriptor)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A child may share it.
        except OSError as error:
            warn_once(
                f"A checkpoint's folder cannot be locked ({error.strerror}). Workers that write "
                "to one path there must save equal values."
            )
        yield


def _lock(descriptor: int) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.002)
    return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
