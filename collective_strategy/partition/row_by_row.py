"""Splits code that treats each row on its own, but with ops whose rules cannot show that."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.partition.deferred import Deferred
from collective_strategy.partition.layouts import WHOLE, Fact, Layout, Split
from collective_strategy.partition.program import Shape, merge_shapes, shape_of

_Function = Callable[..., Sequence[tf.Tensor]]


def row_by_row(
    name: str,
    function: _Function,
    inputs: Sequence[tf.Tensor],
    like: Sequence[tf.Tensor | tf.TensorSpec],
    shapes_from: Sequence[int] = (),
) -> list[tf.Tensor]:
    """Has each replica call `function` on its own rows.

    Args:
        function: Neither draws random numbers nor uses variables.
        inputs: They and the outputs have the rows on their first axis.
        like: Gives the outputs' dtypes and shapes.
        shapes_from: For each output, an input that has its shape, if there is one.
    """
    shapes: list[Shape] = [shape_of(each) for each in like]

    def plan(facts: list[Fact]) -> tuple[list[Layout], list[Fact]]:
        layouts = (each.layout for each in facts)
        layout = next((x for x in layouts if isinstance(x, Split) and x.axis == 0), WHOLE)
        rows = next((each.shape[0] for each in facts if each.shape and each.shape[0]), None)
        known = [facts[index].shape for index in shapes_from] or [None] * len(shapes)
        outputs = [
            Fact(layout, merge_shapes(same, shape and (rows, *shape[1:])))
            for same, shape in zip(known, shapes, strict=True)
        ]
        return [layout] * len(facts), outputs

    gradient = functools.partial(_gradient, name, function)
    return Deferred(name, plan, lambda _, own, __: function(*own), gradient=gradient)(inputs, like)


def _gradient(
    name: str, function: _Function, op: tf.Operation, *upstream: tf.Tensor | None
) -> list[tf.Tensor | None]:
    """Computes the function again, under a tape."""
    count = len(op.inputs)
    sources = [index for index, each in enumerate(op.inputs) if each.dtype.is_floating]
    targets = [index for index, each in enumerate(upstream) if each is not None]

    def backward(*tensors: tf.Tensor) -> list[tf.Tensor]:
        watched = [tensors[index] for index in sources]
        with tf.GradientTape() as tape:
            tape.watch(watched)
            outputs = function(*tensors[:count])
        found = tape.gradient([outputs[i] for i in targets], watched, list(tensors[count:]), "zero")
        return list(map(tf.convert_to_tensor, found))

    found = {}
    if sources and targets:
        inputs = [*op.inputs, *(tf.convert_to_tensor(upstream[index]) for index in targets)]
        like = [op.inputs[index] for index in sources]
        gradients = row_by_row(f"{name}'s gradient", backward, inputs, like, sources)
        found = dict(zip(sources, gradients, strict=True))
    return [found.get(index) for index in range(count)]
