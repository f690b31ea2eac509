"""Keeps the workers' caches apart. TensorFlow lets only one process write the files of a cache."""

import os

import tensorflow as tf

from collective_strategy.distribute.input.pipeline.stages import Stage

CACHES = ("CacheDataset", "CacheDatasetV2")
_in_use: set[bytes] = set()  # An earlier dataset of this process may read these again.


def with_own_files(stage: Stage, rank: int) -> Stage:
    """Has a cache of the whole dataset use files of this rank's, until rank 0's are complete."""
    path = _path(stage)
    if not (path and rank):
        return stage
    own = path + f".rank{rank}".encode()
    if not tf.io.gfile.exists(path + b".index"):
        _in_use.add(own)
        return stage.with_input(1, tf.constant(own))
    if own not in _in_use and tf.io.gfile.exists(own + b".index"):
        folder, name = map(os.fsdecode, os.path.split(own))
        for each in tf.io.gfile.listdir(folder or "."):
            if each == f"{name}.index" or each.startswith(f"{name}.data-"):
                tf.io.gfile.remove(os.path.join(folder, each))
    return stage


def in_slot(stage: Stage, slot: int) -> Stage:
    """Has an elastic job's cache use files of this worker's slot, unless the user's are complete.

    Ranks change there, and a lost worker leaves its lock behind.
    """
    path = _path(stage)
    if not path or tf.io.gfile.exists(path + b".index"):
        return stage
    own = path + f".slot{slot}".encode()
    if own not in _in_use and tf.io.gfile.exists(own + b"_0.lockfile"):
        tf.io.gfile.remove(own + b"_0.lockfile")
    _in_use.add(own)
    return stage.with_input(1, tf.constant(own))


def for_shard(stage: Stage, rank: int, count: int) -> Stage:
    """Gives a cache a place of its own for one worker's share of the rows.

    The user's may hold all rows already, or be read later by someone who expects them.
    """
    if path := _path(stage):
        return stage.with_input(1, tf.constant(path + f".shard{rank}of{count}".encode()))
    if stage.op == "CacheDatasetV2":
        return stage.with_input(2, tf.raw_ops.DummyMemoryCache())
    return stage


def _path(stage: Stage) -> bytes:
    """Returns the path of a cache, which is empty for one in memory and for any other stage."""
    return stage.tensors[-2 if stage.op == CACHES[1] else -1].numpy() if stage.op in CACHES else b""
