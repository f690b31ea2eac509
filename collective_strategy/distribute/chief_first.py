"""Runs a block of code on the chief, and only then on the other workers."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import tensorflow as tf

from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.launcher import workers_apart
from collective_strategy.cross_device.shared_errors import Task
from collective_strategy.distribute import drift, variables

_LABEL = "`chief_first`"
_ADVICE = "All workers must run that block to its end."
_NO_COLLECTIVES = (
    "This call takes several workers, but they run the block of `chief_first` at different times. "
    "Move it after the block. Training, distributing a dataset and reading a metric are such calls."
)
_entered: contextvars.ContextVar[Group | None] = contextvars.ContextVar("group", default=None)


@contextlib.contextmanager
def chief_first(
    group: Group, after_replacing: Callable[[list[tf.Variable]], None]
) -> Iterator[None]:
    """Runs the block on `group`'s first worker, and then on the others.

    See `CollectiveStrategy.chief_first`.

    Args:
        after_replacing: Is given the variables of the block that have taken the chief's values.
    """
    if _entered.get() is group:  # The outer block has already put the chief ahead.
        yield
        return
    task, is_chief = Task(group, "in `chief_first`", _LABEL, _ADVICE), group.worker == 0
    with setting(_entered, group), variables.making_apart() as made, task.running():
        if not is_chief:
            task.check_in(None)
        with setting(workers_apart, _NO_COLLECTIVES):
            yield
        if is_chief:
            task.check_in(None)
    after_replacing(drift.reconcile(group, made, quietly=True))
