"""Finds out what the functions of a pipeline do besides computing their result."""

import enum
import graphlib
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.pipeline.stages import Attrs, Functions, Stage

Node: TypeAlias = tf.compat.v1.NodeDef


class Effect(enum.Enum):
    """What an op does that its inputs do not tell."""

    READS = "reads a file, a table or a variable"
    PURE_PYTHON = "calls Python code that is declared to have no state"
    UNSEEDED = "draws random numbers that no run could repeat"
    # The result of the rest depends on how often they have run.
    SEEDED = "draws seeded random numbers"
    WRITES = "changes a variable"
    PYTHON = "calls Python code that may have state"
    UNKNOWN = "has an op with state"


OF_ORDER = frozenset({Effect.SEEDED, Effect.WRITES, Effect.PYTHON, Effect.UNKNOWN})

_BY_PREFIX = {
    Effect.PURE_PYTHON: ("PyFuncStateless",),
    Effect.PYTHON: ("PyFunc", "EagerPyFunc"),
    Effect.WRITES: (
        *("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "ResourceScatter"),
        *("RngReadAndSkip", "RngSkip"),
    ),
    Effect.READS: (
        *("ReadFile", "MatchingFiles", "LookupTableFind", "LookupTableSize", "HashTable"),
        *("ReadVariableOp", "ResourceGather", "VariableShape"),
    ),
    # TensorFlow calls these stateful only so that they are not optimized away.
    None: ("Assert", "Print", "CheckNumerics", "TensorArray", "Dummy", "NoOp"),
}


def effects_of(stages: Iterable[Stage], functions: Functions) -> set[Effect]:
    """Returns the effects of all functions that the stages call."""
    names = [name for stage in stages for name in named_in(stage.attrs)]
    return _effects_within(names, functions)


def effects_of_node(node: Node, owner: _tf.FunctionDef, functions: Functions) -> set[Effect]:
    """Returns the effects of one of the nodes of `owner`, and of the functions that it calls."""
    own = _own_effect(node, owner, functions)
    return _effects_within(_called_by(node, functions), functions) | ({own} if own else set())


def ops_within(stage: Stage, functions: Functions) -> set[str]:
    """Returns the ops in the functions that the stage calls."""
    reached = _reached(named_in(stage.attrs), functions)
    return {node.op for function in reached for node in function.node_def}


def producer(reference: str) -> str:
    """Returns the node or argument in an input of a node, such as "^name" or "name:output:0"."""
    return reference.lstrip("^").partition(":")[0]


def in_order(function: _tf.FunctionDef) -> list[Node]:
    """Returns the function's nodes, each after all that it waits for."""
    nodes = {node.name: node for node in function.node_def}
    needs = {name: map(producer, node.input) for name, node in nodes.items()}
    return [
        nodes[each] for each in graphlib.TopologicalSorter(needs).static_order() if each in nodes
    ]


def downstream(function: _tf.FunctionDef, names: set[str]) -> set[str]:
    """Returns the named nodes and arguments, and all nodes that are computed from them."""
    found = set(names)
    for node in in_order(function):
        if any(producer(each) in found for each in node.input if not each.startswith("^")):
            found.add(node.name)
    return found


def named_in(attrs: Attrs) -> list[str]:
    """Returns the functions that the attrs of a node or a stage name."""
    named = [each for value in attrs.values() for each in (value.func, *value.list.func)]
    return [each.name for each in named if each.name]


def _called_by(node: Node, functions: Functions) -> list[str]:
    return [node.op] if node.op in functions else named_in(node.attr)


def _reached(names: Iterable[str], functions: Functions) -> Iterator[_tf.FunctionDef]:
    """Yields the named functions, and all that they call."""
    seen, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            yield functions[name]
            for node in functions[name].node_def:
                pending += _called_by(node, functions)


def _effects_within(names: Iterable[str], functions: Functions) -> set[Effect]:
    return {
        effect
        for function in _reached(names, functions)
        for node in function.node_def
        if (effect := _own_effect(node, function, functions))
    }


def _own_effect(node: Node, owner: _tf.FunctionDef, functions: Functions) -> Effect | None:
    for effect, prefixes in _BY_PREFIX.items():
        if node.op.startswith(prefixes):
            return effect
    if _called_by(node, functions):
        return None
    definition = _tf.op_def_registry.get(node.op)
    if "Dataset" in node.op:  # Each call makes the dataset anew, so it keeps no state.
        is_random = any(each.name == "seed2" for each in definition.input_arg)
        return Effect.UNSEEDED if is_random and not _has_seed_input(node, owner) else None
    if not definition.is_stateful:
        return None
    if not any(each.name == "seed2" for each in definition.attr):
        return Effect.UNKNOWN
    is_seeded = any(node.attr[each].i for each in ("seed", "seed2") if each in node.attr)
    return Effect.SEEDED if is_seeded else Effect.UNSEEDED


def _has_seed_input(node: Node, owner: _tf.FunctionDef) -> bool:
    """Whether a dataset op is given seeds. To TensorFlow, two zeros mean none."""
    arguments = [each.name for each in _tf.op_def_registry.get(node.op).input_arg]
    seeds = {producer(node.input[arguments.index(each)]) for each in ("seed", "seed2")}
    constants = [each for each in owner.node_def if each.name in seeds and each.op == "Const"]
    return len(constants) < len(seeds) or any(
        tf.make_ndarray(each.attr["value"].tensor) for each in constants
    )
