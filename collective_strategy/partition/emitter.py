"""Builds one replica's graph from a plan."""

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import cast

import tensorflow as tf

from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.gradients import shard
from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition import shards, transfers
from collective_strategy.partition.inference import MEASURES
from collective_strategy.partition.layouts import (
    ANY,
    FIRST,
    IDENTICAL,
    OPAQUE,
    SUM,
    WHOLE,
    Layout,
    Split,
    takes_transfer,
)
from collective_strategy.partition.plan import Plan
from collective_strategy.partition.planner import is_filler
from collective_strategy.partition.program import BRANCH, LOOP, Block, Effect, Node, Value
from collective_strategy.partition.rounding import add_in_order, is_rounded_sum
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.schedule import Scheduler

_ONCE_A_WORKER = (Effect.REPORT, Effect.EXTERNAL)
_COLLECTIVES_RESULT = IDENTICAL  # Under this layout, a value is held as a transfer gave it.


class Emitter:
    """Adds one replica's ops to the tf.function that is being traced, in that replica's context."""

    def __init__(
        self, plan: Plan, scheduler: Scheduler, context: CollectiveReplicaContext, rows: Rows
    ) -> None:
        self._plan, self._scheduler, self._context, self._rows = plan, scheduler, context, rows
        # By value and layout, for the graph that is being built and those around it.
        self._held: collections.ChainMap[Hashable, tf.Tensor] = collections.ChainMap()
        self._checks: list[tf.Operation] = []  # Those of the graph that is being built.

    def emit(self, inputs: Mapping[Value, tf.Tensor]) -> list[tf.Tensor]:
        """Takes the program's arguments and captures, and returns its results."""
        for value, tensor in inputs.items():
            self._put(value, tensor)
        return self._block(self._plan.program.body, None)

    def _block(self, block: Block, owner: Node | None) -> list[tf.Tensor]:
        for step in self._scheduler.steps(block, owner):
            if isinstance(step, Node):
                for value, tensor in zip(step.outputs, self._node(step), strict=False):
                    self._put(value, tensor)
            elif isinstance(step, tuple):
                self._gather_in_place(step)
            else:
                self._transfer(step)
        return [
            self._filler(owner.outputs[index])
            if owner and is_filler(value)
            else self._get(value, to)
            for index, (value, to) in enumerate(self._plan.results_of(block, owner))
        ]

    def _inner_block(self, block: Block, owner: Node, *variables: tf.Tensor) -> list[tf.Tensor]:
        """Emits a block that has a graph of its own, whose tensors cannot be used outside."""
        outer = self._held, self._checks
        self._held, self._checks = self._held.new_child(), []
        for value, tensor in zip(owner.variables, variables, strict=True):
            self._put(value, tensor)
        results = self._block(block, owner)
        self._held, self._checks = outer
        return results

    # Values

    def _put(self, value: Value, tensor: tf.Tensor) -> None:
        layout = self._plan.facts[value].layout
        self._held[value, layout] = self._with_shape(tensor, value, layout)

    def _with_shape(self, tensor: tf.Tensor, value: Value, layout: Layout) -> tf.Tensor:
        if value.shape is not None and layout is not OPAQUE and not tensor.shape.is_fully_defined():
            tensor.set_shape(self._rows.static_shape(value.shape, layout))
        return tensor

    def _get(self, value: Value, need: Layout) -> tf.Tensor:
        fact = self._plan.facts[value]
        if need in (ANY, fact.layout):
            return self._held[value, fact.layout]
        whole = self._held[value, _COLLECTIVES_RESULT if takes_transfer(fact, need) else WHOLE]
        if not isinstance(need, Split | Sharded) and need is not SUM:
            return whole
        if (value, need) not in self._held:
            if isinstance(need, Split):
                may_broadcast = fact.shape is None or fact.shape[need.axis] is None
                own = self._rows.cut(whole, need, may_broadcast)
            elif isinstance(need, Sharded):
                own = self._shard_of(value, whole, need)
            else:
                own = self._rows.part_of(
                    whole, spread=self._context.strategy.extended.gradient_codec.adasum
                )
            self._held[value, need] = own
        return self._held[value, need]

    def _shard_of(self, value: Value, whole: tf.Tensor, layout: Sharded) -> tf.Tensor:
        """Where it can, it computes the shard anew, so that `whole` is unused and never runs."""
        node, rank = value.node, self._rows.rank
        is_whole = self._plan.facts[value].layout is WHOLE
        if node and node.kind in shards.MAKE_OWN and is_whole and layout.shape:
            inputs = [self._get(each, WHOLE) for each in node.inputs]
            return shards.make_own(node, inputs, layout, rank)
        return tf.ensure_shape(layout.cut(whole, rank), layout.shape_of(rank))

    def _transfer(self, values: Sequence[Value]) -> None:
        held = []
        for value in values:
            layout = self._plan.facts[value].layout
            sent_as = FIRST if layout is WHOLE else layout
            held.append(transfers.Held(self._held[value, layout], sent_as, value.shape))

        def launch(launcher: CollectiveReplicaLauncher, _: None) -> list[tf.Tensor]:
            return transfers.make_whole(launcher, self._rows, held)

        for value, tensor in zip(values, self._context.launch(launch, None), strict=True):
            self._held[value, _COLLECTIVES_RESULT] = self._with_shape(tensor, value, WHOLE)

    def _gather_in_place(self, assignments: Sequence[Node]) -> None:
        handles, values = zip(*(node.inputs for node in assignments), strict=True)
        layouts = [cast(Sharded, self._plan.facts[each].layout) for each in values]
        given = [self._get(v, ANY) for v in values], layouts, [self._get(v, ANY) for v in handles]
        with tf.control_dependencies(self._checks):
            self._context.launch(lambda each, _: shard.all_gather_into(each, *given), None)

    def _filler(self, like: Value) -> tf.Tensor:
        fact = self._plan.facts[like]
        shape = self._rows.static_shape(fact.shape, fact.layout) or ()
        return tf.zeros([length or 0 for length in shape], like.dtype)

    # Nodes

    def _node(self, node: Node) -> Sequence[tf.Tensor]:
        plan = self._plan.nodes[node]
        if node.kind == "Const":  # They are half of all nodes, and most are alike.
            key = node.attributes["value"].SerializeToString(), node.is_on_host
            with tf.device(HOST) if node.is_on_host else contextlib.nullcontext():
                return [self._once(key, lambda: node.copy([])[0])]
        if node.kind == "FakeParam":
            return [self._filler(node.outputs[0])]
        if node.kind == LOOP:
            for request in self._scheduler.requests(node):  # Once, and not in each iteration.
                self._get(*request)
        inputs = [self._get(*request) for request in self._plan.inputs_of(node)]
        if node.blocks:
            return (
                self._branch(node, inputs[0]) if node.kind == BRANCH else self._loop(node, inputs)
            )
        if node.kind in MEASURES:
            return [self._measure(node, index) for index in range(len(inputs))]
        for index, axis in plan.own_shapes:
            own_shape = functools.partial(self._rows.own_shape, inputs[index], axis)
            inputs[index] = self._once((inputs[index].ref(), axis), own_shape)
        with contextlib.ExitStack() as stack:
            if node.effect is Effect.WRITE and self._checks:
                stack.enter_context(tf.control_dependencies(self._checks))
            if node.deferred:
                return node.deferred.trace(self._rows, inputs, plan.needs)
            if node.is_on_host:
                stack.enter_context(tf.device(HOST))
            if node.effect in _ONCE_A_WORKER:
                return self._once_a_worker(node, inputs)
            if plan.trace:
                return plan.trace(self._rows, node, inputs, *plan.options)
            if is_rounded_sum(node) and self._plan.facts[node.outputs[0]].layout is WHOLE:
                return [add_in_order(inputs, node.name)]
            op = node.copy_op(inputs)
        if node.effect is Effect.CHECK:
            self._checks.append(op)
        return op.outputs

    def _measure(self, node: Node, index: int) -> tf.Tensor:
        """Returns the rank, size or shape that one of the node's inputs has on one device."""
        value, dtype = node.inputs[index], node.outputs[index].dtype
        tensor, layout = self._get(value, ANY), self._plan.facts[value].layout
        if isinstance(layout, Sharded):
            known = {"Rank": len(layout.shape), "Size": layout.size}
            return tf.constant(known.get(node.kind, layout.shape), dtype)
        if node.kind == "Rank":
            return tf.rank(tensor)
        if not isinstance(layout, Split):
            return (tf.size if node.kind == "Size" else tf.shape)(tensor, dtype)
        if node.kind == "Size":
            return self._rows.whole_length(tf.size(tensor, dtype))
        lengths = list(value.shape or [None] * (layout.axis + 2))
        lengths[layout.axis] = self._rows.total
        if self._plan.nodes[node].options[index] and not any(each is None for each in lengths):
            key = value.shape, layout.axis, dtype  # Most of a gradient's many shapes are alike.
            return self._once(key, lambda: tf.cast(tf.stack(lengths), dtype))
        return self._rows.whole_shape(tf.shape(tensor, dtype), layout.axis)

    def _once(self, key: Hashable, compute: Callable[[], tf.Tensor]) -> tf.Tensor:
        if key not in self._held:
            self._held[key] = compute()
        return self._held[key]

    def _once_a_worker(self, node: Node, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Runs a print or a call of Python on each worker's first replica.

        Rank 0's results count.
        """
        used = [each for each in node.outputs if each in self._plan.program.used]
        if used and (node.is_private or any(v.dtype in (tf.resource, tf.variant) for v in used)):
            return node.copy(inputs)
        # A function that the op calls, as a dataset's `reduce` does, may write to variables.
        runs_here = self._context.index == 0 or node.functions
        outputs = node.copy(inputs) if runs_here else [None] * len(node.outputs)
        for value in used:
            share = functools.partial(transfers.from_first_replica, dtype=value.dtype)
            self._put(value, self._context.launch(share, outputs[value.index]))
        return []

    def _branch(self, node: Node, choice: tf.Tensor) -> Sequence[tf.Tensor]:
        if node in self._plan.only_arm:
            return self._block(self._plan.only_arm[node], node)

        def arm(block: Block) -> tuple[list[tf.Tensor], tf.Tensor]:
            return self._inner_block(block, node), tf.constant(False)  # There must be a tensor.

        arms = [functools.partial(arm, block) for block in node.blocks]
        if choice.dtype == tf.bool:
            results, done = tf.cond(choice, *arms, name=node.name)
        else:
            results, done = tf.switch_case(choice, arms, name=node.name)
        inner = {each.effect for block in node.blocks for each in block.nodes} - {Effect.NONE}
        if inner == {Effect.CHECK}:
            self._checks.append(done.op)
        return results

    def _loop(self, node: Node, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        condition, body = node.blocks
        shapes = [
            tf.TensorShape(self._rows.static_shape(value.shape, layout))
            for value, layout in zip(node.variables, self._plan.nodes[node].gives, strict=True)
        ]

        def with_shapes(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
            for tensor, shape in zip(tensors, shapes, strict=True):
                tensor.set_shape(shape)
            return list(tensors)

        results = tf.while_loop(
            lambda *variables: self._inner_block(condition, node, *variables)[0],
            lambda *variables: with_shapes(self._inner_block(body, node, *variables)),
            with_shapes(inputs),
            shapes,
            parallel_iterations=node.traced.get_attr("parallel_iterations"),
            name=node.name,
        )
        return tf.nest.flatten(results)
