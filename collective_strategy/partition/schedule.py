"""Orders a block's nodes so that the replicas communicate as seldom as possible.

Every node that can run does. Only when all that are left wait for a transfer, all values that will
ever need one and exist by then are made whole together. In a plain step that happens once.
"""

import collections
import heapq
from collections.abc import Iterable, Iterator

from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition.layouts import ANY, Split, takes_transfer
from collective_strategy.partition.plan import Plan, Request
from collective_strategy.partition.program import LOOP, Block, Node, Value

# A node to run, values to make whole, or assignments that gather in place together.
Step = Node | list[Value] | tuple[Node, ...]


class Scheduler:
    """Orders each block's nodes, and the transfers between them.

    All workers get the same transfers, whichever private nodes they have.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # The workers agree on the order of the variables, whatever else they differ in.
        self._numbers = {each: number for number, each in enumerate(plan.program.captures)}
        self._requests: dict[Node, list[Request]] = {}
        self._steps: dict[Block, list[Step]] = {}

    def requests(self, node: Node) -> list[Request]:
        """Returns what must be at hand before the node starts.

        For a loop, that is all that it takes from outside. A branch gathers for itself, because
        that arm may never run.
        """
        if node not in self._requests:
            found, plan = self._plan.inputs_of(node), self._plan
            for block in plan.blocks_of(node):
                inside = {*block.nodes, node}
                wanted = [each for inner in block.nodes for each in self.requests(inner)]
                for value, need in wanted + plan.results_of(block, node):
                    if value.node not in inside:
                        is_split = isinstance(plan.facts[value].layout, Split | Sharded)
                        can_wait = is_split and node.kind != LOOP and node not in plan.only_arm
                        found.append((value, ANY if can_wait else need))
            self._requests[node] = list(dict.fromkeys(found))
        return self._requests[node]

    def steps(self, block: Block, owner: Node | None) -> list[Step]:
        if block not in self._steps:
            self._steps[block] = list(self._order(block, owner))
        return self._steps[block]

    def _order(self, block: Block, owner: Node | None) -> Iterator[Step]:
        facts, nodes = self._plan.facts, block.nodes
        places = {node: place for place, node in enumerate(nodes)}
        done_outside = self._transferred(self.requests(owner) if owner else ())
        pending = self._transferred(
            [each for node in nodes for each in self.requests(node)]
            + self._plan.results_of(block, owner)
        )
        pending = {value: None for value in pending if value not in done_outside}
        followers: dict[Node | Value, list[Node]] = collections.defaultdict(list)
        unmet: dict[Node, int] = {}
        depths: dict[Node | None, int] = collections.defaultdict(int)
        for node in nodes:
            requests = self.requests(node)
            sources = {value.node for value, _ in requests if value.node in places}
            depths[node] = 1 + max((depths[each] for each in sources), default=0)
            awaited = {
                *sources,
                *_predecessors(node),
                *(v for v, need in requests if v in pending and takes_transfer(facts[v], need)),
            }
            unmet[node] = len(awaited)
            for each in awaited:
                followers[each].append(node)  # type: ignore[index]
        ready = [places[node] for node in nodes if not unmet[node]]

        def release(finished: Node | Value) -> None:
            for node in followers[finished]:
                unmet[node] -= 1
                if not unmet[node]:
                    heapq.heappush(ready, places[node])

        left = set(nodes)
        while left or pending:
            gathering: list[Node] = []
            while ready:
                node = nodes[heapq.heappop(ready)]
                if self._plan.nodes[node].gathers_in_place:
                    gathering.append(node)
                    continue
                yield node
                left.remove(node)
                release(node)
            # By depth, a gradient comes in the order in which backpropagation gets to it.
            values = sorted(
                (v for v in pending if v.node not in left), key=lambda v: depths[v.node]
            )
            assert values or gathering or not left, "the step's nodes wait for each other"
            if values:
                yield values
            for value in values:
                del pending[value]
                release(value)
            if gathering:
                yield tuple(sorted(gathering, key=lambda node: self._numbers[node.inputs[0]]))
            for node in gathering:
                left.remove(node)
                release(node)

    def _transferred(self, requests: Iterable[Request]) -> dict[Value, None]:
        facts = self._plan.facts
        return {value: None for value, need in requests if takes_transfer(facts[value], need)}


def _predecessors(node: Node) -> Iterator[Node]:
    """Yields the nodes that must run before `node`.

    A node that all workers have does not wait for one that only some have.
    """
    for earlier in node.after:
        if node.is_private or not earlier.is_private:
            yield earlier
        else:
            yield from _shared_before(earlier)


def _shared_before(node: Node) -> Iterator[Node]:
    for earlier in node.after:
        yield from _shared_before(earlier) if earlier.is_private else [earlier]
