"""Lets a partial sum pass through linear ops, so that it is reduced later, and often smaller."""

from collections.abc import Sequence

from collective_strategy.partition.layouts import SUM, WHOLE, Fact, NodePlan
from collective_strategy.partition.program import Node

# These are linear in all of their terms together.
_SUMS = dict.fromkeys(("Add", "AddV2", "AddN", "Sub", "Pack"), slice(None)) | {
    "ConcatV2": slice(-1)
}
# These are linear in any one of their factors.
_PRODUCTS = {
    **dict.fromkeys(("Mul", "MatMul", "BatchMatMulV2", "Einsum"), slice(2)),
    **dict.fromkeys(("RealDiv", "DivNoNan", "Neg", "Cast", "Sum", "Mean"), slice(1)),
    **dict.fromkeys(("Reshape", "Transpose", "Squeeze", "ExpandDims", "EnsureShape"), slice(1)),
    **dict.fromkeys(("Slice", "StridedSlice", "Pad", "Unpack", "SplitV"), slice(1)),
    "Split": slice(1, 2),
    "StridedSliceGrad": slice(4, 5),
}


def linear_inputs(node: Node) -> range:
    inputs = range(len(node.inputs))[_SUMS.get(node.kind) or _PRODUCTS.get(node.kind) or slice(0)]
    if not inputs:
        return inputs
    source, result = node.inputs[inputs[0]].dtype, node.outputs[0].dtype
    keeps_digits = source == result or result.size > source.size
    return inputs if source.is_floating and result.is_floating and keeps_digits else range(0)


def keep_partial(node: Node, inputs: Sequence[Fact]) -> NodePlan | None:
    """Returns the plan that gives a partial sum, if the inputs allow one."""
    linear = linear_inputs(node)
    partial = [index for index, each in enumerate(inputs) if each.layout is not WHOLE]
    if not all(index in linear and inputs[index].layout is SUM for index in partial):
        return None
    if node.kind not in _SUMS and len(partial) > 1:
        return None
    summed = linear if node.kind in _SUMS else partial
    needs = tuple(SUM if index in summed else WHOLE for index in range(len(inputs)))
    return NodePlan(needs, (SUM,) * len(node.outputs))
