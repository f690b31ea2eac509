"""Says, for each type of op and its inputs' layouts, which layouts it needs and gives."""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.partition.layouts import OPAQUE, Fact, NodePlan, Split
from collective_strategy.partition.program import Node, Shape
from collective_strategy.partition.rules import arithmetic, kernels, lookups, reshaping, slicing
from collective_strategy.partition.rules.site import RULES, Site

__all__ = ["RULES", "apply_rule", "arithmetic", "kernels", "lookups", "reshaping", "slicing"]


def apply_rule(
    node: Node, inputs: Sequence[Fact], output_shapes: Sequence[Shape], rows: int
) -> NodePlan | None:
    """Plans a node that has a split input, or returns None if it needs its inputs whole."""
    if node.kind not in RULES or output_shapes[0] is None:
        return None
    for value, fact in zip(node.inputs, inputs, strict=True):
        has_rank = fact.shape is not None or value.dtype == tf.resource or fact.layout is OPAQUE
        if value.is_container or not has_rank:
            return None
    plan = RULES[node.kind](Site(node, inputs, output_shapes, rows))
    if plan is None:
        return None
    for layout, shape in zip(plan.gives, output_shapes, strict=True):
        if isinstance(layout, Split) and not layout.fits(shape, rows):
            return None
    for layout, fact in zip(plan.needs, inputs, strict=True):
        # A length that depends on data has to match the other inputs', or the op fails anyway.
        is_known = isinstance(layout, Split) and (fact.shape or ())[layout.axis] is not None
        if isinstance(layout, Split) and is_known and not layout.fits(fact.shape, rows):
            return None
    return plan
