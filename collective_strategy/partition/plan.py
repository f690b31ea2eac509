"""Holds the result of planning a program for one batch shape."""

import dataclasses
from collections.abc import Hashable, Iterator

from collective_strategy.partition.layouts import IDENTICAL, WHOLE, Fact, Layout, NodePlan, Split
from collective_strategy.partition.program import LOOP, Block, Node, Program, Value

Request = tuple[Value, Layout]  # A value, and the layout in which it is needed.


@dataclasses.dataclass(frozen=True)
class Target:
    """What the step will run on."""

    has_gpus: bool = False
    is_compiled: bool = False
    shares_rounding: bool = True  # Whether rank 0's value counts where GPUs may round differently.

    @property
    def runs_own_kernels(self) -> bool:
        """Whether the step can use those of this package's ops that only a CPU has."""
        return not (self.has_gpus or self.is_compiled)


@dataclasses.dataclass
class Plan:
    program: Program
    rows: int  # Of the whole batch.
    facts: dict[Value, Fact] = dataclasses.field(default_factory=dict)
    nodes: dict[Node, NodePlan] = dataclasses.field(default_factory=dict)
    # For each branch that the batch's shape decides, the only arm that was planned.
    only_arm: dict[Node, Block] = dataclasses.field(default_factory=dict)

    @property
    def is_split(self) -> bool:
        """Whether any argument is split. If not, every replica gets the whole batch."""
        return any(isinstance(self.facts[each].layout, Split) for each in self.program.arguments)

    def blocks_of(self, node: Node) -> list[Block]:
        return [self.only_arm[node]] if node in self.only_arm else node.blocks

    def walk(self, block: Block | None = None) -> Iterator[Node]:
        """Yields the nodes that may run, in program order."""
        for node in (block or self.program.body).nodes:
            yield node
            for inner in self.blocks_of(node):
                yield from self.walk(inner)

    def inputs_of(self, node: Node) -> list[Request]:
        return list(zip(node.inputs, self.nodes[node].needs, strict=True))

    def results_of(self, block: Block, owner: Node | None) -> list[Request]:
        """Returns requests for the results of the program's body, or of one of a node's blocks."""
        if owner is None or (owner.kind == LOOP and block is owner.blocks[0]):
            need = WHOLE if owner and owner.is_private else IDENTICAL
            return [(result, need) for result in block.results]
        return list(zip(block.results, self.nodes[owner].gives, strict=True))

    def requests_of(self, node: Node) -> list[Request]:
        """Returns requests for the node's inputs and for the results of its blocks."""
        results = (each for block in self.blocks_of(node) for each in self.results_of(block, node))
        return [*self.inputs_of(node), *results]

    def key(self) -> Hashable:
        """Returns a key that is equal for plans that lead to the same graph."""
        arguments = tuple(self.facts[each].layout for each in self.program.arguments)
        return arguments, tuple(
            (node, self.nodes[node], self.only_arm.get(node), *map(self._details, node.outputs))
            for node in self.walk()
        )

    def _details(self, value: Value) -> Hashable:
        fact = self.facts[value]
        return fact.inexact, fact.shape and tuple(length is None for length in fact.shape)
