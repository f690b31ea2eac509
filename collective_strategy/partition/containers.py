"""Plans the lists and optionals that carry tensors through loops, branches and their gradients.

All items of one container have one layout. It is recorded for the node that made the container,
and may change with a later write, so the planner goes over the program until none does.
"""

import dataclasses
from collections.abc import Iterable, Sequence

import tensorflow as tf

from collective_strategy.partition.layouts import (
    OPAQUE,
    WHOLE,
    CannotPartitionError,
    Fact,
    Layout,
    NodePlan,
    Split,
    common_fact,
)
from collective_strategy.partition.program import Attribute, Node, Shape, Value, merge_shapes
from collective_strategy.partition.rows import Rows

Arms = dict[Value, int]  # The arms that are running, by the value that picked each.
UNKNOWN_MAKER = Node("a container from an op with no rule", [])

# For each type of op, which of its inputs or outputs is an item or a stack of items.
_ITEM_INPUT = {"TensorListSetItem": 2, "TensorListPushBack": 1, "OptionalFromValue": 0}
_STACK_INPUT = {"TensorListFromTensor": 0, "TensorListScatterV2": 0} | {
    "TensorListScatterIntoExistingList": 1
}
_ITEM_OUTPUT = {"TensorListGetItem": 0, "TensorListPopBack": 1, "OptionalGetValue": 0}
_STACK_OUTPUT = {"TensorListStack": 0, "TensorListGather": 0}
_SHAPE_INPUT = {
    **dict.fromkeys(("EmptyTensorList", "TensorListReserve"), 0),
    **dict.fromkeys(("TensorListFromTensor", "TensorListPopBack", "TensorListStack"), 1),
    **dict.fromkeys(("TensorListGetItem", "TensorListGather", "TensorListScatterV2"), 2),
}
_MAKE = {"EmptyTensorList", "TensorListReserve", "TensorListFromTensor", "TensorListScatterV2"} | {
    "OptionalFromValue",
    "OptionalNone",
}
_ASK = {"TensorListLength", "TensorListElementShape", "OptionalHasValue"}
_COMBINE = {"ZerosLike", "AddN"}
_KINDS = {*_MAKE, *_ASK, *_ITEM_INPUT, *_STACK_INPUT, *_ITEM_OUTPUT, *_STACK_OUTPUT}
_WRITE_EVERY_ITEM = {"TensorListPushBack", "OptionalFromValue"}  # Others may leave some as zeros.


def is_container_op(node: Node) -> bool:
    if node.kind in _COMBINE:
        return node.inputs[0].is_container and node.inputs[0].shape == ()
    holds_several = node.kind.startswith("Optional") and len(node.inputs + node.outputs) > 2
    return node.kind in _KINDS and not holds_several


class Containers:
    """Tracks what the containers of a program hold, for one batch shape."""

    def __init__(self, rows: int) -> None:
        self.has_changed = False
        self._rows = rows
        self._items: dict[Node, Fact] = {UNKNOWN_MAKER: Fact()}
        self._kept_whole = {UNKNOWN_MAKER}
        self._arms: dict[Node, Arms] = {}
        self._sources: dict[Value, Value] = {}

    def keep_whole(self, container: Fact) -> None:
        """Makes a container's items whole, because it goes to an op with no rule."""
        if item := self._unify({*container.makers, UNKNOWN_MAKER}, None):
            for maker in item.makers - self._kept_whole:
                self.keep_whole(Fact(makers=frozenset({maker})))

    def plan(self, node: Node, inputs: Sequence[Fact], arms: Arms) -> tuple[NodePlan, list[Fact]]:
        kind = node.kind
        if kind in _MAKE:
            makers, self._arms[node] = frozenset({node}), dict(arms)
        else:
            sources = inputs if kind == "AddN" else inputs[:1]
            makers = frozenset().union(*(each.makers for each in sources))
        possible = self._possible(node, makers, arms) if kind == "OptionalGetValue" else set(makers)
        item = self._unify(possible, _written_item(node, inputs))
        layout = item.layout if item else WHOLE

        needs: list[Layout] = [WHOLE] * len(inputs)
        if kind in _ITEM_INPUT:
            needs[_ITEM_INPUT[kind]] = layout
        if kind in _STACK_INPUT:
            needs[_STACK_INPUT[kind]] = _stacked(layout)
        length = _length(node, inputs)
        outputs = [
            Fact(WHOLE, (), length, makers=makers) if each.is_container else Fact(WHOLE, each.shape)
            for each in node.outputs
        ]
        if kind == "TensorListLength":
            outputs[0] = Fact(WHOLE, (), inputs[0].constant)
        elif kind in _ITEM_OUTPUT or kind in _STACK_OUTPUT:
            item = item or Fact(WHOLE, _shape_given(node, inputs))
            outputs[-1] = _read(node, inputs, item)

        plan = NodePlan(tuple(needs), tuple(each.layout for each in outputs))
        if kind == "OptionalGetValue":
            plan = plan._replace(trace=_open_with_any_shape)
        elif isinstance(layout, Split) and kind in _SHAPE_INPUT:
            plan = plan._replace(own_shapes=((_SHAPE_INPUT[kind], layout.axis),))
        elif isinstance(layout, Split) and kind == "TensorListElementShape":
            plan = plan._replace(trace=_whole_item_shape, options=(layout.axis,))
        return plan, outputs

    def source_of(self, value: Value) -> Value:
        """Returns the value that was put into an optional, if `value` is known to be that one."""
        return self._sources.get(value, value)

    def _possible(self, opener: Node, makers: Iterable[Node], arms: Arms) -> set[Node]:
        """Returns those of `makers` whose optional `opener` may be opening.

        A branch's arms share their optionals, and each arm of its gradient opens its own.
        """
        [wanted] = opener.outputs

        def may_be_opened(maker: Node) -> bool:
            if maker.kind != "OptionalFromValue":
                return maker.kind != "OptionalNone"
            held = tf.TensorSpec(maker.inputs[0].shape, maker.inputs[0].dtype)
            fits = held.is_compatible_with(tf.TensorSpec(wanted.shape, wanted.dtype))
            return fits and all(arms.get(by, arm) == arm for by, arm in self._arms[maker].items())

        possible = set(filter(may_be_opened, makers))
        self._sources.pop(wanted, None)
        for maker in possible if len(possible) == 1 else ():
            if maker.kind == "OptionalFromValue" and self._arms[maker]:  # Then it ran only once.
                self._sources[wanted] = self.source_of(maker.inputs[0])
        return possible

    def _unify(self, makers: set[Node], written: Fact | None) -> Fact | None:
        """Gives all these containers one kind of item, which covers `written`, and returns it."""
        found = [self._items[maker] for maker in makers if maker in self._items]
        found += [written] if written else []
        if not found:
            return None
        item, stays_whole = found[0], not self._kept_whole.isdisjoint(makers)
        for other in found:
            item, conflict = common_fact(item, other, self._rows)
            stays_whole |= conflict
        if stays_whole:
            if any(each.layout is OPAQUE for each in found):
                raise CannotPartitionError(next(iter(makers)), "it keeps a kernel's scratch data")
            item = dataclasses.replace(item, layout=WHOLE)
            self._kept_whole |= makers
        item = dataclasses.replace(item, repeated_for=None)
        for maker in makers:
            self.has_changed |= self._items.get(maker) != item
            self._items[maker] = item
        return item


def _written_item(node: Node, inputs: Sequence[Fact]) -> Fact | None:
    if node.kind in _ITEM_INPUT:
        given = inputs[_ITEM_INPUT[node.kind]]
        layout = (
            given.layout if isinstance(given.layout, Split) or given.layout is OPAQUE else WHOLE
        )
        # Gradients keep shapes and choices in containers. Those are never added up or zeroed.
        is_exact = not node.inputs[_ITEM_INPUT[node.kind]].dtype.is_floating
        constant = given.constant if node.kind in _WRITE_EVERY_ITEM and is_exact else None
        return dataclasses.replace(given, layout=layout, constant=constant)
    if node.kind in _STACK_INPUT:
        given = inputs[_STACK_INPUT[node.kind]]
        split = given.layout if isinstance(given.layout, Split) else None
        layout = split.at(split.axis - 1) if split and split.axis else WHOLE
        shape = given.shape and given.shape[1:]
        return dataclasses.replace(given, layout=layout, shape=shape, constant=None)
    return None


def _read(node: Node, inputs: Sequence[Fact], item: Fact) -> Fact:
    traced = node.outputs[-1]
    if node.kind in _ITEM_OUTPUT:
        makers = item.makers or frozenset([UNKNOWN_MAKER] if traced.is_container else [])
        return dataclasses.replace(
            item, shape=merge_shapes(item.shape, traced.shape), makers=makers
        )
    counts = inputs[1].shape if node.kind == "TensorListGather" else inputs[0].constant
    shape = None if item.shape is None else (*(counts or (None,)), *item.shape)
    shape = merge_shapes(shape, traced.shape)
    return dataclasses.replace(item, layout=_stacked(item.layout), shape=shape, constant=None)


def _stacked(layout: Layout) -> Layout:
    return layout.at(layout.axis + 1) if isinstance(layout, Split) else layout


def _shape_given(node: Node, inputs: Sequence[Fact]) -> Shape:
    """Returns the shape of the zeros that a list gives for an item that was never written."""
    given = inputs[_SHAPE_INPUT[node.kind]] if node.kind in _SHAPE_INPUT else Fact()
    if given.constant is None or not given.shape:
        return None
    return tuple(None if length < 0 else length for length in given.constant)


def _length(node: Node, inputs: Sequence[Fact]) -> tuple[int, ...] | None:
    match node.kind:
        case "TensorListReserve":
            return inputs[1].constant
        case "TensorListFromTensor":
            length = (inputs[0].shape or (None,))[0]
            return None if length is None else (length,)
        case "TensorListSetItem" if not node.traced.get_attr("resize_if_index_out_of_bounds"):
            return inputs[0].constant
        case "ZerosLike" | "AddN":
            return inputs[0].constant
    return None


def _open_with_any_shape(_: Rows, node: Node, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    unknown = Attribute.ListValue(shape=[tf.TensorShape(None).as_proto()])
    return node.copy(inputs, output_shapes=Attribute(list=unknown))


def _whole_item_shape(
    rows: Rows, node: Node, inputs: list[tf.Tensor], axis: int
) -> list[tf.Tensor]:
    return [rows.whole_shape(node.copy(inputs)[0], axis)]
