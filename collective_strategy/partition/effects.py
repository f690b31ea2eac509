"""Finds which nodes a program needs, and which of their effects must keep their order."""

from collections.abc import Collection

import tensorflow as tf

from collective_strategy.partition.program import LOOP, Block, Effect, Node, Value

# A node with one of these effects runs even if nothing uses its outputs.
CHANGES = frozenset({Effect.WRITE, Effect.EXTERNAL, Effect.BARRIER})
ALL_LASTING = CHANGES | {Effect.CHECK, Effect.REPORT}

_KNOWN = {
    **dict.fromkeys(("ReadVariableOp", "VariableShape", "VarIsInitializedOp"), Effect.READ),
    **dict.fromkeys(("ResourceGather", "ResourceGatherNd"), Effect.READ),
    **dict.fromkeys(("LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2"), Effect.READ),
    **dict.fromkeys(("Assert", "CheckNumerics", "CheckNumericsV2"), Effect.CHECK),
    **dict.fromkeys(("Print", "PrintV2", "PyFunc", "EagerPyFunc"), Effect.REPORT),
    **dict.fromkeys(("PyFuncStateless", "Timestamp"), Effect.REPORT),
    "Empty": Effect.NONE,
}
_VARIABLE_WRITES = ("Assign", "Resource", "Rng", "Stateful", "DisableCopyOnRead")
_EVERYTHING, _CHECKS, _HOST = "everything", "checks", "the host"  # Ordered as resources are.


def effect_of(op: tf.Operation) -> Effect:
    kind = op.type
    if kind in _KNOWN or not op._is_stateful:
        return _KNOWN.get(kind, Effect.NONE)
    if kind.startswith(_VARIABLE_WRITES):
        return Effect.WRITE
    if "Summary" in kind:
        return Effect.REPORT
    return Effect.DRAW if "seed2" in op.node_def.attr else Effect.EXTERNAL


def find_live(body: Block, lasting: Collection[Effect]) -> set[Node | Value]:
    """Returns the nodes and values needed by the results, or by nodes with a `lasting` effect."""
    owners = {inner: node for node in body.walk() for block in node.blocks for inner in block.nodes}
    live: set[Node | Value] = set()
    todo: list[Node | Value] = [*body.results]
    todo += [node for node in body.walk() if node.effect in lasting]
    while todo:
        found = todo.pop()
        if found not in live:
            live.add(found)
            todo += _needed_by_node(found, owners) if isinstance(found, Node) else _sources(found)
    return live


def _needed_by_node(node: Node, owners: dict[Node, Node]) -> list[Node | Value]:
    around = [owners[node]] if node in owners else []
    if node.kind == LOOP:
        return [*around, *node.blocks[0].results, *node.variables[:1]]
    return [*around, *node.inputs]


def _sources(value: Value) -> list[Node | Value]:
    node, index = value.node, value.index
    if node is None:
        return []
    if node.kind == LOOP:
        carried = node.inputs, node.variables, node.blocks[1].results, node.outputs
        return [node, *(each[index] for each in carried)]
    return [node, *(block.results[index] for block in node.blocks)]


def prune(block: Block, live: set[Node | Value]) -> None:
    """Drops all that is not live, down to a branch's outputs and a loop's variables."""
    block.nodes = [node for node in block.nodes if node in live]
    for node in block.nodes:
        if not node.blocks:
            continue
        kept = [index for index, output in enumerate(node.outputs) if output in live]
        lists = [node.outputs]
        if node.kind == LOOP:
            lists += [node.inputs, node.variables, node.blocks[1].results]
        else:
            lists += [arm.results for arm in node.blocks]
        for values in lists:
            values[:] = [values[index] for index in kept]
        for values in (node.outputs, node.variables):
            for index, value in enumerate(values):
                value.index = index
        for inner in node.blocks:
            prune(inner, live)


def order(block: Block) -> tuple[set[object], set[object]]:
    """Fills in each node's `after`. Returns the resources that the block reads and writes."""
    last_write: dict[object, Node] = {}
    readers: dict[object, list[Node]] = {}
    for node in block.nodes:
        if node.effect is Effect.NONE and not node.blocks:
            continue
        reads, writes = _accesses(node)
        after = [last_write[each] for each in reads | writes if each in last_write]
        for each in writes:
            after += readers.pop(each, [])
            last_write[each] = node
        for each in reads - writes:
            readers.setdefault(each, []).append(node)
        node.after = after
    return set(readers), set(last_write)


def _accesses(node: Node) -> tuple[set[object], set[object]]:
    if node.blocks:
        reads, writes = zip(*map(order, node.blocks), strict=True)
        return set().union(*reads), set().union(*writes)
    # A resource that comes out of a branch or a loop could be any.
    resources: set[object] = {
        _EVERYTHING if value.node and value.node.blocks else value
        for value in node.inputs
        if value.dtype == tf.resource
    }
    match node.effect:
        case Effect.READ if _EVERYTHING not in resources:
            return resources | {_EVERYTHING}, set()
        case Effect.READ | Effect.WRITE:  # A failed check must leave the weights as they were.
            return {_EVERYTHING, _CHECKS}, resources
        case Effect.CHECK:
            return set(), {_CHECKS}
        case Effect.EXTERNAL if node.functions:  # It may run a dataset that captured anything.
            return {_CHECKS}, {_EVERYTHING, _HOST}
        case Effect.REPORT | Effect.EXTERNAL:
            return set(), resources | {_HOST}
        case Effect.BARRIER:
            return {_CHECKS}, {_EVERYTHING}
    return set(), set()
