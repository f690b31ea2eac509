"""Finds what a plan wastes: rows that are gathered, and heavy work that every replica repeats."""

import collections

from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition import shards
from collective_strategy.partition.layouts import WHOLE, Split, takes_transfer
from collective_strategy.partition.plan import Plan
from collective_strategy.partition.program import ASSIGN, BRANCH, Block, Effect, Node, Value

# Ops that take real time, and their input that has the rows.
HEAVY = {
    **dict.fromkeys(("MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"), 0),
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), 0),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), 2),
    "ResourceGather": 1,
}


def by_cause(plan: Plan) -> dict[Node, int]:
    """Returns the bytes that are gathered or computed on every replica, by the node to blame."""
    wasted: dict[Node, int] = collections.Counter()
    gathered: set[Value] = set()

    def size(value: Value) -> int:
        return plan.facts[value].size * value.dtype.size

    def visit(block: Block) -> None:
        for node in block.nodes:
            is_expected = node.deferred is not None and node.deferred.expects_gathers
            for value, need in () if is_expected else plan.requests_of(node):
                fact = plan.facts[value]
                is_gathered = isinstance(fact.layout, Split) and takes_transfer(fact, need)
                if is_gathered and value not in gathered:
                    gathered.add(value)
                    wasted[node] += size(value)
            if node.kind in HEAVY and not node.is_private:
                cause = plan.facts[node.inputs[HEAVY[node.kind]]].repeated_for
                if cause and plan.nodes[node].gives == (WHOLE,):
                    wasted[cause] += size(node.outputs[0])
            for inner in plan.blocks_of(node):
                if not (node.kind == BRANCH and _only_raises(inner)):
                    visit(inner)

    visit(plan.program.body)
    return wasted


def total(plan: Plan) -> int:
    return sum(by_cause(plan).values())


def needs_whole_tensors(plan: Plan) -> bool:
    """Whether every replica has to hold all of a sharded optimizer's slot or gradient.

    A weight's new value does not count, as every replica needs that anyway.
    """
    for node in plan.walk():
        if shards.is_through_whole_slots(plan.nodes[node]):
            return True
        for value, need in () if node.kind == ASSIGN else plan.requests_of(node):
            fact = plan.facts[value]
            if isinstance(fact.layout, Sharded) and takes_transfer(fact, need):
                return True
    return False


def _only_raises(arm: Block) -> bool:
    """Whether this is the failing arm of an assertion, where gathers for a message are free."""
    return {node.effect for node in arm.nodes} - {Effect.NONE} == {Effect.CHECK}
