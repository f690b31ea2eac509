"""Finds variables whose copies differ between the replicas, and gives them rank 0's values."""

import functools
import itertools
import weakref
from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import attempt
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.handover import Variables
from collective_strategy.distribute.mirrored import LikePlainVariable, MirroredVariable
from collective_strategy.errors import disagreement
from collective_strategy.logs import warn_once

_LABEL = "the state of the model"
_RUN_BYTES = 64 << 20  # So much of a GPU's variables is in host memory at a time.
_reported: "weakref.WeakSet[Group]" = weakref.WeakSet()  # Each warns of drift once.


def reconcile(
    group: Group, variables: Sequence[tf.Variable], quietly: bool = False
) -> list[tf.Variable]:
    """Gives rank 0's value to each variable whose copies differ, and returns those variables.

    All workers must call it. Variables that are meant to differ, such as a metric's or a sharded
    table, are left out. Unless `quietly`, rank 0 warns the first time.

    Raises:
        ValueError: If the workers' variables differ in number, shape or dtype.
    """
    variables = [
        each
        for each in variables
        if isinstance(each, MirroredVariable) or not isinstance(each, LikePlainVariable)
    ]
    is_new = [_pop_is_new(each) for each in variables]
    # On a single worker, only a thread that is `alone` can make the copies differ.
    if group.num_workers == 1 and not quietly:
        return []
    compare = functools.partial(_compare, group, variables, is_new, quietly)
    return [variables[index] for index in attempt(group, compare, Variables(variables))]


def _compare(
    group: Group, variables: Sequence[tf.Variable], is_new: list[bool], quietly: bool
) -> list[int]:
    """Does the work of `reconcile`, and returns the indices of the variables that differed."""
    kinds = [f"{each.dtype.name} {each.shape}" for each in variables]
    own = [kinds, [_fingerprint(variables, index) for index in range(len(group.devices))]]
    everyone = from_each_worker(group, own, _LABEL)
    _require_same_kinds(group, variables, [theirs for theirs, _ in everyone])
    if len({mark for _, marks in everyone for mark in marks}) == 1:
        return []

    marks = [[_fingerprint([each], i) for i in range(len(group.devices))] for each in variables]
    details = from_each_worker(group, (marks, is_new), _LABEL)
    differing, named = [], []
    for index, variable in enumerate(variables):
        first = details[0][0][index][0]
        ranks = [rank for rank, (theirs, _) in enumerate(details) if set(theirs[index]) != {first}]
        if ranks:
            differing.append(index)
            _take_first_replicas_value(group, variable)
            is_seed = variable.dtype.is_integer and "seed" in variable.name
            if not (is_seed or any(new[index] for _, new in details)):
                named.append((_name(variable), ranks[0]))
    if named and not quietly and group.worker == 0 and group not in _reported:
        _reported.add(group)
        others = f" and {len(named) - 1} more" if named[1:] else ""
        warn_once(
            f"The variable {named[0][0]!r}{others} differed between rank 0 and rank {named[0][1]}, "
            "as after a callback, `load_weights` or `adapt` that not all workers ran alike. All "
            "workers now have rank 0's values, and will get them again if it recurs."
        )
    return differing


def _pop_is_new(variable: tf.Variable) -> bool:
    """Returns whether the variable still awaits rank 0's value, and clears that mark."""
    if not isinstance(variable, MirroredVariable):
        return False
    is_new, variable.awaits_first_workers_value = variable.awaits_first_workers_value, False
    return is_new


def _copies(variable: tf.Variable, count: int) -> Sequence[tf.Variable]:
    return variable.values if isinstance(variable, MirroredVariable) else [variable] * count


def _fingerprint(variables: Sequence[tf.Variable], index: int) -> str:
    """Returns a fingerprint of the variables' copies on the local device `index`."""
    copies = [_copies(each, index + 1)[index] for each in variables]
    ends = itertools.accumulate(
        (each.shape.num_elements() or 0) * each.dtype.size for each in copies
    )
    runs = itertools.groupby(zip(copies, ends, strict=True), lambda each: each[1] // _RUN_BYTES)
    marks = []
    for _, run in runs:
        values = [copy.value() for copy, _ in run]
        with tf.device(HOST):
            marks.append(raw_ops.collective_strategy_batch_fingerprint(values).numpy().hex())
    return "".join(marks)


def _take_first_replicas_value(group: Group, variable: tf.Variable) -> None:
    copies = _copies(variable, len(group.devices))
    values = on_each_replica(
        group,
        lambda launcher, own: launcher.broadcast(own, 0, _LABEL),
        [each.value() for each in copies],
    )
    for copy, value in zip(copies, values, strict=True):
        with tf.device(copy.device):
            copy.assign(value)


def _require_same_kinds(
    group: Group, variables: Sequence[tf.Variable], kinds: list[list[str]]
) -> None:
    """Raises an error that names the first variable whose dtype or shape differs by worker."""
    rank = next((rank for rank, each in enumerate(kinds) if each != kinds[0]), None)
    if rank is None:
        return
    pairs = list(itertools.zip_longest(kinds[0], kinds[rank]))
    index = next(index for index, (ours, theirs) in enumerate(pairs) if ours != theirs)
    own = repr(_name(variables[index])) if index < len(variables) else None
    names = from_each_worker(group, own, _LABEL)
    ours, theirs = (
        f"the variable {names[each]} of {kind}" if kind else "no more variables"
        for each, kind in zip((0, rank), pairs[index], strict=True)
    )
    raise disagreement(
        rank,
        f"The workers' models differ: rank 0 has {ours}, where rank {rank} has {theirs}. All "
        "workers must build the same model, and freeze the same layers.",
    )


def _name(variable: tf.Variable) -> str:
    return variable.name.partition(":")[0]
