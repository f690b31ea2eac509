"""Reduces gradients before an optimizer sees them, so that it clips and skips as on one device."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.ordering import is_for_xla, keeps_program_order
from collective_strategy.cross_device.values import as_values
from collective_strategy.devices.names import is_gpu
from collective_strategy.distribute.mirrored import (
    LikePlainVariable,
    agreeing_updates,
    updates_agree,
)
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.embedding.lookups import table_of
from collective_strategy.gradients.reduce import Gradient, reduce_gradients
from collective_strategy.keras.accumulation import Accumulation
from collective_strategy.keras.context import (
    is_usual,
    replica_context,
    tf_variable,
)
from collective_strategy.keras.fit import adoption
from collective_strategy.keras.tables import table_updates
from collective_strategy.keras.updates import Reduction, as_means
from collective_strategy.logs import warn_once
from collective_strategy.partition.layouts import Layout
from collective_strategy.partition.program import Effect
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.summands import Summands

_GradsAndVars = Iterable[tuple[Gradient, keras.Variable | tf.Variable]]


@dataclasses.dataclass
class _Update:
    """One call of an optimizer's `apply`, which waits for its reduced gradients."""

    optimizer: keras.Optimizer
    variables: list[keras.Variable]
    original: Callable[[list[Gradient]], None]

    @property
    def has_tables(self) -> bool:
        return any(table_of(each) is not None for each in self.variables)

    def apply(self, grads: list[Gradient]) -> None:
        with agreeing_updates():
            self.original(grads)


def reduce_first(
    original: Original,
    optimizer: keras.Optimizer,
    grads: Iterable[Gradient],
    trainable_variables: Iterable[keras.Variable] | None = None,
) -> None:
    """Makes an optimizer's `apply` sum the replicas' gradients before it does anything else."""
    context, grads = tf.distribute.get_replica_context(), list(grads)
    # An inner optimizer gets them reduced.
    if not isinstance(context, CollectiveReplicaContext) or updates_agree():
        return original(optimizer, grads, trainable_variables)
    given = None if trainable_variables is None else list(trainable_variables)
    variables = given or getattr(optimizer, "_trainable_variables", [])
    apply = functools.partial(original, optimizer, trainable_variables=given)
    update, is_in_step = _Update(optimizer, variables, apply), partition.strategy_in_step()
    if is_in_step:
        adoption.adopt(context.strategy, [optimizer])
    if grads and variables and not optimizer.built:  # Its state decides how gradients travel.
        _build(context, optimizer, variables)
    if not is_in_step:
        return _apply_own_terms(update, grads, 1 / context.num_replicas_in_sync)
    if update.has_tables:
        return _apply_later(update, grads)
    if not tf.executing_eagerly():
        grads = Reduction(context, optimizer, grads, variables, may_shard=True).in_step(grads)
    elif (accumulation := Accumulation.of(optimizer)) and accumulation.has_unsent:
        accumulation.send()  # An eager step has whole gradients, which Keras accumulates itself.
    with partition.update_scope():
        return update.apply(grads)


def _build(
    context: CollectiveReplicaContext, optimizer: keras.Optimizer, variables: list[keras.Variable]
) -> None:
    """Builds an optimizer for all local replicas, so that a waiting restore reaches each."""

    def build(_: tf.distribute.Strategy) -> None:
        with keras.name_scope(optimizer.name, caller=optimizer):
            optimizer.build(variables)
        optimizer.built = True

    # The base class only leaves the replica's context, without waiting for the other replicas.
    tf.distribute.ReplicaContext._merge_call(context, build, (), {})


def skip_second_reduction(
    original: Original, optimizer: keras.Optimizer, grads_and_vars: _GradsAndVars
) -> _GradsAndVars:
    """Turns off Keras's own all-reduce for gradients that `reduce_first` has already summed."""
    return grads_and_vars if updates_agree() else original(optimizer, grads_and_vars)


def reduce_legacy(original: Original, grads_and_vars: _GradsAndVars) -> _GradsAndVars:
    """Makes tf_keras's all-reduce of gradients follow the strategy's options on gradients.

    If none is set, tf_keras reduces them itself.
    """
    context = replica_context()
    if context and context.strategy.extended.shards_optimizer:
        warn_once("shard_optimizer=True has no effect on the optimizers of tf_keras.")
    if not context or (codec := context.strategy.extended.gradient_codec).is_plain:
        return original(grads_and_vars)
    grads, variables = map(list, zip(*grads_and_vars, strict=True))
    if codec.adasum:
        grads = as_means(grads, 1 / context.num_replicas_in_sync)
    totals = context.launch(
        lambda launcher, own: reduce_gradients(launcher, own, codec),
        as_values(grads, context.launcher.device),
    )
    return list(zip(totals, variables, strict=True))


def _apply_later(update: _Update, grads: list[Gradient]) -> None:
    """Puts the update off until the step is partitioned, when each replica traces all of it.

    A step is first traced as for one device, where a sharded table's update has no form.
    """
    summands = Summands(grads)

    def trace(rows: Rows, tensors: list[tf.Tensor], layouts: Sequence[Layout]) -> list[tf.Tensor]:
        own = summands.of_replica(rows, tensors, layouts)
        _apply_own_terms(update, own, rows.share(tf.float64))
        return []

    partition.Deferred(
        "an update with sharded tables",
        lambda facts: (summands.needs(facts), []),
        trace,
        Effect.BARRIER,
    )(summands.tensors)


def _apply_own_terms(update: _Update, grads: list[Gradient], share: float | tf.Tensor) -> None:
    """Sums this replica's gradients with those of the others, and applies the sums.

    `share` is the fraction of the batch that this replica has. The gradients of sharded tables are
    not summed here: they go to the rows' owners during `apply`.
    """
    context = tf.distribute.get_replica_context()
    is_planned = _is_worth_planning(context, update)
    with table_updates.applying(context, grads, update.variables) as of_tables:
        grads = [of_tables.get(place, grad) for place, grad in enumerate(grads)]
        if context.num_replicas_in_sync == 1:
            return update.apply(grads)
        reduction = Reduction(context, update.optimizer, grads, update.variables, is_planned)
        grads = reduction.of_own_terms(grads, share, kept=of_tables)
        if not is_planned:
            return update.apply(grads)

        def apply(*whole: tf.Tensor) -> None:
            by_place = dict(zip(reduction.layouts, whole, strict=True))
            update.apply([by_place.get(place, each) for place, each in enumerate(grads)])

        shards: list[tf.Tensor] = [grads[place] for place in reduction.layouts]
        kinds = list(zip((each.dtype for each in shards), reduction.layouts.values(), strict=True))
        partition.TracedUpdate(context, apply, kinds).run(shards)


def _is_worth_planning(context: CollectiveReplicaContext, update: _Update) -> bool:
    """Whether to trace a replica's update apart, so that it can be sharded or fused."""
    if tf.executing_eagerly() or not keeps_program_order():
        return False
    values = map(tf_variable, [*update.variables, *update.optimizer.variables])
    if not all(isinstance(each, LikePlainVariable) for each in values):
        return False
    if context.strategy.extended.shards_optimizer:
        return True
    fuses = not (is_gpu(context.launcher.device) or is_for_xla())
    # A user's code around the rule may call `merge_call`, which an inner tf.function cannot.
    return fuses and is_usual(update.optimizer) and not update.has_tables
