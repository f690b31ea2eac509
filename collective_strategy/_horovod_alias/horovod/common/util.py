"""Offers the helpers with which libraries ask Horovod what it supports."""

import itertools
from collections.abc import Sequence
from typing import TypeVar

import tensorflow as tf
from packaging.version import Version

from collective_strategy.horovod import ccl_built, ddl_built, gloo_built, mpi_built, nccl_built

__all__ = [
    "ccl_built",
    "ddl_built",
    "extension_available",
    "gloo_built",
    "gpu_available",
    "is_version_greater_equal_than",
    "mpi_built",
    "nccl_built",
    "split_list",
]

_Item = TypeVar("_Item")


def extension_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Returns whether `horovod.<ext_base_name>` can be imported. `verbose` is ignored."""
    return ext_base_name in ("tensorflow", "keras")


def gpu_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Returns whether that framework is supported and finds a GPU. `verbose` is ignored."""
    return extension_available(ext_base_name) and bool(tf.config.list_physical_devices("GPU"))


def is_version_greater_equal_than(ver: str, target: str) -> bool:
    """Returns whether the version `ver` is `target` or a later one."""
    return Version(ver) >= Version(target)


def split_list(l: Sequence[_Item], n: int) -> list[Sequence[_Item]]:  # noqa: E741
    """Cuts `l` into `n` parts in order. The first parts take the remainder."""
    size, extra = divmod(len(l), n)
    ends = [part * size + min(part, extra) for part in range(n + 1)]
    return [l[begin:end] for begin, end in itertools.pairwise(ends)]
