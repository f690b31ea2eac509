"""Splits the seeded random draws off a `map`, so that the rest of it can skip other workers' rows.

A seeded draw depends on how many came before it, so every worker has to make all of them, in their
order. They cost next to nothing, and travel beside each row to where it is loaded. The state of a
Keras augmentation layer's seed generator is such a draw too.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.pipeline.functions import (
    OF_ORDER,
    Effect,
    Node,
    downstream,
    effects_of_node,
    in_order,
    producer,
)
from collective_strategy.distribute.input.pipeline.stages import Functions


class SplitFunction(NamedTuple):
    """The two halves of a map's function. Each takes the captured tensors last, as that does."""

    early: str  # Takes `carried` columns, and returns them and then the draws.
    late: str  # Takes the function's columns and then the draws, and returns its results.
    dtypes: list[tf.DType]  # Of the draws.


def drawing_nodes(function: _tf.FunctionDef, functions: Functions) -> list[Node]:
    """Returns the nodes whose results depend on how often the function has run, in their order."""
    nodes = in_order(function)
    names = {each.name for each in nodes if effects_of_node(each, function, functions) & OF_ORDER}
    resources = {each.name for each in function.signature.input_arg if each.type == tf.resource}
    changed = resources & {name for each in nodes if each.name in names for name in each.input}
    return [each for each in nodes if each.name in names or changed & set(each.input)]


def split_off_draws(
    function: _tf.FunctionDef, width: int, carried: Sequence[tf.DType], functions: Functions
) -> SplitFunction | None:
    """Splits a function of `width` columns. Returns None if its draws need the row itself."""
    drawing = drawing_nodes(function, functions)
    names = {each.name for each in drawing}
    columns, captured = function.signature.input_arg[:width], function.signature.input_arg[width:]
    needed = _with_ancestors(function, names)
    effects = set().union(*(effects_of_node(each, function, functions) for each in needed))
    if names & downstream(function, {each.name for each in columns}):
        return None
    if effects & {Effect.PYTHON, Effect.UNKNOWN}:  # It may be what loads the rows.
        return None
    rest = [each for each in function.node_def if each.name not in names]
    used = [name for each in rest for name in each.input if not name.startswith("^")]
    draws = sorted({each for each in (*used, *function.ret.values()) if producer(each) in names})
    by_name = {each.name: each for each in drawing}
    dtypes = [_dtype_of(by_name[producer(each)], each, functions) for each in draws]
    arguments = {each: f"collective_draw_{index}" for index, each in enumerate(draws)}

    early = _like(function)
    passed = _add_arguments(early, "collective_column", carried)
    early.signature.input_arg.extend(captured)
    previous: list[str] = []
    for node in needed:  # Each draw waits for the one before, and for nothing else.
        inputs = [each for each in node.input if not each.startswith("^")]
        _add_node(early, node, inputs + (previous if node.name in names else []))
        previous = [f"^{node.name}"] if node.name in names else previous
    for index, (value, dtype) in enumerate(zip(passed + draws, [*carried, *dtypes], strict=True)):
        early.signature.output_arg.add(name=f"result_{index}", type=dtype.as_datatype_enum)
        early.ret[f"result_{index}"] = value
    _must_run(early, [each.name for each in drawing])

    late = _like(function)
    late.signature.input_arg.extend(columns)
    _add_arguments(late, "collective_draw", dtypes)
    late.signature.input_arg.extend(captured)
    late.signature.output_arg.extend(function.signature.output_arg)
    for node in rest:
        inputs = [arguments.get(each, each) for each in node.input]
        _add_node(late, node, [each for each in inputs if producer(each) not in names])
    late.ret.update({key: arguments.get(value, value) for key, value in function.ret.items()})
    _must_run(late, sorted(set(function.control_ret.values()) - names))
    return SplitFunction(_registered(early, functions), _registered(late, functions), dtypes)


def _with_ancestors(function: _tf.FunctionDef, names: set[str]) -> list[Node]:
    """Returns the named nodes and all that they are computed from, in their order."""
    nodes, found = in_order(function), set(names)
    for node in reversed(nodes):
        if node.name in found:
            found.update(producer(each) for each in node.input if not each.startswith("^"))
    return [each for each in nodes if each.name in found]


def _dtype_of(node: Node, reference: str, functions: Functions) -> tf.DType:
    _, name, index = reference.split(":")
    is_call = node.op in functions
    definition = functions[node.op].signature if is_call else _tf.op_def_registry.get(node.op)
    output = next(each for each in definition.output_arg if each.name == name)
    attrs = {each.name: each.default_value for each in definition.attr} | dict(node.attr)
    if output.type_list_attr:
        return tf.as_dtype(attrs[output.type_list_attr].list.type[int(index)])
    return tf.as_dtype(output.type or attrs[output.type_attr].type)


def _like(function: _tf.FunctionDef) -> _tf.FunctionDef:
    return _tf.FunctionDef(attr=function.attr, signature={"is_stateful": True})


def _add_arguments(function: _tf.FunctionDef, prefix: str, dtypes: Sequence[tf.DType]) -> list[str]:
    return [
        function.signature.input_arg.add(name=f"{prefix}_{index}", type=each.as_datatype_enum).name
        for index, each in enumerate(dtypes)
    ]


def _add_node(function: _tf.FunctionDef, node: Node, inputs: list[str]) -> None:
    function.node_def.append(node)
    function.node_def[-1].input[:] = inputs


def _must_run(function: _tf.FunctionDef, names: list[str]) -> None:
    function.signature.control_output.extend(names)
    function.control_ret.update({each: each for each in names})


def _registered(function: _tf.FunctionDef, functions: Functions) -> str:
    """Names a function by its contents, so that splitting one again adds nothing."""
    contents = hashlib.sha256(function.SerializeToString(deterministic=True))
    function.signature.name = f"collective_half_{contents.hexdigest()[:24]}"
    functions.add(function)
    return function.signature.name
