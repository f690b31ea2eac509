"""Adds a sparse gradient up where it is, if gathering its rows would move more than the table."""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.partition.deferred import Deferred, plan_whole
from collective_strategy.partition.layouts import WHOLE, Fact, Layout, NodePlan, Split
from collective_strategy.partition.program import Node, is_static, variable_shape
from collective_strategy.partition.rows import Rows

_DENSE_FORMS = {
    "ResourceScatterAdd": tf.raw_ops.AssignAddVariableOp,
    "ResourceScatterSub": tf.raw_ops.AssignSubVariableOp,
}


def gathered_unless_larger(slices: tf.IndexedSlices, elements: int) -> tf.IndexedSlices:
    """Marks a gradient's rows as needed whole, unless they have more than so many `elements`.

    Rows that stay with their replicas mean the same as before. An op that adds them into a table
    then gives a partial sum, which is all that travels.
    """

    def plan(facts: list[Fact]) -> tuple[list[Layout], list[Fact]]:
        if split := _split_if_larger(facts[1], facts[0], elements):
            return [split] * 2, [Fact(split, each.shape) for each in facts]
        return plan_whole(facts)

    parts = [tf.convert_to_tensor(each) for each in (slices.values, slices.indices)]
    deferred = Deferred("a sparse gradient", plan, lambda _, own, __: own)
    return tf.IndexedSlices(*deferred(parts, parts), slices.dense_shape)


def _split_if_larger(ids: Fact, values: Fact, elements: int) -> Split | None:
    """Returns the layout of rows and their ids, if they are split and have more elements."""
    is_split = isinstance(values.layout, Split) and values.layout.axis == 0
    is_known = is_static(values.shape) and is_static(ids.shape) and ids.shape != ()
    if isinstance(values.layout, Split) and is_split and is_known:
        return values.layout if ids.size + values.size > elements else None
    return None


def plan_dense_scatter(node: Node, inputs: Sequence[Fact]) -> NodePlan | None:
    """Plans to add many split rows to a variable by reducing their dense sum, or returns None."""
    if node.kind not in _DENSE_FORMS or node.is_private or not node.inputs[2].dtype.is_floating:
        return None
    shape = variable_shape(node)
    if not (shape and is_static(shape)):
        return None
    split = _split_if_larger(inputs[1], inputs[2], Fact(WHOLE, shape).size)
    if not split:
        return None
    return NodePlan((WHOLE, split, split), (), trace=_add_dense_sum, options=(shape,))


def _add_dense_sum(
    _: Rows, node: Node, inputs: list[tf.Tensor], shape: tuple[int, ...]
) -> list[tf.Tensor]:
    handle, ids, updates = inputs
    [total] = tf.distribute.get_replica_context().launch(
        lambda launcher, own: launcher.all_reduce([own], "sum", "a sparse update"),
        tf.math.unsorted_segment_sum(updates, ids, shape[0]),
    )
    _DENSE_FORMS[node.kind](resource=handle, value=total)
    return []
