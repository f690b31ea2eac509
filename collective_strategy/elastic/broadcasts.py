"""Broadcasts an object from one worker, whose rank may change or pass to another meanwhile."""

from typing import TypeVar

import tensorflow as tf

from collective_strategy.cross_device.regrouping import Regrouper
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.errors import blame

_Object = TypeVar("_Object")


def broadcast_object(regrouper: Regrouper, value: _Object, root: int) -> _Object:
    """Gives every worker the object of the one that had the rank `root` as it made the call.

    Raises:
        tf.errors.UnavailableError: If that worker is lost. The next may have passed only None.
    """
    group = regrouper.group
    is_root, is_valid = root == group.worker, root in range(group.num_workers)

    def work() -> list[_Object]:
        claims = from_each_worker(group, is_root, "`broadcast_object`")
        if is_valid and not any(claims):
            return []
        return [group.broadcast_object(value, claims.index(True) if any(claims) else root)]

    for result in regrouper.attempt(work):
        return result
    message = f"rank {root} was lost before it had sent its object in `broadcast_object`."
    raise blame(tf.errors.UnavailableError(None, None, message), "left", root)
