"""Works out the shapes and small constants of a node's outputs, for one batch shape.

TensorFlow's own shape functions do it, on a copy of the op in a graph that never runs. Answers are
remembered, because a model repeats its layers and most of a step does not depend on the shape.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.partition.layouts import WHOLE, Fact
from collective_strategy.partition.program import (
    Effect,
    Node,
    Program,
    Shape,
    Value,
    is_static,
    merge_shapes,
    shape_of,
)

MEASURES = frozenset({"Shape", "ShapeN", "Size", "Rank"})  # They need no element of their inputs.
_MOST_ELEMENTS = 64  # Enough for any shape, list of axes or padding.
_MOST_ANSWERS = 100_000

_Known = tuple[Shape, tuple[int, ...] | None]


def small_constant(tensor: tf.Tensor) -> tuple[int, ...] | None:
    if not _is_small(shape_of(tensor), tensor.dtype):
        return None
    value = tf.get_static_value(tensor)
    if value is None and tf.is_symbolic_tensor(tensor):
        value = _tf.try_evaluate_constant(tensor)
    return None if value is None else tuple(np.ravel(value).tolist())


def _evaluate(tensor: tf.Tensor) -> _Known:
    """Returns what is known of a tensor that is computed from small constants.

    Its very shape may depend on them.
    """
    if tensor.dtype.is_integer and not tensor.shape.is_fully_defined():
        value = _tf.try_evaluate_constant(tensor)
        tensor = tensor if value is None else tf.constant(value)
    return shape_of(tensor), small_constant(tensor)


def _is_small(shape: Shape, dtype: tf.DType) -> bool:
    is_number = dtype.is_integer or dtype.is_bool or dtype in (tf.float32, tf.float64)
    return is_number and is_static(shape) and Fact(WHOLE, shape).size <= _MOST_ELEMENTS


class Inference:
    def __init__(self, program: Program) -> None:
        self._captures = program.captures
        self._scratch = _tf.FuncGraph("shapes")
        self._answers: dict[Hashable, list[_Known]] = {}
        self._examples: dict[Hashable, tf.Tensor] = {}
        self._identities: dict[Node, Hashable] = {}
        self._constants: dict[Node, _Known] = {}

    def outputs_of(self, node: Node, inputs: Sequence[Fact]) -> list[_Known]:
        """Returns each output's shape and constant. An op that would fail has unknown ones."""
        if node.kind == "Const":
            return [self._constant(node)]
        traced: list[_Known] = [(output.shape, None) for output in node.outputs]
        if node.kind in MEASURES:
            measured = (_measure(node.kind, each.shape) for each in inputs)
            return [found or known for found, known in zip(measured, traced, strict=True)]
        if node.kind == "LookupTableFindV2":  # Its shape function needs what a handle may lack.
            keys, values = inputs[1].shape, node.outputs[0].shape
            return (
                traced if keys is None or values is None else [(keys + values[len(keys) :], None)]
            )
        if node.kind == "DenseBincount" and len(rows := inputs[0].shape or ()) == 2:
            return [(merge_shapes((rows[0], None), traced[0][0]), None)]  # Its width may be open.
        # Not even a stateless draw is folded, because XLA would draw other numbers.
        is_fixed = node.effect is Effect.NONE and "Stateless" not in node.kind
        folds = is_fixed and all(each.constant is not None for each in inputs)
        all_static = all(is_static(each.shape) for each in (*node.inputs, *node.outputs))
        if all_static and not (folds and any(_is_small(v.shape, v.dtype) for v in node.outputs)):
            return traced
        if not traced or node.functions:
            return traced
        question = (
            self._identity(node),
            *((each.shape, each.constant) for each in inputs),
        )
        if question not in self._answers:
            if len(self._answers) > _MOST_ANSWERS:
                self._answers, self._examples, self._scratch = {}, {}, _tf.FuncGraph("shapes")
            self._answers[question] = self._ask_tensorflow(node, inputs, folds)
        answer = self._answers[question]
        if not answer:
            return [(None, None)] * len(traced)
        return [
            (merge_shapes(shape, output.shape), constant)
            for (shape, constant), output in zip(answer, node.outputs, strict=True)
        ]

    def _constant(self, node: Node) -> _Known:
        if node not in self._constants:
            [output], constant = node.outputs, None
            if _is_small(output.shape, output.dtype):
                constant = tuple(tf.make_ndarray(node.attributes["value"].tensor).ravel().tolist())
            self._constants[node] = output.shape, constant
        return self._constants[node]

    def _identity(self, node: Node) -> Hashable:
        """Returns everything that decides a node's outputs, apart from its inputs."""
        if node not in self._identities:
            attributes = sorted(node.attributes.items())
            self._identities[node] = (
                node.kind,
                *(value.SerializeToString() for _, value in attributes),
                *(value for value in node.inputs if value.dtype == tf.resource),
            )
        return self._identities[node]

    def _ask_tensorflow(self, node: Node, inputs: Sequence[Fact], folds: bool) -> list[_Known]:
        with self._scratch.as_default():
            try:
                outputs = node.copy(list(map(self._example, node.inputs, inputs)))
            except ValueError:
                return []
            return [_evaluate(each) if folds else (shape_of(each), None) for each in outputs]

    def _example(self, value: Value, fact: Fact) -> tf.Tensor:
        constant = None if value.is_container else fact.constant
        key = value if value.dtype == tf.resource else (value.dtype, fact.shape, constant)
        if key not in self._examples:
            if constant is None:
                self._examples[key] = tf.compat.v1.placeholder(value.dtype, fact.shape)
            else:
                self._examples[key] = tf.constant(constant, value.dtype, fact.shape)
            if value.dtype == tf.resource and value in self._captures:
                _tf.copy_handle_data(self._captures[value], self._examples[key])
        return self._examples[key]


def _measure(kind: str, shape: Shape) -> _Known | None:
    if shape is None:
        return None
    if kind == "Rank":
        return (), (len(shape),)
    lengths = tuple(length for length in shape if length is not None)
    is_known = len(lengths) == len(shape)
    if kind == "Size":
        return (), (math.prod(lengths),) if is_known else None
    return (len(shape),), lengths if is_known else None
