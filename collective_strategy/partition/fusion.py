"""Makes one op of each chain of element-wise ops in an optimizer's update, on a CPU.

Each op of the chain is a pass over memory, and does little on the way. The fused op takes a few
hundred elements at a time through all of them, and updates the variables in place. Its kernel is in
native/tensorflow/fused_update.cc.
"""

import collections
import heapq
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import tensorflow as tf

from collective_strategy.partition import effects
from collective_strategy.partition.forwarding import forward_values
from collective_strategy.partition.program import (
    ASSIGN,
    FUSED,
    READ,
    Attribute,
    Block,
    Effect,
    Node,
    Program,
    Value,
    is_static,
)

_DTYPES = (tf.float32, tf.float64)
_OPERATIONS = {
    **{kind: kind for kind in ("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum")},
    **{kind: kind for kind in ("Neg", "Abs", "Sign", "Square", "Sqrt", "Rsqrt")},
    "Add": "AddV2",
    "Div": "RealDiv",
}


def simplify_updates(program: Program, slots: Collection[Value] | None, fuses: bool) -> None:
    """Rewrites the optimizers' updates in a program, so that they pass over memory less often.

    Args:
        slots: The handles of the variables that are kept in shards, or None if the optimizer is not
            sharded. If it is, a fused op writes no other variable, as it computes only a shard.
        fuses: Whether the program will run on a CPU, uncompiled.
    """
    if slots is None and not fuses:
        return
    dtypes = _DTYPES if slots is None else (*_DTYPES, tf.float16, tf.bfloat16)
    in_updates = forward_values(program.body, dtypes)
    if not (fuses and in_updates):
        return
    effects.order(program.body)
    accesses = (node for node in in_updates if node.kind in (READ, ASSIGN))
    shapes = {_tensor_of(node).shape for node in accesses}

    def can_fuse(node: Node) -> bool:
        if node not in in_updates or node.kind not in (READ, ASSIGN, *_OPERATIONS):
            return False
        tensor = _tensor_of(node)
        if tensor.dtype not in _DTYPES or tensor.shape not in shapes or _size(tensor) < 2:
            return False
        if node.kind in (READ, ASSIGN):  # Those that were forwarded stand for no traced op.
            return node.op is None and (slots is None or node.inputs[0] in slots)
        return all(each.shape == tensor.shape or _size(each) == 1 for each in node.inputs)

    inner = [block for node in program.body.walk() for block in node.blocks]
    for block in (program.body, *inner):
        if not in_updates.isdisjoint(block.nodes):
            _Fuser(block, can_fuse).run()


def _tensor_of(node: Node) -> Value:
    """Returns what the node computes, reads or writes."""
    return node.inputs[1] if node.kind == ASSIGN else node.outputs[0]


def _size(value: Value) -> int:
    """Returns the number of elements, or 0 if that is not known."""
    return math.prod(value.shape) if is_static(value.shape) else 0  # type: ignore[arg-type]


class _Fuser:
    """Finds the chains of one block, and replaces them.

    A path that leaves a chain must not come back to it, as one does through a norm. So each node
    gets a *stage* that rises wherever a path leaves, and a chain is connected nodes of one stage.
    """

    def __init__(self, block: Block, can_fuse: Callable[[Node], bool]) -> None:
        self._block = block
        self._fusable = set(filter(can_fuse, block.nodes))
        self._before: dict[Node, list[Node]] = {}
        self._after: dict[Node, list[Node]] = collections.defaultdict(list)
        self._users: dict[Value, set[Node | None]] = collections.defaultdict(set)
        for node in block.nodes:
            taken = list(_values_taken(node))
            earlier = dict.fromkeys([*(value.node for value in taken), *node.after])
            self._before[node] = [each for each in earlier if each and each in self._before]
            for each in self._before[node]:
                self._after[each].append(node)
            for value in taken:
                self._users[value].add(node)
        for value in block.results:
            self._users[value].add(None)

    def run(self) -> None:
        chains = [each for each in map(self._without_shared_reads, self._chains()) if each]
        chain_of = {node: chain for chain in chains for node in chain}
        self._block.nodes = [
            node
            for first in self._in_order(chain_of)
            for node in (self._fused(chain_of[first]) if first in chain_of else [first])
        ]

    def _rise(self, earlier: Node, later: Node) -> bool:
        """Whether `later` must be in a later stage than `earlier`, which it follows."""
        leaves = later not in self._fusable or earlier.kind == ASSIGN
        return earlier in self._fusable and leaves

    def _stages(self) -> dict[Node, int]:
        """Puts writes as early as they can be, and arithmetic with the first to need it."""
        stages: dict[Node, int] = {}
        for node, before in self._before.items():
            stages[node] = max((stages[n] + self._rise(n, node) for n in before), default=0)
        for node in reversed(self._block.nodes):
            if node in self._fusable and node.kind != ASSIGN and self._after[node]:
                stages[node] = min(stages[n] - self._rise(node, n) for n in self._after[node])
        return stages

    def _chains(self) -> list[list[Node]]:
        stages, found = self._stages(), collections.defaultdict(list)
        firsts: dict[Node, Node] = {}
        for first in (node for node in self._block.nodes if node in self._fusable):
            todo = [first]
            while todo:
                node = todo.pop()
                if node in self._fusable and node not in firsts and stages[node] == stages[first]:
                    firsts[node] = first
                    todo += self._before[node] + self._after[node]
            found[firsts[first]].append(first)
        return list(found.values())

    def _without_shared_reads(self, chain: list[Node]) -> list[Node]:
        """Leaves out reads that others use too, or all if the chain has no arithmetic."""
        if all(node.kind in (READ, ASSIGN) for node in chain):
            return []
        members = set(chain)
        return [n for n in chain if n.kind != READ or self._users[n.outputs[0]] <= members]

    def _in_order(self, chain_of: dict[Node, list[Node]]) -> Iterator[Node]:
        """Yields the other nodes and each chain's first, as near program order as can be."""
        nodes = self._block.nodes
        first_of = {node: chain_of.get(node, [node])[0] for node in nodes}
        places = {node: place for place, node in enumerate(nodes)}
        awaited: dict[Node, set[Node]] = {first: set() for first in first_of.values()}
        for node, first in first_of.items():
            awaited[first] |= {first_of[each] for each in self._before[node]} - {first}
        ready = [places[first] for first, others in awaited.items() if not others]
        while ready:
            first = nodes[heapq.heappop(ready)]
            yield first
            for member in chain_of.get(first, [first]):
                for later in (first_of[each] for each in self._after[member]):
                    if first in awaited[later]:
                        awaited[later].remove(first)
                        if not awaited[later]:
                            heapq.heappush(ready, places[later])
        assert not any(awaited.values()), "an update's chains wait for each other"

    def _fused(self, chain: list[Node]) -> list[Node]:
        members = set(chain)
        computed = (node.outputs[0] for node in chain if node.kind in _OPERATIONS)
        results = [each for each in computed if self._users[each] - members]
        is_needed = results or any(node.kind == ASSIGN for node in chain)  # Else it is overwritten.
        return _fused_nodes(chain, results) if is_needed else []


def _values_taken(node: Node) -> Iterator[Value]:
    yield from node.inputs
    for block in node.blocks:
        yield from block.results
        for inner in block.nodes:
            yield from _values_taken(inner)


def _fused_nodes(chain: Sequence[Node], results: list[Value]) -> list[Node]:
    """Returns the node that does a chain's work and gives its `results`, after its helpers."""
    like, members = _tensor_of(chain[0]), set(chain)
    handles = list(dict.fromkeys(node.inputs[0] for node in chain if node.kind in (READ, ASSIGN)))
    taken = (v for node in chain for v in node.inputs if v.dtype != tf.resource)
    inputs = list(dict.fromkeys(each for each in taken if each.node not in members))
    registers = {value: number for number, value in enumerate([*handles, *inputs])}
    sources, stored = len(registers), dict.fromkeys(handles, -1)
    operations: list[str] = []
    operands: list[int] = []

    def compute(operation: str, values: Sequence[Value]) -> int:
        operations.append(operation)
        operands.extend((registers[values[0]], registers[values[-1]]))
        return sources + len(operations) - 1

    for node in chain:
        if node.kind == READ:
            registers[node.outputs[0]] = registers[node.inputs[0]]
        elif node.kind == ASSIGN:
            handle, value = node.inputs
            is_computed = registers[value] >= sources
            stored[handle] = registers[value] if is_computed else compute("Identity", [value])
        else:
            registers[node.outputs[0]] = compute(_OPERATIONS[node.kind], node.inputs)

    dtype, listed = Attribute(type=like.dtype.as_datatype_enum), Attribute.ListValue
    scalars = {each: _as_scalar(each) for each in inputs if each.shape not in (like.shape, ())}
    inputs = [scalars[each].outputs[0] if each in scalars else each for each in inputs]
    fused = Node(FUSED, [*handles, *inputs])
    fused.effect = Effect.WRITE if handles else Effect.NONE
    fused.attributes.update(
        V=Attribute(i=len(handles)),
        N=Attribute(i=len(inputs)),
        M=Attribute(i=len(results)),
        T=dtype,
        shape=Attribute(shape=tf.TensorShape(like.shape).as_proto()),
        operations=Attribute(list=listed(s=map(str.encode, operations))),
        operands=Attribute(list=listed(i=operands)),
        stored=Attribute(list=listed(i=stored.values())),
        results=Attribute(list=listed(i=[registers[each] for each in results])),
    )
    fused.outputs = results
    for index, value in enumerate(results):
        value.node, value.index = fused, index
    return [*scalars.values(), fused]


def _as_scalar(value: Value) -> Node:
    node = Node("Squeeze", [value])
    node.attributes["T"] = Attribute(type=value.dtype.as_datatype_enum)
    node.add_output(value.dtype, ())
    return node
