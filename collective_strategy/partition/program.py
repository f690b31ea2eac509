"""Represents a traced step in plain Python: values, the nodes that make them, and blocks."""

import dataclasses
import enum
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf

if TYPE_CHECKING:
    from collective_strategy.partition.deferred import Deferred
    from collective_strategy.partition.draws import KernelGenerator

Shape: TypeAlias = tuple[int | None, ...] | None  # None if even the rank is unknown.
Attribute: TypeAlias = tf.compat.v1.AttrValue

BRANCH, LOOP, DEFERRED = "Branch", "Loop", "CollectiveStrategyDeferred"
READ, ASSIGN, FUSED = "ReadVariableOp", "AssignVariableOp", "CollectiveStrategyFusedUpdate"


class Effect(enum.Enum):
    """What a node does besides computing its outputs."""

    NONE = enum.auto()
    DRAW = enum.auto()  # Takes random numbers from a generator in its kernel.
    READ = enum.auto()  # Reads a variable or a lookup table.
    WRITE = enum.auto()  # Writes a variable, of which each replica has a copy.
    CHECK = enum.auto()  # May raise an error.
    REPORT = enum.auto()  # Prints, writes a summary or calls Python.
    EXTERNAL = enum.auto()  # Uses other state that a worker has once, such as an iterator.
    BARRIER = enum.auto()  # May read and write anything.


class Value:
    """A tensor of the one-device step. Its `shape` holds for every batch that the trace serves."""

    __slots__ = ("dtype", "index", "node", "shape")

    def __init__(
        self, dtype: tf.DType, shape: Shape, node: "Node | None" = None, index: int = 0
    ) -> None:
        self.dtype, self.shape = dtype, shape
        self.node, self.index = node, index  # A loop's variables belong to the loop's node.

    @property
    def is_container(self) -> bool:
        return self.dtype == tf.variant


@dataclasses.dataclass(eq=False)
class Block:
    nodes: list["Node"] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Yields all nodes in program order, each before those that are nested in it."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


class Node:
    """An op, a branch or a loop.

    A branch's input picks one of its `blocks`. A loop's inputs start its `variables`, and its
    blocks are the condition and the body.
    """

    def __init__(self, kind: str, inputs: Sequence[Value], op: tf.Operation | None = None) -> None:
        self.kind, self.inputs, self.op = kind, list(inputs), op
        self.outputs: list[Value] = []
        self.blocks: list[Block] = []
        self.variables: list[Value] = []
        self.effect = Effect.NONE
        self.after: list[Node] = []  # The nodes of its block whose effects must come first.
        self.deferred: Deferred | None = None
        self.generator: KernelGenerator | None = None
        self.is_private = False  # Not every worker has it, so it must make no collective.

    @property
    def name(self) -> str:
        return self.kind if self.op is None else self.op.name

    @property
    def traced(self) -> tf.Operation:
        assert self.op is not None, f"{self.kind} stands for no op"
        return self.op

    @functools.cached_property
    def attributes(self) -> dict[str, Attribute]:
        """The op's attributes, less TensorFlow's private ones, which speak of its old graph."""
        found = {} if self.op is None else self.op.node_def.attr
        return {name: value for name, value in found.items() if not name.startswith("_")}

    @functools.cached_property
    def functions(self) -> list[str]:
        """The names of the functions that the op calls by itself, as a dataset's `map` does."""
        found = (
            each for value in self.attributes.values() for each in (value.func, *value.list.func)
        )
        return [each.name for each in found if each.name]

    @functools.cached_property
    def is_on_host(self) -> bool:
        """Whether the step asked for a CPU. Every other op goes to the replica's device."""
        return self.op is not None and "CPU" in self.op.device.upper()

    def add_output(self, dtype: tf.DType, shape: Shape) -> Value:
        self.outputs.append(Value(dtype, shape, self, len(self.outputs)))
        return self.outputs[-1]

    def copy(self, inputs: Sequence[tf.Tensor], **attributes: Attribute) -> list[tf.Tensor]:
        return self.copy_op(inputs, **attributes).outputs

    def copy_op(self, inputs: Sequence[tf.Tensor], **attributes: Attribute) -> tf.Operation:
        """Adds the op to the default graph, with other inputs and perhaps other attributes."""
        graph = tf.compat.v1.get_default_graph()
        for name in self.functions:
            # One that its graph lacks is known to the whole process.
            if function := self.traced.graph._get_function(name):
                graph._add_function_recursive(function, overwrite=True)
        return graph._create_op_internal(
            self.kind, list(inputs), name=self.name, attrs={**self.attributes, **attributes}
        )


@dataclasses.dataclass
class Program:
    body: Block
    arguments: list[Value]
    captures: dict[Value, tf.Tensor]  # The eager tensors and resources that the step refers to.

    @functools.cached_property
    def used(self) -> set[Value]:
        """The values that a node or a block takes. Read it only once the program is final."""
        nodes = list(self.body.walk())
        blocks = [self.body, *(block for node in nodes for block in node.blocks)]
        return {v for node in nodes for v in node.inputs} | {v for b in blocks for v in b.results}


def shape_of(tensor: tf.Tensor | tf.TensorSpec) -> Shape:
    shape = tensor.shape
    return None if shape.rank is None else tuple(shape.as_list())


def variable_shape(node: Node) -> Shape:
    """Returns the shape of the variable that is a traced op's first input, if that is known."""
    known = _tf.resource_variable_ops.get_eager_safe_handle_data(node.traced.inputs[0])
    if not (known and known.shape_and_type):
        return None
    return shape_of(tf.TensorSpec(tf.TensorShape(known.shape_and_type[0].shape)))


def is_static(shape: Shape) -> bool:
    return shape is not None and None not in shape


def merge_shapes(first: Shape, second: Shape) -> Shape:
    """Combines two descriptions of one tensor's shape. Where they disagree, the first holds."""
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def common_shape(first: Shape, second: Shape) -> Shape:
    """Returns what holds for a tensor that has either shape."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
