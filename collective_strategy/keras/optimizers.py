"""Reduces gradients before an optimizer sees them, so that it clips and skips as on one device."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.embedding.lookups import table_of
from collective_strategy.gradients.codec import Recipe, on_values
from collective_strategy.keras.context import replica_context
from collective_strategy.keras.fit import adoption
from collective_strategy.keras.tables import table_updates
from collective_strategy.partition.layouts import WHOLE, Fact, Layout
from collective_strategy.partition.program import Effect, shape_of
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.summands import Gradient, Summands

_Apply = Callable[[list[Gradient]], None]


def reduce_first(
    original: Original,
    optimizer: keras.Optimizer,
    grads: Iterable[Gradient],
    trainable_variables: Iterable[keras.Variable] | None = None,
) -> None:
    context, grads = tf.distribute.get_replica_context(), list(grads)
    # An inner optimizer gets them reduced.
    if not isinstance(context, CollectiveReplicaContext) or context.updates_agree:
        return original(optimizer, grads, trainable_variables)
    given = None if trainable_variables is None else list(trainable_variables)
    variables = given or getattr(optimizer, "_trainable_variables", [])
    apply = functools.partial(original, optimizer, trainable_variables=given)
    if not partition.strategy_in_step():
        return _apply_own_terms(apply, grads, variables, 1 / context.num_replicas_in_sync)
    adoption.adopt(context.strategy, [optimizer])
    if any(table_of(each) is not None for each in variables):
        if not optimizer.built:
            with keras.name_scope(optimizer.name, caller=optimizer):
                optimizer.build(variables)
        return _apply_later(apply, grads, variables)
    if not tf.executing_eagerly():
        recipe = context.strategy.extended.job_ops.recipe
        grads = _made_whole(grads) if recipe == Recipe() else _reduced_by(recipe, grads)
    with _updates_agreeing(context):
        return apply(grads)


def skip_second_reduction(original: Original, optimizer: Any, grads_and_vars: Any) -> Any:
    reduced = getattr(tf.distribute.get_replica_context(), "updates_agree", False)
    return grads_and_vars if reduced else original(optimizer, grads_and_vars)


def reduce_legacy(original: Original, grads_and_vars: Any) -> Any:
    """tf_keras takes this path only for the strategy's options on gradients."""
    context = replica_context()
    if not context or context.strategy.extended.cross_device_ops.recipe == Recipe():
        return original(grads_and_vars)
    grads, variables = zip(*grads_and_vars, strict=True)
    return list(zip(_reduce(list(grads), 1 / context.num_replicas_in_sync), variables, strict=True))


def _made_whole(grads: list[Gradient]) -> list[Gradient]:
    tensors = [each for each in tf.nest.flatten(grads, True) if tf.is_symbolic_tensor(each)]
    whole = dict(zip(map(id, tensors), partition.MAKE_WHOLE(tensors, tensors), strict=True))
    return tf.nest.map_structure(
        lambda each: whole.get(id(each), each), grads, expand_composites=True
    )


def _reduced_by(recipe: Recipe, grads: list[Gradient]) -> list[Gradient]:
    if recipe.adasum or recipe.sparse == "dense":
        grads = [None if each is None else tf.convert_to_tensor(each) for each in grads]
    summands = Summands(grads)

    def is_sparse(gradient: Gradient) -> bool:
        return isinstance(gradient, tf.IndexedSlices)

    def parts(gradients: list[Gradient]) -> list[tf.Tensor]:
        present = [each for each in gradients if each is not None]
        return tf.nest.flatten([(g.values, g.indices) if is_sparse(g) else g for g in present])

    specs = [
        tf.TensorSpec([None, *part.shape[1:]] if is_sparse(each) else part.shape, part.dtype)
        for each in grads
        for part in parts([each])
    ]

    def trace(rows: Rows, tensors: list[tf.Tensor], layouts: Sequence[Layout]) -> list[tf.Tensor]:
        return parts(_reduce(summands.of_replica(rows, tensors, layouts), rows.share(tf.float64)))

    gives = [Fact(WHOLE, shape_of(each)) for each in specs]
    deferred = partition.Deferred("gradients", lambda facts: (summands.needs(facts), gives), trace)
    rest = iter(deferred(summands.tensors, specs))

    def reduced(own: tf.Tensor | tf.IndexedSlices) -> Gradient:
        if is_sparse(own):
            return tf.IndexedSlices(next(rest), next(rest), own.dense_shape)
        return next(rest)

    return [None if each is None else reduced(each) for each in grads]


def _apply_later(apply: _Apply, grads: list[Gradient], variables: list[keras.Variable]) -> None:
    """A sharded table's update has no form on one device, so each replica traces all of `apply`."""
    summands = Summands(grads)

    def trace(rows: Rows, tensors: list[tf.Tensor], layouts: Sequence[Layout]) -> list[tf.Tensor]:
        own = summands.of_replica(rows, tensors, layouts)
        _apply_own_terms(apply, own, variables, rows.share(tf.float64))
        return []

    partition.Deferred(
        "an update with sharded tables",
        lambda facts: (summands.needs(facts), []),
        trace,
        Effect.BARRIER,
    )(summands.tensors)


def _apply_own_terms(
    apply: _Apply, grads: list[Gradient], variables: list[keras.Variable], share: float | tf.Tensor
) -> None:
    """In a replica, whose gradients are its terms of a sum. It has this `share` of the batch."""
    context = tf.distribute.get_replica_context()
    with table_updates.applying(context, grads, variables) as of_tables:
        grads = [None if index in of_tables else grad for index, grad in enumerate(grads)]
        if context.num_replicas_in_sync > 1:
            grads = _reduce(grads, share)
        with _updates_agreeing(context):
            apply([of_tables.get(index, grad) for index, grad in enumerate(grads)])


def _reduce(grads: list[Gradient], share: float | tf.Tensor) -> list[Gradient]:
    context = tf.distribute.get_replica_context()
    ops = context.strategy.extended.cross_device_ops

    def prepare(tensor: tf.Tensor) -> tf.Tensor:
        """Adasum takes the mean over each replica's own rows."""
        return tensor * tf.cast(1 / share, tensor.dtype) if ops.recipe.adasum else tensor

    grads = [None if grad is None else on_values(prepare, grad) for grad in grads]
    if ops.recipe == Recipe():
        return context.all_reduce("SUM", grads)
    return context.launch(lambda each, own: ops.recipe.reduce(each, own, "sum", ops.options), grads)


@contextlib.contextmanager
def _updates_agreeing(context: CollectiveReplicaContext) -> Iterator[None]:
    context.updates_agree = True
    try:
        yield
    finally:
        context.updates_agree = False
