"""Lets code that expects a whole variable see only the rows that a replica or a worker has."""

import contextlib
import contextvars
import dataclasses
from typing import TYPE_CHECKING, TypeAlias

import tensorflow as tf

from collective_strategy.context_variables import setting

if TYPE_CHECKING:
    from collective_strategy.embedding.table import ShardedTable


class _AllOwnRows:
    """The type of `ALL_OWN_ROWS`, the window that shows a replica's whole shard."""


ALL_OWN_ROWS = _AllOwnRows()
Window: TypeAlias = tf.Tensor | _AllOwnRows

current_window: contextvars.ContextVar[Window | None] = contextvars.ContextVar(
    "window", default=None
)


def seen_as(rows: Window) -> contextlib.AbstractContextManager[None]:
    """Makes every table read and update as only these rows of the replica's shard.

    So code that works row by row, as an optimizer's does, runs unchanged on a table and its slots.
    """
    return setting(current_window, rows)


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Holds a copy of a worker's own rows, to assign back later."""

    shape: tf.TensorShape
    shards: list[tf.Tensor]

    @classmethod
    def of(cls, table: "ShardedTable") -> "Snapshot":
        return cls(table.shape, [shard.read_value() for shard in table.values])
