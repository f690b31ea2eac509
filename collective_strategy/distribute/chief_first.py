"""Runs a block of code on the chief, and only then on the other workers."""

import contextlib
import contextvars
from collections.abc import Iterator

from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.shared_errors import Task
from collective_strategy.distribute import drift, variables

_LABEL = "`chief_first`, which all workers must enter, and in which they cannot work together"
_ADVICE = "The workers run that block at different times, so it must hold no collective."
_entered: contextvars.ContextVar[Group | None] = contextvars.ContextVar("group", default=None)


@contextlib.contextmanager
def chief_first(group: Group) -> Iterator[None]:
    """Runs the block on `group`'s first worker, and then on the others.

    See `CollectiveStrategy.chief_first`.
    """
    if _entered.get() is group:  # The outer block has already put the chief ahead.
        yield
        return
    task, is_chief = Task(group, "in `chief_first`", _LABEL, _ADVICE), group.worker == 0
    with setting(_entered, group), variables.making_apart() as made, task.running():
        if not is_chief:
            task.check_in(None)
        yield
        if is_chief:
            task.check_in(None)
    drift.reconcile(group, made, quietly=True)
