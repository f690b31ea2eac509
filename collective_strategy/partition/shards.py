"""Rules for a sharded optimizer's update: ops on its slots, and on the shards of gradients.

Element-wise ops keep the shards, and a reduction of all elements leaves a partial result. If one
replica owns all of a tensor, it runs any op on it, and the others skip that op. As everywhere, an
op with no rule gets whole inputs.
"""

import math
from collections.abc import Mapping, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import is_for_xla
from collective_strategy.gradients import shard
from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition.layouts import MAX, MIN, SUM, WHOLE, Fact, Layout, NodePlan
from collective_strategy.partition.locations import where
from collective_strategy.partition.program import (
    ASSIGN,
    FUSED,
    READ,
    Attribute,
    Effect,
    Node,
    Shape,
    Value,
    is_static,
)
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.rules.arithmetic import ELEMENTWISE

_ELEMENTWISE = frozenset(ELEMENTWISE.split())
_ASSIGNMENTS = (ASSIGN, "AssignAddVariableOp", "AssignSubVariableOp")
_REDUCTIONS = {
    "Sum": (SUM, tf.reduce_sum),
    "Mean": (SUM, tf.reduce_sum),
    "L2Loss": (SUM, tf.nn.l2_loss),
    "Max": (MAX, tf.reduce_max),
    "Any": (MAX, tf.reduce_any),
    "Min": (MIN, tf.reduce_min),
    "All": (MIN, tf.reduce_all),
}


def plan_on_shards(
    node: Node,
    inputs: Sequence[Fact],
    shapes: Sequence[Shape],
    slots: Mapping[Value, Sharded],
    is_compiled: bool,
) -> NodePlan | None:
    """Plans a node that takes a slot or a sharded value. Returns None if no rule applies.

    Args:
        shapes: Of its outputs.
        slots: The layouts of the variables that are kept in shards, by their handles.
    """
    # XLA cannot reduce rows whose number is known only at run time.
    can_reduce = not is_compiled or all(map(is_static, shapes))
    if touched := [slots[each] for each in node.inputs if each in slots]:
        if node.is_private:
            raise ValueError(
                f"Only some workers use the optimizer's state {where(node)}. With "
                "shard_optimizer=True each has a part of it, so all must."
            )
        plan = _on_slots(node, inputs, touched) if can_reduce else None
        return plan or _through_whole_slots(node, slots)
    sharded = [each.layout for each in inputs if isinstance(each.layout, Sharded)]
    if not sharded or node.effect is not Effect.NONE:
        return None
    layout = max(sharded, key=lambda each: each.size)
    is_first = inputs[0].layout == layout
    if is_first and can_reduce and node.kind == "GatherV2" and inputs[2].constant == (0,):
        return _gather(node, layout, layout)
    if not all(map(is_static, shapes)):
        return None
    if layout.owner is not None:
        return _on_owner(node, inputs, shapes, layout)
    if node.kind in (*_ELEMENTWISE, FUSED) and shapes[0] == layout.shape:
        return _elementwise(node, inputs, layout)
    if not (is_first and node.kind in _REDUCTIONS):
        return None
    if Fact(WHOLE, shapes[0]).size > 1:
        return _reduce_each_row(inputs[1], shapes[0], layout)
    needs: list[Layout] = [layout, *[WHOLE] * len(inputs[1:])]
    gives = (_REDUCTIONS[node.kind][0],)
    return NodePlan(tuple(needs), gives, trace=_reduce_own, options=(layout, shapes[0]))


def _elementwise(node: Node, inputs: Sequence[Fact], layout: Sharded) -> NodePlan | None:
    needs: list[Layout] = []
    for value, fact in zip(node.inputs, inputs, strict=True):
        is_number = is_static(fact.shape) and fact.size == 1
        if fact.shape == layout.shape and value.dtype != tf.resource:
            needs.append(layout)
        elif is_number or value.dtype == tf.resource:
            needs.append(fact.layout if _is_with_owner(fact, layout) else WHOLE)
        else:
            return None
    return NodePlan(tuple(needs), (layout,) * len(node.outputs), trace=_on_own, options=(layout,))


def _is_with_owner(fact: Fact, layout: Sharded) -> bool:
    """Whether one replica owns both the value and all that has this layout."""
    owner = fact.layout.owner if isinstance(fact.layout, Sharded) else None
    return owner is not None and owner == layout.owner


def _on_own(rows: Rows, node: Node, inputs: list[tf.Tensor], layout: Sharded) -> list[tf.Tensor]:
    shape = layout.shape_of(rows.rank)
    if not math.prod(shape):
        return [tf.zeros(shape, each.dtype) for each in node.outputs]
    if node.kind == FUSED:
        return node.copy(inputs, shape=Attribute(shape=tf.TensorShape(shape).as_proto()))
    # A number with several axes would add those to a shard that is a vector.
    return node.copy([each if each.shape == shape else tf.reshape(each, []) for each in inputs])


def _on_owner(
    node: Node, inputs: Sequence[Fact], shapes: Sequence[Shape], layout: Sharded
) -> NodePlan | None:
    """Plans an op for the owner of its largest sharded input, unless it is better done by all."""
    assert layout.owner is not None
    others = [f for f in inputs if not _is_with_owner(f, layout) and f.constant is None]
    # A number that meets other values, as in a global norm, is of use to every replica.
    if any(layout.size == 1 or not is_static(f.shape) or f.size > layout.size for f in others):
        return None
    is_plain = all(each.dtype.is_numeric or each.dtype.is_bool for each in node.outputs)
    if node.functions or not is_plain or any(0 in (shape or ()) for shape in shapes):
        return None
    needs = tuple(fact.layout if _is_with_owner(fact, layout) else WHOLE for fact in inputs)
    gives = tuple(
        Sharded.owned(each, layout.replicas, layout.owner)  # type: ignore[arg-type]
        for each in shapes
    )
    return NodePlan(needs, gives, trace=_if_owner, options=gives)


def _if_owner(rows: Rows, node: Node, inputs: list[tf.Tensor], *gives: Sharded) -> list[tf.Tensor]:
    if rows.rank == gives[0].owner:
        return node.copy(inputs)
    pairs = zip(gives, node.outputs, strict=True)
    return [tf.zeros(layout.shape_of(rows.rank), value.dtype) for layout, value in pairs]


def _reduce_each_row(axes: Fact, shape: Shape, layout: Sharded) -> NodePlan | None:
    """Plans a reduction that leaves the first axis, as in Keras's division of a sparse gradient."""
    keeps_rows = axes.constant and all(axis % len(layout.shape) for axis in axes.constant)
    if not (keeps_rows and layout.is_by_rows):
        return None
    shrink = layout.size // Fact(WHOLE, shape).size
    gives = Sharded(shape, tuple(edge // shrink for edge in layout.edges))  # type: ignore[arg-type]
    return NodePlan((layout, WHOLE), (gives,))


def _reduce_own(
    _: Rows, node: Node, inputs: list[tf.Tensor], layout: Sharded, shape: tuple[int, ...]
) -> list[tf.Tensor]:
    own = tf.reshape(_REDUCTIONS[node.kind][1](inputs[0]), shape)
    return [own / layout.size if node.kind == "Mean" else own]


# Slots


def _on_slots(node: Node, inputs: Sequence[Fact], touched: list[Sharded]) -> NodePlan | None:
    layout = touched[0]
    if node.kind == FUSED:
        return _elementwise(node, inputs, layout) if len(set(touched)) == 1 else None
    if node.kind == READ:
        return NodePlan((WHOLE,), (layout,))
    if node.kind in _ASSIGNMENTS:
        return NodePlan((WHOLE, layout), ())
    if node.kind == "ResourceGather":
        return _gather(node, WHOLE, layout)
    if node.kind.startswith("ResourceScatter") and "Nd" not in node.kind:
        return NodePlan((WHOLE,) * 3, (), trace=_scatter_own, options=(layout,))
    return None


def _gather(node: Node, table: Layout, layout: Sharded) -> NodePlan | None:
    """Plans a gather of rows as a sum, to which each replica adds those that it has."""
    if node.traced.get_attr("batch_dims") or not node.outputs[0].dtype.is_floating:
        return None
    needs = (table, *[WHOLE] * len(node.inputs[1:]))
    return NodePlan(needs, (SUM,), trace=_gather_own, options=(layout,))


def _gather_own(
    rows: Rows, node: Node, inputs: list[tf.Tensor], layout: Sharded
) -> list[tf.Tensor]:
    table, ids, *rest = inputs
    shape = tf.concat([tf.shape(ids), tf.constant(layout.shape[1:], tf.int32)], 0)
    if not layout.counts[rows.rank]:
        return [tf.zeros(shape, node.outputs[0].dtype)]
    places, is_own = layout.locate(ids, rows.rank)
    [units] = node.copy([table, tf.cast(tf.where(is_own, places, 0), ids.dtype), *rest])
    is_own = tf.reshape(is_own, [-1, *[1] * len(layout.unit_shape)])
    return [tf.reshape(tf.where(is_own, units, 0), shape)]


def _scatter_own(
    rows: Rows, node: Node, inputs: list[tf.Tensor], layout: Sharded
) -> list[tf.Tensor]:
    handle, ids, updates = inputs
    if layout.counts[rows.rank]:
        own = own_slices(layout, rows.rank, tf.IndexedSlices(updates, ids))
        # Not a copy of the op, so that a GPU merges the repeated rows first.
        getattr(tf.raw_ops, node.kind)(resource=handle, indices=own.indices, updates=own.values)
    return []


def own_slices(layout: Sharded, rank: int, slices: tf.IndexedSlices) -> tf.IndexedSlices:
    """Turns an update of a whole tensor's rows into one of a replica's shard."""
    places, is_own = layout.locate(slices.indices, rank)
    values = tf.convert_to_tensor(slices.values)
    shape = tf.concat([tf.shape(slices.indices), tf.constant(layout.shape[1:], tf.int32)], 0)
    units = tf.reshape(tf.broadcast_to(values, shape), [-1, *layout.unit_shape])
    if is_for_xla():  # It needs fixed sizes, and skips an index that is out of range.
        return tf.IndexedSlices(units, tf.where(is_own, places, len(layout.units_of(rank))))
    return tf.IndexedSlices(tf.boolean_mask(units, is_own), tf.boolean_mask(places, is_own))


def _through_whole_slots(node: Node, slots: Mapping[Value, Sharded]) -> NodePlan:
    options = tuple(slots.get(each) for each in node.inputs)
    needs, gives = (WHOLE,) * len(node.inputs), (WHOLE,) * len(node.outputs)
    return NodePlan(needs, gives, trace=_on_gathered_copies, options=options)


def _on_gathered_copies(
    rows: Rows, node: Node, inputs: list[tf.Tensor], *layouts: Sharded | None
) -> list[tf.Tensor]:
    """Runs an op that has no rule, such as `ResourceApplyAdam`, on whole copies of its slots."""
    context, given, copies = tf.distribute.get_replica_context(), list(inputs), []
    for index, layout in enumerate(layouts):
        if layout:
            known = _tf.resource_variable_ops.get_eager_safe_handle_data(inputs[index])
            dtype = tf.as_dtype(known.shape_and_type[0].dtype)
            own = tf.raw_ops.ReadVariableOp(resource=inputs[index], dtype=dtype)
            [whole] = context.launch(lambda a, b: shard.all_gather(a, *b), ([own], [layout]))
            given[index] = _temporary_variable(whole)
            copies.append((inputs[index], given[index], layout, dtype))
    outputs = node.copy(given)
    for handle, copy, layout, dtype in copies:
        whole = tf.raw_ops.ReadVariableOp(resource=copy, dtype=dtype)
        tf.raw_ops.AssignVariableOp(resource=handle, value=layout.cut(whole, rows.rank))
    return outputs


def _temporary_variable(value: tf.Tensor) -> tf.Tensor:
    handle = tf.raw_ops.VarHandleOp(
        dtype=value.dtype, shape=value.shape, shared_name=_tf.context.anonymous_name()
    )
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle


def is_through_whole_slots(plan: NodePlan) -> bool:
    """Whether the node is planned to run on whole copies of its slots."""
    return plan.trace is _on_gathered_copies


def make_own(node: Node, inputs: list[tf.Tensor], layout: Sharded, rank: int) -> tf.Tensor:
    """Computes only a replica's shard of a node's output, for the kinds in `MAKE_OWN`."""
    shape = layout.shape_of(rank)
    if node.kind == "Fill":
        return tf.fill(shape, inputs[1])
    places, is_own = layout.locate(inputs[1], rank)
    units = tf.reshape(inputs[0], [-1, *layout.unit_shape])
    return tf.math.unsorted_segment_sum(units, tf.where(is_own, places, -1), shape[0])


MAKE_OWN = ("Fill", "UnsortedSegmentSum")  # Zeros, and a sparse gradient made dense.
