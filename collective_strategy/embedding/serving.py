"""Lets one worker write a file with whole tables in it, while the others supply their rows."""

import contextvars
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from collective_strategy.embedding.table import ShardedTable, numpy_gives, setting
from collective_strategy.embedding.transfer import Team

_served: contextvars.ContextVar[Any] = contextvars.ContextVar("served", default=None)


def workers_by_path(team: Team, path: Any) -> list[list[int]]:
    """The ranks that named each of the paths."""
    path = os.fsdecode(path)
    named: dict[str, list[int]] = {}
    for rank, each in enumerate(team.ask(path if "://" in path else os.path.realpath(path))):
        named.setdefault(each, []).append(rank)
    return list(named.values())


def write_with_peers(team: Team, writer: int, write: Callable[[], Any]) -> Any:
    """Calls `write` on the writer, where `blocks` then works."""
    if team.rank != writer:
        while (number := team.ask()[writer]) is not None:
            for _ in team.read_blocks(ShardedTable.numbered(team.strategy, number), [writer]):
                pass
        return None
    with setting(_served, team), numpy_gives(lambda table: table):
        result = write()
    team.ask()
    return result


def is_served() -> bool:
    return _served.get() is not None


def blocks(table: ShardedTable) -> Iterator[tuple[int, tf.Tensor]]:
    """Yields the whole table's rows in order, each block with its first id."""
    team = _served.get()
    team.ask(table.number)
    return team.read_blocks(table, [team.rank])
