"""Ranks and sizes that a graph reads as it runs, so that its trace outlives a regrouping."""

from collections.abc import Hashable, Mapping

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cross_device.library import raw_ops

_by_publisher: dict[Hashable, Mapping[str, int]] = {}


def publish(publisher: Hashable, numbers: Mapping[str, int]) -> None:
    """Replaces the numbers that `publisher` has given before."""
    _by_publisher[publisher] = numbers
    native._set_live_ranks({key: n for each in _by_publisher.values() for key, n in each.items()})


def read(key: str, if_missing: str, name: str | None = None) -> tf.Tensor:
    """Returns an op that gives the number now published as `key`, or fails with `if_missing`."""
    return raw_ops.collective_strategy_live_rank(key=key, if_missing=if_missing, name=name)
