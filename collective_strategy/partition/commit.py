"""Makes a step whose collective fails leave all variables as they were.

Copying them before each step would cost as much as updating them. So writes are made to wait for
all collectives, and a variable is saved only if the step goes on to use it before the last of
those, as one with two updates does.
"""

import collections
import contextlib
from collections.abc import Iterable, Iterator

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.partition.effects import effect_of
from collective_strategy.partition.program import Effect

_READ_ONLY = "_read_only_resource_inputs"  # Of an op that calls functions.


def hold_back_writes(graph: tf.Graph, saves_all: bool) -> list[tf.Tensor]:
    """Has the writes of a function that is being traced wait for its collectives.

    Args:
        saves_all: Whether the step can still fail once the function has returned.

    Returns:
        The handles of the resources that may be written all the same.
    """
    tokens = {chain.token.ref() for chain in getattr(graph, "_collective_chains", {}).values()}
    handles = {inner.ref(): outer for outer, inner in graph.captures if inner.dtype == tf.resource}
    ops = graph.get_operations()
    calls = [i for i, op in enumerate(ops) if any(each.ref() in tokens for each in op.inputs)]
    end = len(ops) if saves_all else max(calls, default=-1) + 1
    gate = tf.group([ops[index] for index in calls], name="all_collectives_are_done")
    early, used_later = {}, set[object]()
    for index, op in reversed(list(enumerate(ops))):
        written = [each.ref() for each in _written_by(op)]
        is_awaited = op.outputs or op._control_outputs or not used_later.isdisjoint(written)
        if index < end and (is_awaited or saves_all):
            early.update({each: handles[each] for each in written if each in handles})
            used_later.update(each.ref() for each in op.inputs if each.dtype == tf.resource)
        elif written:
            op._add_control_input(gate)
    return list(early.values())


def _written_by(op: tf.Operation) -> list[tf.Tensor]:
    resources = {index: each for index, each in enumerate(op.inputs) if each.dtype == tf.resource}
    if not resources or effect_of(op) is Effect.READ:
        return []
    only_read = op.get_attr(_READ_ONLY) if _READ_ONLY in op.node_def.attr else ()
    return [each for index, each in resources.items() if index not in only_read]


class Undo:
    """Puts back the values of some variables. Other resources, such as iterators, are left out.

    Saving one takes only a reference. TensorFlow copies it if it is then changed in place.
    """

    def __init__(self, handles: Iterable[tf.Tensor]) -> None:
        by_device = collections.defaultdict(list)
        for handle in handles:
            with tf.device(handle.device):
                if tf.raw_ops.VarIsInitializedOp(resource=handle):
                    by_device[handle.device].append(handle)
        self._reads = [
            (device, each, ("N", len(each), "dtypes", list(map(_dtype_of, each))))
            for device, each in by_device.items()
        ]

    @contextlib.contextmanager
    def on_failure(self) -> Iterator[None]:
        """Undoes the block's writes if an op in it fails."""
        context, saved = _tf.context.context(), []
        for device, handles, attributes in self._reads:
            with context.device(device):
                saved.append(
                    _tf.execute("_ReadVariablesOp", len(handles), handles, attributes, context)
                )
        try:
            yield
        except tf.errors.OpError:
            for (device, handles, _), values in zip(self._reads, saved, strict=True):
                for handle, value in zip(handles, values, strict=True):
                    with tf.device(device):
                        tf.raw_ops.AssignVariableOp(resource=handle, value=value)
            raise


def _dtype_of(handle: tf.Tensor) -> int:
    return _tf.resource_variable_ops.get_eager_safe_handle_data(handle).shape_and_type[0].dtype
