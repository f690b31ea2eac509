"""Lets a one-device trace hold code that only a replica can trace, such as a table's lookup."""

import dataclasses
import weakref
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.partition.layouts import SUM, WHOLE, Fact, Layout
from collective_strategy.partition.program import DEFERRED, Effect, Node, Value, shape_of
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.tracing import with_all_replicas

_by_key: "weakref.WeakValueDictionary[int, Deferred]" = weakref.WeakValueDictionary()


@dataclasses.dataclass(eq=False)
class Deferred:
    """An op with a rule and an implementation of its own.

    Attributes:
        name: Workers compare it, along with the rest of the step.
        plan: From the facts of its inputs, the layouts that it needs and the facts of its outputs.
        trace: Runs in each replica's context. It takes the inputs and their layouts.
    """

    name: str
    plan: Callable[[list[Fact]], tuple[Sequence[Layout], Sequence[Fact]]]
    trace: Callable[[Rows, list[tf.Tensor], Sequence[Layout]], Sequence[tf.Tensor]]
    effect: Effect = Effect.NONE
    gradient: Callable[..., Sequence[tf.Tensor | None]] | None = None  # As TensorFlow's are.
    expects_gathers: bool = True  # If not, a gather for its inputs is reported as a cost.

    def __call__(
        self, inputs: Sequence[tf.Tensor], like: Sequence[tf.Tensor | tf.TensorSpec] = ()
    ) -> list[tf.Tensor]:
        """Adds the op to the trace. Its outputs have the dtypes and shapes of `like`."""
        if tf.executing_eagerly():
            return self._run_whole(inputs)
        graph = tf.compat.v1.get_default_graph()
        _by_key[id(self)] = self
        while graph.building_function:  # Any of these may outlive the others.
            graph._collective_deferred = {self, *getattr(graph, "_collective_deferred", ())}
            graph = graph.outer_graph
        outputs = raw_ops.collective_strategy_deferred(
            list(inputs), [each.dtype for each in like], id(self)
        )
        for output, each in zip(outputs if like else (), like, strict=True):
            output.set_shape(each.shape)
        return outputs if like else []

    def _run_whole(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Runs the op now, in an eager step, where every worker has all of every tensor."""
        needs, _ = self.plan([Fact(WHOLE, shape_of(each)) for each in inputs])
        results: list[tf.Tensor] = []

        def on_replica() -> None:
            context = tf.distribute.get_replica_context()
            rows = Rows(context.launcher.rank, range(context.num_replicas_in_sync + 1))
            spread = context.strategy.extended.gradient_codec.adasum
            own = [
                rows.part_of(each, spread) if need is SUM else each
                for each, need in zip(inputs, needs, strict=True)
            ]
            outputs = self.trace(rows, own, needs)
            if context.index == 0:
                results.extend(outputs)

        def on_all(strategy: GroupStrategy) -> None:
            with with_all_replicas(strategy), _tf.record.stop_recording():
                strategy.run(on_replica)

        tf.distribute.get_replica_context().merge_call(on_all)
        return results

    def node(self, inputs: Sequence[Value], like: Sequence[Value] = ()) -> Node:
        """Returns the op as a node, for a program that has been read already."""
        node = Node(DEFERRED, inputs)
        node.deferred, node.effect = self, self.effect
        for each in like:
            node.add_output(each.dtype, each.shape)
        return node

    @staticmethod
    def of(op: tf.Operation) -> "Deferred":
        return _by_key[op.get_attr("key")]


@tf.RegisterGradient(DEFERRED)
def _gradient(op: tf.Operation, *upstream: tf.Tensor) -> Sequence[tf.Tensor | None]:
    gradient = _by_key[op.get_attr("key")].gradient
    return gradient(op, *upstream) if gradient else [None] * len(op.inputs)


def plan_whole(facts: list[Fact]) -> tuple[list[Layout], list[Fact]]:
    """Plans a node that passes its inputs on, whole."""
    return [WHOLE] * len(facts), [Fact(WHOLE, each.shape, each.constant) for each in facts]


MAKE_WHOLE = Deferred(
    "whole values",
    plan_whole,
    lambda _, tensors, __: tensors,
    gradient=lambda _, *upstream: upstream,
)
