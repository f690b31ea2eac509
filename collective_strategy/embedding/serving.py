"""Lets one worker write a file with whole tables in it, while the others supply their rows."""

import contextvars
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

import tensorflow as tf

from collective_strategy.context_variables import setting
from collective_strategy.embedding.table import ShardedTable
from collective_strategy.embedding.transfer import TableTransfer
from collective_strategy.embedding.views import numpy_gives

_Result = TypeVar("_Result")
_served: contextvars.ContextVar[TableTransfer | None] = contextvars.ContextVar(
    "served", default=None
)


def workers_by_path(transfer: TableTransfer, path: str | os.PathLike[str]) -> list[list[int]]:
    """Returns, for each path that any worker gave, the ranks that gave it. All must call it."""
    path = os.fsdecode(path)
    named: dict[str, list[int]] = {}
    for rank, each in enumerate(
        transfer.check_in(path if "://" in path else os.path.realpath(path))
    ):
        named.setdefault(each, []).append(rank)
    return list(named.values())


def write_with_peers(
    transfer: TableTransfer, writer: int, write: Callable[[], _Result]
) -> _Result | None:
    """Calls `write` on the worker `writer`, while the others supply what it asks of `blocks`.

    Returns the result of `write` on the writer, and None on the others.
    """
    if transfer.rank != writer:
        while (number := transfer.check_in(None)[writer]) is not None:
            for _ in transfer.read_blocks(
                ShardedTable.numbered(transfer.strategy, number), [writer]
            ):
                pass
        return None
    with setting(_served, transfer), numpy_gives(lambda table: table):
        result = write()
    transfer.check_in(None)
    return result


def is_served() -> bool:
    """Whether the caller is the writer in `write_with_peers`."""
    return _served.get() is not None


def blocks(table: ShardedTable) -> Iterator[tuple[int, tf.Tensor]]:
    """Yields the whole table's rows in order, each block with its first id."""
    transfer = _served.get()
    assert transfer is not None, "Only the writer in `write_with_peers` is served."
    transfer.check_in(table.number)
    return transfer.read_blocks(table, [transfer.rank])
