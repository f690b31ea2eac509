"""Rules for ops that add, drop, move or stretch axes."""

import math

import tensorflow as tf

from collective_strategy.partition.layouts import NodePlan, Split
from collective_strategy.partition.program import Node
from collective_strategy.partition.rows import Rows, change_entry
from collective_strategy.partition.rules.site import Site, rule


@rule("Reshape")
def reshape(site: Site) -> NodePlan | None:
    split = site.split(0)
    result = split and _reshaped(split, site.shape(0), site.output_shape, site.rows)
    if not split or not result:
        return None
    return site.plan({0: split}, result, own_shapes={1: result.axis})


def _reshaped(
    split: Split, before: tuple[int | None, ...], after: tuple[int | None, ...], rows: int
) -> Split | None:
    """Returns the layout in which each replica keeps the same elements, if there is one."""
    through_rows = slice(split.axis + 1)
    if before[through_rows] == after[through_rows] and None not in before[through_rows]:
        return split
    old, new = ([length or 0 for length in shape] for shape in (before, after))
    if 0 in old or 0 in new:
        return None
    trailing = math.prod(old[split.axis + 1 :])
    runs = [length // rows * trailing for length in split.lengths(old[split.axis])]
    runs *= math.prod(old[: split.axis])  # Elements for each row.
    for axis in reversed(range(len(new))):
        repeats, trailing = math.prod(new[:axis]), math.prod(new[axis + 1 :])
        pattern = runs[: len(runs) // repeats]
        if len(pattern) * repeats == len(runs) and pattern * repeats == runs:  # noqa: SIM102
            if all(run % trailing == 0 for run in pattern):
                return Split.of_lengths(axis, pattern)
    return None


@rule("Squeeze")
def squeeze(site: Site) -> NodePlan | None:
    split, named = site.split(0), site.node.attributes["squeeze_dims"].list.i
    if not split or not (named or None not in site.shape(0)):
        return None
    ones = [axis for axis, length in enumerate(site.shape(0)) if length == 1]
    gone = tuple(sorted({axis % site.rank(0) for axis in named})) or tuple(ones)
    result = split.at(split.axis - sum(axis < split.axis for axis in gone))
    return site.plan({0: split}, result, trace=_squeeze_only, options=(gone,))


def _squeeze_only(
    _: Rows, node: Node, inputs: list[tf.Tensor], axes: tuple[int, ...]
) -> list[tf.Tensor]:
    """Squeezes only `axes`. With none named, the op would drop the axis of a single row too."""
    return [tf.squeeze(inputs[0], axes, node.name)] if axes else inputs


@rule("ExpandDims")
def expand_dims(site: Site) -> NodePlan | None:
    split, axes = site.split(0), site.axes(1, site.rank(0) + 1)
    if not split or not axes:
        return None
    return site.plan({0: split}, split.at(split.axis + (axes[0] <= split.axis)))


@rule("Transpose ConjugateTranspose")
def transpose(site: Site) -> NodePlan | None:
    order = site.axes(1, site.rank(0) or 1)
    return site.by_labels([range(site.rank(0))], order) if order else None


@rule("Pack")
def stack(site: Site) -> NodePlan | None:
    labels, axis = list(range(site.rank(0))), site.attribute("axis") % (site.rank(0) + 1)
    return site.by_labels([labels] * len(site.inputs), [*labels[:axis], None, *labels[axis:]])


@rule("Unpack")
def unstack(site: Site) -> NodePlan | None:
    labels, axis = list(range(site.rank(0))), site.attribute("axis") % site.rank(0)
    before, after = labels[:axis], labels[axis + 1 :]
    return site.by_labels([[*before, None, *after]], [*before, *after])


@rule("BroadcastTo")
def broadcast(site: Site) -> NodePlan | None:
    if not (split := site.split(0)):
        return None
    result = split.at(split.axis + len(site.output_shape) - site.rank(0))
    return site.plan({0: split}, result, own_shapes={1: result.axis})


@rule("Tile")
def tile(site: Site) -> NodePlan | None:
    split, multiples = site.split(0), site.inputs[1].constant
    if not split or multiples is None:
        return None
    return site.plan({0: split}, Split(split.axis, split.segments * multiples[split.axis]))


@rule("ReverseV2 Cumsum Cumprod CumulativeLogsumexp Roll")
def along_other_axes(site: Site) -> NodePlan | None:
    axes = site.axes(len(site.inputs) - 1, site.rank(0) or 1)
    if axes is None:
        return None
    labels = [None if axis in axes else axis for axis in range(site.rank(0))]
    return site.by_labels([labels], labels)


@rule("ReverseSequence")
def reverse_sequence(site: Site) -> NodePlan | None:
    time, batch = (site.attribute(name) % site.rank(0) for name in ("seq_dim", "batch_dim"))
    labels = [None if axis == time else axis for axis in range(site.rank(0))]
    return site.by_labels([labels, [batch]], labels)


@rule("Pad PadV2 MirrorPad MirrorPadGrad")
def pad(site: Site) -> NodePlan | None:
    """Plans a Pad. Padding the rows by whole batches, as a slice's gradient does, adds segments."""
    split, amounts = site.split(0), site.inputs[1].constant
    if not split or amounts is None:
        return None
    before, after = amounts[2 * split.axis : 2 * split.axis + 2]
    if not (before or after):
        return site.plan({0: split}, split)
    if before % site.rows or after % site.rows or site.node.kind.startswith("Mirror"):
        return None
    result = split.padded(split.axis, before, site.shape(0)[split.axis] or 0, after)
    return site.plan({0: split}, result, trace=_pad_own_rows, options=(split.axis,))


def _pad_own_rows(rows: Rows, node: Node, inputs: list[tf.Tensor], axis: int) -> list[tf.Tensor]:
    amounts = tf.reshape(inputs[1], [-1])
    for index in (2 * axis, 2 * axis + 1):
        amounts = change_entry(amounts, index, rows.own_length)
    return node.copy([inputs[0], tf.reshape(amounts, [-1, 2]), *inputs[2:]])
