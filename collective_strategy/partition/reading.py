"""Turns a traced function into a Program."""

import warnings
from collections.abc import Iterator, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.logs import ParityWarning, warn_once
from collective_strategy.partition import effects
from collective_strategy.partition.deferred import Deferred
from collective_strategy.partition.program import (
    BRANCH,
    DEFERRED,
    LOOP,
    Block,
    Node,
    Program,
    Value,
    merge_shapes,
    shape_of,
)

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
# With the gradients traced, these ops do nothing. Each passes on its inputs from this one on.
_PASS_FROM = {
    **dict.fromkeys(("Identity", "IdentityN", "NoOp", "Snapshot", "PlaceholderWithDefault"), 0),
    **dict.fromkeys(("StopGradient", "PreventGradient"), 0),
    "CollectiveStrategyRowsOf": 2,
}


def read(function: tf.types.experimental.ConcreteFunction, is_compiled: bool) -> Program:
    graph, captured = function.graph, function.captured_inputs
    count = len(graph.inputs) - len(captured)
    arguments = [Value(each.dtype, shape_of(each)) for each in graph.inputs[:count]]
    by_identity: dict[int, Value] = {}
    captures, inputs = {}, list(arguments)
    for tensor in captured:
        owner = _tf.distribute_utils.value_container(tensor)  # A variable's copies count as one.
        if id(owner) not in by_identity:
            by_identity[id(owner)] = Value(tensor.dtype, shape_of(tensor))
            captures[by_identity[id(owner)]] = tensor
        inputs.append(by_identity[id(owner)])
    program = Program(_read_block(graph, inputs), arguments, captures)
    if not is_compiled:
        _report_compiled_parts(program)
    return program


def _report_compiled_parts(program: Program) -> None:
    ops = [node.op for node in program.body.walk() if node.op is not None]
    compiled = set(filter(_tf.in_xla_context, {op.graph for op in ops}))
    message = (
        "A function inside the step has jit_compile=True. It is partitioned along with the step, "
        "and so runs uncompiled. To use XLA, compile the whole step."
    )
    if any(op.graph in compiled and op.type == "StatelessRandomNormalV2" for op in ops):
        message += " As it is, its normal draws are other numbers than XLA's."
        warnings.warn(message, ParityWarning, stacklevel=1)
    elif compiled:
        warn_once(message)


def _read_block(graph: _tf.FuncGraph, inputs: Sequence[Value]) -> Block:
    block = Block()
    block.results = _inline(graph, inputs, block.nodes)
    return block


def _inline(graph: _tf.FuncGraph, given: Sequence[Value], nodes: list[Node]) -> list[Value]:
    """Appends the graph's nodes to `nodes`, and returns its results."""
    values = {id(tensor): value for tensor, value in zip(graph.inputs, given, strict=True)}
    own: set[Node] = set()
    for op in _in_order(graph):
        kind, tensors = op.type, op.outputs
        if tensors and id(tensors[0]) in values:
            continue
        inputs = [values[id(tensor)] for tensor in op.inputs]
        first_new = len(nodes)
        if kind in _PASS_FROM:
            outputs = inputs[_PASS_FROM[kind] :]
        elif kind in _CALLS or _tf.op_def_registry.get(kind) is None:  # Else its type is its name.
            name = op.get_attr("f").name if kind in _CALLS else kind
            outputs = _inline(_function_graph(op, name, op.inputs), inputs, nodes)
        elif kind in ("While", "StatelessWhile"):
            outputs = _read_loop(op, inputs, nodes)
        else:
            is_branch = kind in ("If", "StatelessIf", "Case", "StatelessCase")
            nodes.append(_read_branch(op, inputs) if is_branch else _read_op(op, inputs))
            outputs = nodes[-1].outputs
        own.update(nodes[first_new:])
        for tensor, value in zip(tensors, outputs, strict=False):
            values[id(tensor)] = value
            if value.node in own and value.node.op is not op:  # It may have had a `set_shape`.
                value.shape = merge_shapes(value.shape, shape_of(tensor))
    return [values[id(tensor)] for tensor in graph.outputs]


def _in_order(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Sorts ops so that each follows its inputs, and otherwise keeps program order.

    The two differ where a gradient gives a forward loop inputs that were made later.
    """
    seen: set[tf.Operation] = set()
    for last in graph.get_operations():
        stack = [] if last in seen else [last]
        while stack:
            missing = next((each.op for each in stack[-1].inputs if each.op not in seen), None)
            if missing is None:
                seen.add(stack[-1])
                yield stack.pop()
            else:
                stack.append(missing)


def _read_op(op: tf.Operation, inputs: Sequence[Value]) -> Node:
    node = Node(op.type, inputs, op)
    for tensor in op.outputs:
        node.add_output(tensor.dtype, shape_of(tensor))
    if node.kind == DEFERRED:
        node.deferred = Deferred.of(op)
    node.effect = node.deferred.effect if node.deferred else effects.effect_of(op)
    return node


def _read_branch(op: tf.Operation, inputs: Sequence[Value]) -> Node:
    node = Node(BRANCH, inputs[:1], op)
    for function in arms_of(op):
        block = _read_block(_function_graph(op, function, op.inputs[1:]), inputs[1:])
        del block.results[len(op.outputs) :]
        node.blocks.append(block)
    for tensor in op.outputs:
        node.add_output(tensor.dtype, shape_of(tensor))
    return node


def arms_of(op: tf.Operation) -> list[str]:
    """Returns the names of a branch's functions."""
    if op.type.endswith("Case"):
        return [each.name for each in op.get_attr("branches")]
    return [op.get_attr(name).name for name in ("then_branch", "else_branch")]


def _read_loop(op: tf.Operation, inputs: Sequence[Value], nodes: list[Node]) -> list[Value]:
    """Appends a loop to `nodes`, and returns its outputs.

    What the body passes on unchanged is no variable of the loop, but a value from outside.
    """
    condition, body = (
        _function_graph(op, op.get_attr(name).name, op.outputs) for name in ("cond", "body")
    )
    moving = [i for i in range(len(inputs)) if _source(body.outputs[i]) is not body.inputs[i]]
    node = Node(LOOP, [inputs[i] for i in moving], op)
    inside, outputs = list(inputs), list(inputs)
    for index, place in enumerate(moving):
        start = body.inputs[place]
        inside[place] = Value(start.dtype, shape_of(start), node, index)
        node.variables.append(inside[place])
        outputs[place] = node.add_output(start.dtype, shape_of(start))
    node.blocks = [_read_block(graph, inside) for graph in (condition, body)]
    node.blocks[1].results = [node.blocks[1].results[place] for place in moving]
    nodes.append(node)
    return outputs


def _source(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def _function_graph(op: tf.Operation, name: str, like: Sequence[tf.Tensor]) -> _tf.FuncGraph:
    """Returns a function's graph, if possible as traced, when its ops know their lines."""
    graph = getattr(op.graph._get_function(name), "cached_graph", None)
    if graph is not None and len(graph.inputs) == len(like):
        return graph
    return _tf.get_func_graph(op, [tensor.shape for tensor in like], name)
