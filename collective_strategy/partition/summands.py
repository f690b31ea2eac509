"""Hands a trace's gradients to code that wants each replica's own term of them."""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.partition.layouts import SUM, WHOLE, Fact, Layout, Split
from collective_strategy.partition.rows import Rows

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None


class Summands:
    """Takes gradients apart into the inputs of a `Deferred`, and puts them together in a replica.

    Attributes:
        tensors: The inputs.
    """

    def __init__(self, gradients: Sequence[Gradient]) -> None:
        self.tensors: list[tf.Tensor] = []
        # For each gradient: None, 0 if it is dense, or else its number of pieces.
        self._pieces: list[int | None] = []
        for gradient in gradients:
            if isinstance(gradient, tf.IndexedSlices):
                pieces = _pieces_of(gradient)
                self._pieces.append(len(pieces))
                self.tensors += [tensor for piece in pieces for tensor in piece]
                self.tensors.append(tf.convert_to_tensor(_dense_shape(gradient)))
            else:
                self._pieces.append(None if gradient is None else 0)
                self.tensors += [] if gradient is None else [tf.convert_to_tensor(gradient)]

    def needs(self, facts: Sequence[Fact]) -> list[Layout]:
        found: list[Layout] = []
        for count in (each for each in self._pieces if each is not None):
            for _ in range(count):
                layouts = [fact.layout for fact in facts[len(found) :][:2]]
                rows = (each for each in layouts if isinstance(each, Split) and each.axis == 0)
                found += [next(rows, WHOLE)] * 2
            found.append(WHOLE if count else SUM)
        return found

    def of_replica(
        self, rows: Rows, tensors: Sequence[tf.Tensor], layouts: Sequence[Layout]
    ) -> list[Gradient]:
        rest = iter(zip(tensors, layouts, strict=True))

        spread = tf.distribute.get_strategy().extended.gradient_codec.adasum

        def own_rows() -> tf.Tensor:
            tensor, layout = next(rest)
            if layout is not WHOLE:
                return tensor
            if spread:
                return rows.part_of(tensor, spread) if tensor.dtype.is_floating else tensor
            return tensor[:0] if rows.rank else tensor

        found: list[Gradient] = []
        for count in self._pieces:
            if count:
                values, ids = zip(*((own_rows(), own_rows()) for _ in range(count)), strict=True)
                found.append(
                    tf.IndexedSlices(tf.concat(values, 0), tf.concat(ids, 0), next(rest)[0])
                )
            else:
                found.append(None if count is None else next(rest)[0])
        return found


def _dense_shape(slices: tf.IndexedSlices) -> tf.Tensor:
    return tf.zeros([0], tf.int32) if slices.dense_shape is None else slices.dense_shape


def _pieces_of(slices: tf.IndexedSlices) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Takes apart the slices that a tape has concatenated, one piece for each use of a variable.

    The pieces may differ in their layouts.
    """
    values, ids = tf.convert_to_tensor(slices.values), tf.convert_to_tensor(slices.indices)
    if not all(
        tf.is_symbolic_tensor(each) and each.op.type == "ConcatV2" for each in (values, ids)
    ):
        return [(values, ids)]
    frames = values.op.traceback or ()
    if not any(frame.name == "AggregateIndexedSlicesGradients" for frame in frames):
        return [(values, ids)]
    return list(zip(values.op.inputs[:-1], ids.op.inputs[:-1], strict=True))
