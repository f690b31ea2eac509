"""Makes one worker's exception every worker's, so that none is left waiting for it.

A worker sends a *report* where the others expect a message: either that message, or its error.
"""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

import tensorflow as tf

from collective_strategy.cross_device.workers import exchange_now
from collective_strategy.errors import blame, disagreement, fault_of

if TYPE_CHECKING:
    from collective_strategy.cross_device.group import Group

_Json = TypeVar("_Json")
_SUCCESS, _FAILURE = b"+", b"-"


def report(outcome: bytes | BaseException) -> bytes:
    """Encodes this worker's message, or the error that it got instead, for `open_reports`."""
    if isinstance(outcome, bytes):
        return _SUCCESS + outcome
    message = outcome.message if isinstance(outcome, tf.errors.OpError) else str(outcome)
    types = [(each.__module__, each.__qualname__) for each in type(outcome).__mro__]
    return _FAILURE + json.dumps([types, message]).encode()


def open_reports(
    reports: Iterable[tuple[int, bytes]], failed_to: str, as_type: type[Exception] | None = None
) -> list[bytes]:
    """Returns the messages in the workers' reports, or raises the first error among them.

    Args:
        reports: Each with its worker's rank.
        failed_to: What follows the rank in the error's text, such as "could not save".
        as_type: The type to raise. By default the original's, or else its nearest base that
            exists here and takes just a message.
    """
    messages = []
    for worker, each in reports:
        if each.startswith(_FAILURE):
            types, message = json.loads(each[1:])
            error = _like(types, f"rank {worker} {failed_to}", message, as_type)
            raise blame(error, "raised", worker)
        messages.append(each[1:])
    return messages


def _like(
    types: list[list[str]], context: str, message: str, as_type: type[Exception] | None
) -> BaseException:
    """Makes an error of the first of `types` that it can. No module is imported for that."""
    if as_type:
        return as_type(f"{context}: {message}")
    for module, name in types:
        kind = getattr(sys.modules.get(module), name, None)
        if isinstance(kind, type) and issubclass(kind, BaseException):
            original = "" if name == types[0][1] else f"{types[0][1].rpartition('.')[2]}: "
            before = (None, None) if issubclass(kind, tf.errors.OpError) else ()
            with contextlib.suppress(Exception):  # It takes other arguments.
                return kind(*before, f"{context}: {original}{message}")
    return RuntimeError(f"{context}: {message}")


class Task:
    """Work that all workers do together. They hear of a failure the next time that they check in.

    Args:
        description: What a worker is doing, to follow "rank 1 is", such as "saving a table".
        label: Compared between the workers, as for any collective.
        advice: Added to the error if a worker is doing something else, or is lost.
    """

    def __init__(self, group: "Group", description: str, label: str, advice: str) -> None:
        self.group = group
        self._description, self._label, self._advice = description, label, advice

    def check_in(self, value: _Json) -> list[_Json]:
        """Returns every worker's JSON value, or raises the error that one of them has got."""
        try:
            reports = exchange_now(self.group, report(json.dumps(value).encode()), self._label)
        except tf.errors.OpError as error:
            context = f"rank {self.group.worker} is {self._description}. {self._advice}"
            explained = type(error)(None, None, f"{context} {error.message}")
            raise blame(explained, error.cause, error.worker) from None
        by_worker = zip(self.group.workers, reports, strict=True)
        return list(map(json.loads, open_reports(by_worker, f"failed while {self._description}")))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Checks in as the block begins and ends. An exception in it is raised on all workers."""
        first, *others = self.check_in(self._description)
        for worker, theirs in zip(self.group.workers[1:], others, strict=True):
            if theirs != first:
                leader = self.group.workers[0]
                raise disagreement(
                    worker, f"rank {leader} is {first}, but rank {worker} is {theirs}."
                )
        try:
            yield
        except (Exception, SystemExit) as error:
            self._share(error)
            raise
        self.check_in(None)

    def _share(self, error: BaseException) -> None:
        """Tells the other workers, unless a collective or an inner task has told them."""
        if fault_of(error) or vars(error).get("_is_shared"):
            return
        vars(error)["_is_shared"] = True
        with contextlib.suppress(tf.errors.OpError):
            exchange_now(self.group, report(error), self._label)
