"""Lets one worker use what all hold parts of, while the others supply their parts.

That worker *leads*: it names an object and a method, and then all workers call that method.
"""

import contextlib
import contextvars
import enum
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

import tensorflow as tf

from collective_strategy.context_variables import setting
from collective_strategy.cross_device.direct_calls import roll_call
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.errors import blame
from collective_strategy.sharding.transfer import Transfer, release_memory

if TYPE_CHECKING:
    from collective_strategy.sharding.variable import ShardedVariable

_Result = TypeVar("_Result")
# So long a worker that could also act alone waits for others that make no collective at all.
PATIENCE_SECONDS = 10.0

_served: contextvars.ContextVar[Transfer | None] = contextvars.ContextVar("served", default=None)
_objects: "weakref.WeakKeyDictionary[object, list[weakref.ref[object]]]" = (
    weakref.WeakKeyDictionary()
)


class Helpers(Protocol):
    """The other workers, when they are known to wait for this one, as after Keras's callbacks."""

    def do_all(self, action: str, details: object) -> bool:
        """Returns whether all workers have come for the same action."""

    def do_all_write(self, details: object) -> bool:
        """Returns whether all workers come to make the same write."""

    def helping(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which this worker leads."""


helpers: contextvars.ContextVar[Helpers | None] = contextvars.ContextVar("helpers", default=None)


class Company(enum.Enum):
    """Who takes part in a worker's use of something that all hold parts of."""

    ALL = enum.auto()  # Every worker does the same.
    FOLLOWERS = enum.auto()  # The others do what this worker asks.
    NONE = enum.auto()


def register(strategy: GroupStrategy, shared: object) -> int:
    """Numbers an object that all workers make at this point, so that a leader can name it."""
    known = _objects.setdefault(strategy.extended, [])
    known.append(weakref.ref(shared))
    return len(known) - 1


def do_all(strategy: GroupStrategy, purpose: str, patience: float | None = None) -> bool:
    """Returns whether all workers have come here. Those that have not are left undisturbed."""
    if strategy.group.num_workers == 1:
        return True
    if waiting := helpers.get():
        return waiting.do_all("sharded", purpose)
    return roll_call(strategy.group.launchers, purpose, patience)


@contextlib.contextmanager
def company(
    strategy: GroupStrategy, purpose: str, patience: float | None = None
) -> Iterator[Company]:
    """Finds out who will take part in the block, and gets the others to help if they can."""
    if is_served():
        yield Company.FOLLOWERS
    elif do_all(strategy, purpose, patience):
        yield Company.ALL
    elif waiting := helpers.get():
        with waiting.helping():
            yield Company.FOLLOWERS
    else:
        yield Company.NONE


def needs_all_workers(strategy: GroupStrategy, task: str) -> ValueError:
    """Returns the error for a worker that is without the others in work on an optimizer."""
    message = (
        f"rank {strategy.group.worker} is {task}, but not all workers are. With "
        "shard_optimizer=True each holds only its own part of the optimizer's state, so all "
        "workers must make this call. One worker can still call `save_weights` or `export` alone."
    )
    return blame(ValueError(message), "mismatch", strategy.group.worker)


def workers_by_path(transfer: Transfer, path: str | os.PathLike[str]) -> list[list[int]]:
    """Returns, for each path that any worker gave, the ranks that gave it. All must call it."""
    path = os.fsdecode(path)
    named: dict[str, list[int]] = {}
    for rank, each in enumerate(
        transfer.check_in(path if "://" in path else os.path.realpath(path))
    ):
        named.setdefault(each, []).append(rank)
    return list(named.values())


def write_with_peers(
    transfer: Transfer, writer: int, write: Callable[[], _Result]
) -> _Result | None:
    """Calls `write` on the worker `writer`, which leads. Returns its result there, else None."""
    if transfer.rank != writer:
        follow(transfer, writer)
        return None
    with leading(transfer):
        result = write()
    dismiss(transfer)
    return result


def leading(transfer: Transfer) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which this worker may `ask`. The others must be in `follow`."""
    return setting(_served, transfer)


def dismiss(transfer: Transfer) -> None:
    """Lets the other workers return from `follow`."""
    transfer.check_in(None)


def follow(transfer: Transfer, leader: int) -> None:
    """Makes the calls that the worker `leader` asks for, until it dismisses this one."""
    while request := transfer.check_in(None)[leader]:
        number, method, arguments = request
        shared = _objects[transfer.strategy.extended][number]()
        assert shared is not None, f"This worker has dropped its sharded object number {number}."
        getattr(shared, method)(*arguments)
        release_memory()


def is_served() -> bool:
    """Whether this worker leads."""
    return _served.get() is not None


def ask(number: int, method: str, *arguments: object) -> None:
    """Has the followers, if there are any, call a method of the object with this number.

    The caller must then make that call too. The arguments travel as JSON.
    """
    if transfer := _served.get():
        transfer.check_in([number, method, arguments])


@contextlib.contextmanager
def reading(variable: "ShardedVariable") -> Iterator[Iterator[tuple[int, tf.Tensor]]]:
    """Yields the whole variable's blocks of rows in order, each with its first row's number.

    Raises:
        ValueError: If the other workers neither do the same nor can help.
    """
    strategy = variable.distribute_strategy

    def blocks(readers: range) -> Iterator[tuple[int, tf.Tensor]]:
        for block in variable.blocks():
            bounds = block.start, block.stop
            wanted = [
                bounds if rank in readers else (0, 0) for rank in range(strategy.group.num_workers)
            ]
            ask(variable.number, "fetch_blocks", wanted)
            yield block.start, variable.fetch_blocks(wanted)
            release_memory()

    with company(strategy, f"reading sharded variable {variable.number}") as present:
        if present is Company.NONE:
            raise needs_all_workers(strategy, f"reading or saving {variable!r}")
        own = range(strategy.group.worker, strategy.group.worker + 1)
        yield blocks(range(strategy.group.num_workers) if present is Company.ALL else own)
