"""Defines what a rule is given, and keeps the registry of rules."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.partition.layouts import SUM, WHOLE, Fact, Layout, NodePlan, Split
from collective_strategy.partition.program import Node, Shape

Labels: TypeAlias = Sequence[Hashable]  # One for each axis. None marks one that must stay whole.


@dataclasses.dataclass
class Site:
    """A node that has a split input. The ranks of its inputs and its first output are known."""

    node: Node
    inputs: Sequence[Fact]
    output_shapes: Sequence[Shape]
    rows: int  # Of the whole batch.

    def attribute(self, name: str) -> int:
        """Returns an attribute that is a number or a flag."""
        return self.node.traced.get_attr(name)

    def text(self, name: str) -> str:
        """Returns an attribute that is text, or "" if the op has none such."""
        found = self.node.attributes.get(name)
        return "" if found is None else found.s.decode()

    def shape(self, index: int) -> tuple[int | None, ...]:
        return self.inputs[index].shape or ()

    def rank(self, index: int) -> int:
        return len(self.shape(index))

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return self.output_shapes[0] or ()

    def split(self, *indices: int) -> Split | None:
        """Returns the layout of the first of these inputs that is split."""
        layouts = (self.inputs[index].layout for index in indices)
        return next((layout for layout in layouts if isinstance(layout, Split)), None)

    def axes(self, index: int, rank: int) -> list[int] | None:
        """Returns the axes that an input names, if known, with none counted from the end."""
        found = self.inputs[index].constant
        return None if found is None else [axis % rank for axis in found]

    def plan(
        self,
        needs: Mapping[int, Layout],
        *gives: Layout,
        own_shapes: Mapping[int, int] | None = None,
        trace: Callable[..., Sequence[tf.Tensor]] | None = None,
        options: tuple[object, ...] = (),
    ) -> NodePlan:
        """Returns a plan that takes its inputs as `needs` says, and `gives` these layouts.

        Inputs that are not named are needed whole. One layout may stand for all outputs.
        """
        return NodePlan(
            tuple(needs.get(index, WHOLE) for index in range(len(self.inputs))),
            gives * len(self.node.outputs) if len(gives) == 1 else gives,
            tuple((own_shapes or {}).items()),
            trace,
            options,
        )

    def by_labels(self, inputs: Sequence[Labels], *outputs: Labels) -> NodePlan | None:
        """Plans an op that an einsum's labels describe. A label that an output lacks is summed."""
        for index in sorted(range(len(inputs)), key=lambda index: -self.inputs[index].size):
            split = self.split(index)
            label = inputs[index][split.axis] if split and inputs[index] else None
            if not split or label is None:
                continue
            if any(list(labels).count(label) > 1 for labels in (*inputs, *outputs)):
                continue
            places = {i: labels.index(label) for i, labels in enumerate(inputs) if label in labels}
            needs = {i: split.at(axis) for i, axis in places.items() if self.shape(i)[axis] != 1}
            gives = (split.at(each.index(label)) if label in each else SUM for each in outputs)
            return self.plan(needs, *gives)
        return None


def from_right(count: int) -> list[int]:
    """Returns labels for axes that broadcast."""
    return list(range(-count, 0))


Rule: TypeAlias = Callable[[Site], NodePlan | None]
RULES: dict[str, Rule] = {}


def rule(kinds: str) -> Callable[[Rule], Rule]:
    """Registers a rule for these types of op. If it returns None, the op gets whole inputs."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds.split(), function))
        return function

    return register
