"""Puts the body of a tf.function that a map calls in place of the call, as TensorFlow will."""

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.pipeline.functions import Node, producer
from collective_strategy.distribute.input.pipeline.stages import Functions


def with_calls_inlined(function: _tf.FunctionDef, functions: Functions) -> _tf.FunctionDef:
    """Returns a copy of `function` in which stateful ops are no longer hidden in calls."""
    result = _tf.FunctionDef()
    result.CopyFrom(function)
    while call := next(filter(_can_be_inlined, result.node_def), None):
        _inline(call, functions[call.attr["f"].func.name], result)
    return result


def _can_be_inlined(node: Node) -> bool:
    is_compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
    return node.op == "StatefulPartitionedCall" and not is_compiled


def _inline(call: Node, body: _tf.FunctionDef, caller: _tf.FunctionDef) -> None:
    arguments = dict(zip((x.name for x in body.signature.input_arg), call.input, strict=False))
    waits_for = [each for each in call.input if each.startswith("^")]

    def in_caller(reference: str) -> str:
        name = reference.removeprefix("^")
        renamed = arguments.get(name, f"{call.name}/{name}")
        return renamed if name == reference else f"^{producer(renamed)}"

    results = {
        f"{call.name}:output:{index}": in_caller(body.ret[each.name])
        for index, each in enumerate(body.signature.output_arg)
    }
    for node in caller.node_def:
        node.input[:] = [results.get(each, each) for each in node.input]
    caller.ret.update({key: results.get(value, value) for key, value in caller.ret.items()})
    for node in body.node_def:
        caller.node_def.append(node)
        copy = caller.node_def[-1]
        copy.name, copy.input[:] = in_caller(node.name), [*map(in_caller, node.input), *waits_for]
        copy.attr.pop("_class", None)  # It names other nodes.
    # What waited for the call now waits for its effects.
    effects = [f"^{in_caller(each)}" for each in sorted(body.control_ret.values())]
    call.CopyFrom(Node(name=call.name, op="NoOp", input=effects + waits_for))
