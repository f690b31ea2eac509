"""Computes only a replica's rows of a whole value, where nothing needs the other rows.

A dropout mask, a tensor of zeros and the gradient of a mean are made from a shape, and so start out
whole. This goes back from their uses.
"""

import collections
import dataclasses

from collective_strategy.partition import draws
from collective_strategy.partition.layouts import ANY, WHOLE, Fact, Layout, NodePlan, Split
from collective_strategy.partition.plan import Plan, Target
from collective_strategy.partition.program import Effect, Node, Value
from collective_strategy.partition.rules import apply_rule

_SHAPE_INPUT = {"Fill": 0, "BroadcastTo": 1, "Tile": 1}


def narrow(plan: Plan, target: Target) -> None:
    wanted: dict[Value, set[Layout]] = collections.defaultdict(set)
    nodes = list(plan.walk())
    results = [plan.results_of(block, node) for node in nodes for block in plan.blocks_of(node)]
    for requests in [plan.results_of(plan.program.body, None), *results]:
        for value, need in requests:
            wanted[value].add(need)
    for node in reversed(nodes):
        if len(node.outputs) == 1 and not node.blocks and plan.nodes[node].gives == (WHOLE,):
            [output] = node.outputs
            needs, fact = wanted[output] - {ANY}, plan.facts[output]
            split = needs.pop() if len(needs) == 1 else None
            fits = isinstance(split, Split) and split.fits(fact.shape, plan.rows)
            if isinstance(split, Split) and fits and (own := _own_rows(plan, node, split, target)):
                plan.nodes[node] = own
                plan.facts[output] = Fact(split, fact.shape)
        for value, need in plan.inputs_of(node):
            wanted[value].add(need)


def _own_rows(plan: Plan, node: Node, split: Split, target: Target) -> NodePlan | None:
    inputs, output = [plan.facts[each] for each in node.inputs], plan.facts[node.outputs[0]]
    if draws.is_draw(node):
        return draws.plan_own_rows(node, inputs, output, split, target.is_compiled)
    if node.effect not in (Effect.NONE, Effect.READ) or output.shape is None:
        return None
    if node.kind in _SHAPE_INPUT and _repeats_one_row(node, inputs[0], output, split):
        own_shape = _SHAPE_INPUT[node.kind], split.axis
        return NodePlan((WHOLE, WHOLE), (split,), own_shapes=(own_shape,))
    whole = [dataclasses.replace(each, layout=WHOLE) for each in inputs]
    for index, fact in enumerate(whole):
        for axis in range(len(fact.shape or ())):
            if split.at(axis).fits(fact.shape, plan.rows):
                cut = list(whole)
                cut[index] = dataclasses.replace(fact, layout=split.at(axis))
                found = apply_rule(node, cut, [output.shape], plan.rows)
                if found and found.gives == (split,):
                    return found
    return None


def _repeats_one_row(node: Node, source: Fact, output: Fact, split: Split) -> bool:
    if node.kind == "Fill":
        return True
    if source.shape is None or output.shape is None:
        return False
    axis = split.axis - (len(output.shape) - len(source.shape))
    return axis < 0 or source.shape[axis] == 1
