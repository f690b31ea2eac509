"""Draws a replica's rows of a random tensor, with the values that they have on one device.

TensorFlow's uniform and normal numbers come from Philox, which makes a few of them from each value
of a counter. So any stretch can be drawn by moving the counter.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.partition.layouts import FIRST, WHOLE, Fact, NodePlan, Split
from collective_strategy.partition.program import Effect, Node
from collective_strategy.partition.rows import Count, Rows, change_entry

# Those with a generator in their kernel, and the op that draws the same from a given counter.
STATELESS_FORMS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
}
_PHILOX, _AUTOMATIC = 1, 3  # Outside XLA, the automatic choice is Philox.
_COUNTS_SET_ASIDE = 256  # For each number, by a call of a stateful kernel.


class KernelGenerator:
    """Takes the place of the generator in an op's kernel. Each replica counts for itself."""

    def __init__(self, seed: int, second_seed: int, is_seeded: int, drawn: int) -> None:
        self._seeds, self._is_seeded, self._drawn_at_first = (seed, second_seed), is_seeded, drawn
        self._drawn_so_far: dict[int, tf.Variable] = {}  # By rank.

    def arguments(self) -> list[int]:
        """Returns those of a generator that would go on where this one is."""
        counts = (int(each) for each in self._drawn_so_far.values())
        return [*self._seeds, self._is_seeded, next(counts, self._drawn_at_first)]

    def restart(self) -> None:
        self._drawn_at_first *= not self._is_seeded
        for variable in self._drawn_so_far.values() if self._is_seeded else ():
            variable.assign(0)

    def next_key_and_counter(self, rank: int, shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if rank not in self._drawn_so_far:
            with tf.init_scope():
                first = self._drawn_at_first
                self._drawn_so_far[rank] = _tf.ResourceVariable(first, False, dtype=tf.int64)
        handle = self._drawn_so_far[rank].handle
        before = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int64)
        size = tf.reduce_prod(tf.cast(shape, tf.int64))
        tf.raw_ops.AssignVariableOp(resource=handle, value=before + size)
        counter = tf.stack([before * _COUNTS_SET_ASIDE, tf.constant(self._seeds[1], tf.int64)])
        key = tf.constant(np.array(self._seeds[:1], np.int64).view(np.uint64))
        return key, tf.bitcast(counter, tf.uint64)


def is_draw(node: Node) -> bool:
    is_stateless = node.kind.startswith("Stateless") and "RandomGet" not in node.kind
    return is_stateless or node.effect is Effect.DRAW


def is_seeded(node: Node) -> bool:
    """Whether this is a stateful draw of all workers that gives the same numbers in every run."""
    if node.effect is not Effect.DRAW or node.is_private:
        return False
    return any(node.attributes[name].i for name in ("seed", "seed2") if name in node.attributes)


def plan_all_rows(node: Node) -> NodePlan:
    """Plans a draw of all rows, for a node with a generator in its kernel.

    The less common kinds take rank 0's numbers.
    """
    needs = (WHOLE,) * len(node.inputs)
    if node.generator:
        return NodePlan(needs, (WHOLE,), trace=_draw_all_rows)
    return NodePlan(needs, (FIRST,) * len(node.outputs))


def plan_own_rows(
    node: Node, inputs: list[Fact], output: Fact, split: Split, is_compiled: bool
) -> NodePlan | None:
    """Plans to draw only the replica's rows, if those lie together in memory."""
    is_stateless = node.kind in STATELESS_FORMS.values()
    if not (node.generator or (is_stateless and inputs[3].constant in ((_PHILOX,), (_AUTOMATIC,)))):
        return None
    if any(length != 1 for length in (output.shape or ())[: split.axis]):
        return None
    is_plain_uniform = "Uniform" in node.kind and node.outputs[0].dtype == tf.float32
    if is_compiled and not is_plain_uniform:  # XLA makes the others in its own way.
        return None
    return NodePlan((WHOLE,) * len(inputs), (split,), trace=_draw_own_rows, options=(split,))


def _from_counter(
    rows: Rows, node: Node, inputs: list[tf.Tensor]
) -> tuple[tf.Tensor, Callable[[tf.Tensor, tf.Tensor], tf.Tensor]]:
    """Returns the draw's first counter, and a function that draws a shape from any counter."""
    if not node.generator:
        _, key, start, *rest = inputs
        return start, lambda shape, counter: node.copy([shape, key, counter, *rest])[0]
    key, start = node.generator.next_key_and_counter(rows.rank, inputs[0])
    op = getattr(tf.raw_ops, STATELESS_FORMS[node.kind])
    bounds = dict(zip(("minval", "maxval"), inputs[1:], strict=False))
    rest_by_name = bounds or {"dtype": node.outputs[0].dtype}
    return start, lambda shape, counter: op(
        shape=shape, key=key, counter=counter, alg=_PHILOX, name=node.name, **rest_by_name
    )


def _draw_all_rows(rows: Rows, node: Node, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    counter, draw = _from_counter(rows, node, inputs)
    return [draw(inputs[0], counter)]


def _draw_own_rows(
    rows: Rows, node: Node, inputs: list[tf.Tensor], split: Split
) -> list[tf.Tensor]:
    shape, (counter, draw) = inputs[0], _from_counter(rows, node, inputs)
    known = tf.get_static_value(shape)
    lengths = tf.cast(shape, tf.int64) if known is None else known.tolist()
    trailing = lengths[split.axis + 1 :]
    width = tf.reduce_prod(trailing) if known is None else math.prod(trailing)
    length = tf.cast(lengths[split.axis], tf.int32) if known is None else lengths[split.axis]
    numbers_a_count = 2 if node.outputs[0].dtype.size == 8 else 4

    def draw_stretch(start: Count, count: Count) -> tf.Tensor:
        first, size = _wide(start) * width, _wide(count) * width
        surplus = first % numbers_a_count
        flat = tf.cast(tf.stack([size + surplus]), shape.dtype)
        drawn = draw(flat, _advance(counter, first // numbers_a_count))
        return tf.reshape(drawn[surplus:], change_entry(shape, split.axis, lambda _: count))

    return [tf.concat([draw_stretch(*each) for each in rows.stretches(length, split)], split.axis)]


def _wide(count: Count) -> Count:
    return tf.cast(count, tf.int64) if tf.is_tensor(count) else count


def _advance(counter: tf.Tensor, steps: Count) -> tf.Tensor:
    """Adds to a number of 128 bits."""
    words = tf.bitcast(counter, tf.int64)
    low = words[0] + steps
    carry = tf.cast((words[0] < 0) & (low >= 0), tf.int64)
    return tf.bitcast(tf.stack([low, words[1] + carry]), tf.uint64)
