"""Plans an optimizer's update by itself, for a replica that traces its own step.

In `fit` the update is part of a step that is partitioned as a whole. In a `strategy.run` loop it is
traced apart from the caller's graph, as for whole slots and gradients, and then copied into it.
"""

import contextvars
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.cross_device.ordering import is_for_xla
from collective_strategy.devices.names import is_gpu
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition import costs, effects, reading
from collective_strategy.partition.deferred import Deferred
from collective_strategy.partition.emitter import Emitter
from collective_strategy.partition.forwarding import UPDATE_SCOPE
from collective_strategy.partition.fusion import simplify_updates
from collective_strategy.partition.layouts import WHOLE, Fact
from collective_strategy.partition.plan import Plan, Target
from collective_strategy.partition.planner import Planner
from collective_strategy.partition.program import Effect, Value, shape_of
from collective_strategy.partition.resources import slots_among
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.schedule import Scheduler
from collective_strategy.partition.tracing import strategy_in_step

_ARITHMETIC = (Effect.NONE, Effect.READ, Effect.WRITE, Effect.CHECK)
_traced_apart = contextvars.ContextVar("traced_apart", default=False)


def will_be_planned() -> bool:
    """Whether the ops that are being added are only a model for each replica's own."""
    return not tf.executing_eagerly() and (_traced_apart.get() or bool(strategy_in_step()))


def update_scope() -> tf.name_scope:
    """Returns a context that marks the ops made in it as an optimizer's update."""
    return tf.name_scope(UPDATE_SCOPE)


def with_other_replicas(
    work: Callable[[list[tf.Tensor]], Sequence[tf.Tensor]],
    tensors: Sequence[tf.Tensor],
    like: Sequence[tf.Tensor | tf.TensorSpec],
) -> list[tf.Tensor]:
    """Returns `work(tensors)`, which makes collectives, from within an optimizer's update.

    If the update is being traced apart, the work is put off until it is copied.
    """
    if not _traced_apart.get():
        return list(work(list(tensors)))
    gives = [Fact(WHOLE, shape_of(each)) for each in like]
    return Deferred(
        "a collective in an update",
        lambda facts: ([WHOLE] * len(facts), gives),
        lambda _, own, __: work(own),
        Effect.EXTERNAL,  # That keeps these in order.
    )(tensors, like)


class TracedUpdate:
    """An update that the calling replica has traced apart from its graph.

    Args:
        update: Takes a whole gradient for each of `gradients`. It may refer to any other tensor.
        gradients: The dtype and the layout of each that comes in shards.
    """

    def __init__(
        self,
        context: CollectiveReplicaContext,
        update: Callable[..., object],
        gradients: Sequence[tuple[tf.DType, Sharded]],
    ) -> None:
        def marked(*whole: tf.Tensor) -> None:
            with setting(_traced_apart, True), update_scope():
                update(*whole)

        self._context, self._layouts = context, [layout for _, layout in gradients]
        specs = [tf.TensorSpec(layout.shape, dtype) for dtype, layout in gradients]
        self._function = tf.function(marked, autograph=False).get_concrete_function(*specs)
        self._program = reading.read(self._function, is_compiled=True)  # So it warns of nothing.
        body = self._program.body
        effects.prune(body, effects.find_live(body, effects.ALL_LASTING))
        self._slots = slots_among(self._program)

    def slots_needed_whole(self) -> list[tf.Variable]:
        """Returns the slots that it uses, if it gathers anything but a variable's new value."""
        needs_whole = costs.needs_whole_tensors(self._plan(Target()))
        return list(map(self._variable, self._slots)) if needs_whole else []

    def run(self, own_shards: Sequence[tf.Tensor]) -> None:
        """Adds this replica's share of the update to the caller's graph."""
        context, graph = self._context, tf.compat.v1.get_default_graph()
        nodes = list(self._program.body.walk())
        # These are left as they were traced: a collective cannot be copied, and a plan would change
        # which replicas print or draw.
        if not (self._slots or own_shards) and any(
            each.effect not in _ARITHMETIC for each in nodes
        ):
            self._function()
            return
        if any("queue" in each.attributes for each in nodes):
            raise NotImplementedError(
                "This optimizer makes a collective of its own, which it cannot with "
                "shard_optimizer=True. It is given gradients that are reduced already."
            )
        # A replica's rows of a table are its own, and must not get rank 0's values.
        target = Target(is_gpu(context.launcher.device), is_for_xla(), shares_rounding=False)
        plan = self._plan(target)
        inputs = dict(zip(self._program.arguments, own_shards, strict=True))
        for value, tensor in self._program.captures.items():
            if value in self._program.used:
                is_slot = value in self._slots
                own = self._variable(value).values[context.index].handle if is_slot else tensor
                inputs[value] = graph.capture(own)
        rows = Rows(context.launcher.rank, range(context.num_replicas_in_sync + 1))
        Emitter(plan, Scheduler(plan), context, rows).emit(inputs)

    def _variable(self, handle: Value) -> tf.Variable:
        return _tf.distribute_utils.value_container(self._program.captures[handle])

    def _plan(self, target: Target) -> Plan:
        is_sharded = self._context.strategy.extended.shards_optimizer
        simplify_updates(
            self._program, self._slots if is_sharded else None, target.runs_own_kernels
        )
        effects.order(self._program.body)
        arguments = [Fact(each, each.shape) for each in self._layouts]
        return Planner(self._program, target, self._slots).plan(arguments, 1, may_split=False)
