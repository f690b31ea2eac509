"""Finds variables whose copies differ between the replicas, and gives them rank 0's values."""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.cross_device import CollectiveCrossDeviceOps
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.distribute.variables import LikePlainVariable, MirroredVariable
from collective_strategy.logs import warn_once

_LABEL = "the state of the model"
_GROUP_BYTES = 64 << 20  # So much of a GPU's variables is in host memory at a time.


def reconcile(
    ops: CollectiveCrossDeviceOps, variables: Sequence[tf.Variable], quietly: bool = False
) -> list[tf.Variable]:
    """All workers must call it. Returns the variables that differed.

    Those that are meant to differ, as a metric's or a sharded table, are left out.

    Raises:
        ValueError: If the workers' variables differ in number, shape or dtype.
    """
    variables = [
        each
        for each in variables
        if isinstance(each, MirroredVariable) or not isinstance(each, LikePlainVariable)
    ]
    is_new = [vars(each).pop("awaits_first_workers_value", False) for each in variables]
    if ops.num_workers == 1 and not quietly:  # Nothing but a thread that is alone parts its copies.
        return []
    kinds = [f"{each.dtype.name} {each.shape}" for each in variables]
    own = [kinds, [_fingerprint(variables, index) for index in range(len(ops.devices))]]
    everyone = ops.from_each_worker(own, _LABEL)
    _require_same_kinds(ops, variables, [theirs for theirs, _ in everyone])
    if len({mark for _, marks in everyone for mark in marks}) == 1:
        return []

    marks = [[_fingerprint([each], i) for i in range(len(ops.devices))] for each in variables]
    everyone = ops.from_each_worker([marks, is_new], _LABEL)
    differing, named = [], []
    for index, variable in enumerate(variables):
        first = everyone[0][0][index][0]
        ranks = [rank for rank, (theirs, _) in enumerate(everyone) if set(theirs[index]) != {first}]
        if ranks:
            differing.append(variable)
            _take_first_replicas_value(ops, variable)
            is_seed = variable.dtype.is_integer and "seed" in variable.name
            if not (is_seed or any(new[index] for _, new in everyone)):
                named.append((_name(variable), ranks[0]))
    if named and not quietly and ops.first_replica == 0 and not ops.has_reported_drift:
        ops.has_reported_drift = True
        others = f" and {len(named) - 1} more" if named[1:] else ""
        warn_once(
            f"The variable {named[0][0]!r}{others} differed between rank 0 and rank {named[0][1]}, "
            "as after a callback, `load_weights` or `adapt` that not all workers ran alike. All "
            "workers now have rank 0's values, and will get them again if it recurs."
        )
    return differing


def _copies(variable: tf.Variable, count: int) -> Sequence[tf.Variable]:
    return variable.values if isinstance(variable, MirroredVariable) else [variable] * count


def _fingerprint(variables: Sequence[tf.Variable], index: int) -> str:
    """Of the copies on one local device."""
    copies = [_copies(each, index + 1)[index] for each in variables]
    ends = itertools.accumulate(
        (each.shape.num_elements() or 0) * each.dtype.size for each in copies
    )
    groups = itertools.groupby(zip(copies, ends, strict=True), lambda each: each[1] // _GROUP_BYTES)
    marks = []
    for _, group in groups:
        values = [copy.value() for copy, _ in group]
        with tf.device(HOST):
            marks.append(raw_ops.collective_strategy_batch_fingerprint(values).numpy().hex())
    return "".join(marks)


def _take_first_replicas_value(ops: CollectiveCrossDeviceOps, variable: tf.Variable) -> None:
    copies = _copies(variable, len(ops.devices))
    values = ops.on_each_replica(
        lambda launcher, own: launcher.broadcast(own, 0, _LABEL), [each.value() for each in copies]
    )
    for copy, value in zip(copies, values, strict=True):
        with tf.device(copy.device):
            copy.assign(value)


def _require_same_kinds(
    ops: CollectiveCrossDeviceOps, variables: Sequence[tf.Variable], kinds: list[list[str]]
) -> None:
    rank = next((rank for rank, each in enumerate(kinds) if each != kinds[0]), None)
    if rank is None:
        return
    pairs = list(itertools.zip_longest(kinds[0], kinds[rank]))
    index = next(index for index, (ours, theirs) in enumerate(pairs) if ours != theirs)
    own = repr(_name(variables[index])) if index < len(variables) else None
    names = ops.from_each_worker(own, _LABEL)
    ours, theirs = (
        f"the variable {names[each]} of {kind}" if kind else "no more variables"
        for each, kind in zip((0, rank), pairs[index], strict=True)
    )
    raise ValueError(
        f"The workers' models differ: rank 0 has {ours}, where rank {rank} has {theirs}. All "
        "workers must build the same model, and freeze the same layers."
    )


def _name(variable: tf.Variable) -> str:
    return variable.name.partition(":")[0]
