"""Passes a variable's new value straight to its next read, within an optimizer's update.

An update writes a weight several times: for its decay, its step and its constraint. After this pass
it reads each variable once and writes it once, with only arithmetic between. That can be fused, and
a weight that is updated in shards is gathered once.
"""

import re
from collections.abc import Collection

import tensorflow as tf

from collective_strategy.partition.program import (
    ASSIGN,
    READ,
    Attribute,
    Block,
    Effect,
    Node,
    Value,
    is_static,
    variable_shape,
)

UPDATE_SCOPE = "collective_update"  # The name scope of the ops that this pass may rewrite.
_SCOPE = re.compile(rf"{UPDATE_SCOPE}(_\d+)?/")  # TensorFlow numbers all but the first.
_COMBINING = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_MAY_SEE_ANY_VARIABLE = (Effect.REPORT, Effect.EXTERNAL, Effect.BARRIER)


def forward_values(body: Block, dtypes: Collection[tf.DType]) -> set[Node]:
    """Rewrites the updates of variables that have one of `dtypes`. Returns the updates' nodes."""
    in_updates: set[Node] = set()
    replaced: dict[Value, Value] = {}

    def visit(block: Block, is_in_update: bool) -> None:
        forwarder = _Forwarder(dtypes, replaced)
        scopes = {node: _SCOPE.search(node.name) for node in block.nodes if not node.is_private}
        last_nodes = {*{scope[0]: node for node, scope in scopes.items() if scope}.values()}
        for node in block.nodes:
            node.inputs = [replaced.get(each, each) for each in node.inputs]
            if node in scopes and (is_in_update or scopes[node]):
                in_updates.add(node)
            if not (node in in_updates and forwarder.take_over(node)):
                forwarder.pass_on(node)
                for inner in node.blocks:
                    visit(inner, node in in_updates)
            if node in last_nodes:
                forwarder.write_all()
        forwarder.write_all()
        block.nodes = forwarder.nodes
        block.results = [replaced.get(each, each) for each in block.results]
        in_updates.update(forwarder.made)

    visit(body, False)
    return in_updates


class _Forwarder:
    """Rewrites one block, and knows each variable's latest value as it goes."""

    def __init__(self, dtypes: Collection[tf.DType], replaced: dict[Value, Value]) -> None:
        self.made: list[Node] = []
        self._dtypes, self._replaced = dtypes, replaced
        self.nodes: list[Node] = []
        self._latest: dict[Value, Value] = {}  # By the variable's handle.
        self._unwritten: set[Value] = set()

    def take_over(self, node: Node) -> bool:
        """Deals with a read or a write of a whole variable. Returns False for any other node."""
        if node.kind not in (READ, ASSIGN, *_COMBINING) or node.inputs[0].node is not None:
            return False
        handle, shape = node.inputs[0], variable_shape(node)
        value = node.outputs[0] if node.kind == READ else node.inputs[1]
        if not (
            shape and is_static(shape) and value.shape == shape and value.dtype in self._dtypes
        ):
            return False
        if node.kind == READ:
            self._replaced[value] = self._read(handle, value)
            return True
        if node.kind in _COMBINING:
            inputs = [self._read(handle, value), value]
            value = self._add(_COMBINING[node.kind], inputs, value).add_output(value.dtype, shape)
        self._latest[handle] = value
        self._unwritten.add(handle)
        return True

    def pass_on(self, node: Node) -> None:
        """Keeps a node as it is, after writing the variables that it may see.

        A node that only some workers have moves no write, so all write at the same places.
        """
        nested = (each for block in node.blocks for each in block.walk())
        inside = [each for each in (node, *nested) if not each.is_private]
        handles = {v for each in inside for v in each.inputs if v.dtype == tf.resource}
        sees_any = any(handle.node is not None for handle in handles) or any(
            each.effect in _MAY_SEE_ANY_VARIABLE for each in inside
        )
        if sees_any or handles:
            self._write([each for each in self._latest if sees_any or each in handles])
        self.nodes.append(node)

    def write_all(self) -> None:
        self._write(list(self._latest))

    def _read(self, handle: Value, like: Value) -> Value:
        if handle not in self._latest:
            read = self._add(READ, [handle], like, Effect.READ)
            self._latest[handle] = read.add_output(like.dtype, like.shape)
        return self._latest[handle]

    def _write(self, handles: list[Value]) -> None:
        for handle in handles:
            value = self._latest.pop(handle)
            if handle in self._unwritten:
                self._unwritten.remove(handle)
                self._add(ASSIGN, [handle, value], value, Effect.WRITE)

    def _add(
        self, kind: str, inputs: list[Value], like: Value, effect: Effect = Effect.NONE
    ) -> Node:
        node = Node(kind, inputs)
        node.effect = effect
        name = "dtype" if kind in (READ, ASSIGN) else "T"
        node.attributes[name] = Attribute(type=like.dtype.as_datatype_enum)
        self.nodes.append(node)
        self.made.append(node)
        return node
