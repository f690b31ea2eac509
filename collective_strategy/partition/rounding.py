"""Adds numbers up so that every replica, computing a sum for itself, gets the same bits."""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.partition.program import Attribute, Node

# Grappler's mark on the additions that it has dealt with, and will not merge again.
_LEAVE_ALONE = {"_grappler_ArithmeticOptimizer_AddOpsRewriteStage": Attribute(b=True)}


def is_rounded_sum(node: Node) -> bool:
    if node.kind not in ("Add", "AddV2", "AddN"):
        return False
    return node.outputs[0].dtype.is_floating or node.outputs[0].dtype.is_complex


def add_in_order(terms: Sequence[tf.Tensor], name: str) -> tf.Tensor:
    graph, total = tf.compat.v1.get_default_graph(), terms[0]
    for term in terms[1:]:
        attributes = {"T": Attribute(type=total.dtype.as_datatype_enum), **_LEAVE_ALONE}
        [total] = graph._create_op_internal(
            "AddV2", [total, term], name=name, attrs=attributes
        ).outputs
    return total
