"""Rules for ops that concatenate or slice tensors. Along the rows, they move segments."""

import itertools
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.partition.layouts import NodePlan, Split
from collective_strategy.partition.program import Attribute, Node
from collective_strategy.partition.rows import Rows, change_entry, length_of, segments_of
from collective_strategy.partition.rules.site import Site, rule


def _segments_between(split: Split, length: int, start: int, stop: int) -> tuple[int, int] | None:
    """Returns the range of segments that a stretch of the axis consists of, if it cuts none."""
    edges = list(itertools.accumulate(split.lengths(length), initial=0))
    if start < stop and start in edges and stop in edges:
        return edges.index(start), edges.index(stop)
    return None


def _part(split: Split, axis: int, segments: tuple[int, int]) -> Split:
    return Split.of_lengths(axis, split.segments[slice(*segments)])


@rule("ConcatV2")
def concat(site: Site) -> NodePlan | None:
    parts = range(len(site.inputs) - 1)
    split, axes = site.split(*parts), site.axes(len(parts), site.rank(0) or 1)
    if not split or not axes:
        return None
    if split.axis != axes[0]:
        return site.plan(dict.fromkeys(parts, split), split)
    needs, lengths = {}, []
    for index in parts:
        own = site.split(index)
        needs[index] = own = own if own and own.axis == split.axis else Split(split.axis)
        if not own.fits(site.shape(index), site.rows):
            return None
        lengths += own.lengths(site.shape(index)[split.axis] or 0)
    return site.plan(needs, Split.of_lengths(split.axis, lengths))


@rule("Split SplitV")
def split_up(site: Site) -> NodePlan | None:
    data, axis_input = (1, 0) if site.node.kind == "Split" else (0, 2)
    split, axes = site.split(data), site.axes(axis_input, site.rank(data) or 1)
    if not split or not axes:
        return None
    if split.axis != axes[0]:
        return site.plan({data: split}, split)
    lengths = [(shape and shape[split.axis]) or 0 for shape in site.output_shapes]
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    ranges = [each for edge in edges if (each := _segments_between(split, sum(lengths), *edge))]
    if len(ranges) < len(lengths):
        return None
    gives = (_part(split, split.axis, each) for each in ranges)
    return site.plan({data: split}, *gives, trace=_take_segments, options=(data, split, *ranges))


def _take_segments(
    _: Rows, node: Node, inputs: list[tf.Tensor], data: int, split: Split, *ranges: tuple[int, int]
) -> list[tf.Tensor]:
    return [segments_of(inputs[data], split, *each) for each in ranges]


@rule("Slice")
def slice_(site: Site) -> NodePlan | None:
    split, starts = site.split(0), site.inputs[1].constant
    if not split or starts is None:
        return None
    start, length = starts[split.axis], site.shape(0)[split.axis] or 0
    taken = _segments_between(split, length, start, start + (site.output_shape[split.axis] or 0))
    if not taken:
        return None
    result = _part(split, split.axis, taken)
    return site.plan({0: split}, result, trace=_slice_segments, options=(split, taken))


def _slice_segments(
    _: Rows, node: Node, inputs: list[tf.Tensor], split: Split, taken: tuple[int, int]
) -> list[tf.Tensor]:
    starts = change_entry(inputs[1], split.axis, lambda _: 0)
    sizes = change_entry(inputs[2], split.axis, lambda _: -1)
    return node.copy([segments_of(inputs[0], split, *taken), starts, sizes])


class _Kept(NamedTuple):
    """An axis of which a strided slice takes one unbroken stretch."""

    source: int
    target: int
    entry: int | None = None  # The index that bounds it. None if the slice takes it all.
    start: int | None = None
    stop: int | None = None


def _kept_axes(site: Site, rank: int) -> list[_Kept]:
    starts, stops, strides = (site.inputs[index].constant for index in (1, 2, 3))
    if strides is None:
        return []
    names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    from_start, to_end, ellipsis, added, dropped = (
        [site.attribute(f"{name}_mask") >> entry & 1 for entry in range(len(strides))]
        for name in names
    )
    kept, source, target = [], 0, 0
    for entry, stride in enumerate(strides):
        if ellipsis[entry]:
            for _ in range(rank - (len(strides) - 1 - sum(added))):
                kept.append(_Kept(source, target))
                source, target = source + 1, target + 1
        elif added[entry]:
            target += 1
        elif dropped[entry]:
            source += 1
        else:
            if stride == 1 and from_start[entry] and to_end[entry]:
                kept.append(_Kept(source, target))
            elif stride == 1 and starts is not None and stops is not None:
                start = None if from_start[entry] else starts[entry]
                stop = None if to_end[entry] else stops[entry]
                kept.append(_Kept(source, target, entry, start, stop))
            source, target = source + 1, target + 1
    return kept + [_Kept(source + each, target + each) for each in range(rank - source)]


def _without_bounds(node: Node, entry: int | None) -> dict[str, Attribute]:
    """Returns the masks with which a strided slice takes all of that entry's axis."""
    bit = 0 if entry is None else 1 << entry
    return {name: Attribute(i=node.attributes[name].i | bit) for name in ("begin_mask", "end_mask")}


@rule("StridedSlice")
def strided_slice(site: Site) -> NodePlan | None:
    split = site.split(0)
    for kept in _kept_axes(site, site.rank(0)):
        if split and kept.source == split.axis:
            length = site.shape(0)[split.axis] or 0
            start, stop, _ = slice(kept.start, kept.stop).indices(length)
            if taken := _segments_between(split, length, start, stop):
                result, options = _part(split, kept.target, taken), (split, taken, kept.entry)
                return site.plan({0: split}, result, trace=_stride_segments, options=options)
    return None


def _stride_segments(
    _: Rows,
    node: Node,
    inputs: list[tf.Tensor],
    split: Split,
    taken: tuple[int, int],
    entry: int | None,
) -> list[tf.Tensor]:
    own = segments_of(inputs[0], split, *taken)
    return node.copy([own, *inputs[1:]], **_without_bounds(node, entry))


@rule("StridedSliceGrad")
def strided_slice_gradient(site: Site) -> NodePlan | None:
    split = site.split(4)
    for kept in _kept_axes(site, len(site.output_shape)):
        if split and kept.target == split.axis and (length := site.output_shape[kept.source]):
            start, stop, _ = slice(kept.start, kept.stop).indices(length)
            if start % site.rows or length % site.rows:
                return None
            padding = start // site.rows, (length - stop) // site.rows
            options = kept.source, kept.target, kept.entry, padding
            result = split.padded(kept.source, start, stop - start, length - stop)
            return site.plan({4: split}, result, trace=_unstride_segments, options=options)
    return None


def _unstride_segments(
    rows: Rows,
    node: Node,
    inputs: list[tf.Tensor],
    source: int,
    target: int,
    entry: int | None,
    padding: tuple[int, int],
) -> list[tf.Tensor]:
    """Traces the gradient of a strided slice that takes whole segments.

    `padding` is the zeros before and after the stretch, for each row.
    """
    shape = change_entry(inputs[0], source, lambda _: length_of(inputs[4], target))
    [own] = node.copy([shape, *inputs[1:]], **_without_bounds(node, entry))
    if not any(padding):
        return [own]
    on_axis = tf.one_hot(source, tf.size(shape), dtype=tf.int32)[:, None]
    return [tf.pad(own, on_axis * tf.stack([each * rows.count for each in padding]))]
