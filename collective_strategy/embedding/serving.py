"""Lets one worker write a file with whole tables in it, while the others supply their rows."""

import contextvars
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from collective_strategy.context_variables import setting
from collective_strategy.embedding.table import ShardedTable, numpy_gives
from collective_strategy.embedding.transfer import TableTransfer

_served: contextvars.ContextVar[Any] = contextvars.ContextVar("served", default=None)


def workers_by_path(transfer: TableTransfer, path: Any) -> list[list[int]]:
    """The ranks that named each of the paths."""
    path = os.fsdecode(path)
    named: dict[str, list[int]] = {}
    for rank, each in enumerate(
        transfer.check_in(path if "://" in path else os.path.realpath(path))
    ):
        named.setdefault(each, []).append(rank)
    return list(named.values())


def write_with_peers(transfer: TableTransfer, writer: int, write: Callable[[], Any]) -> Any:
    """Calls `write` on the writer, where `blocks` then works."""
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
    return _served.get() is not None


def blocks(table: ShardedTable) -> Iterator[tuple[int, tf.Tensor]]:
    """Yields the whole table's rows in order, each block with its first id."""
    transfer = _served.get()
    transfer.check_in(table.number)
    return transfer.read_blocks(table, [transfer.rank])
