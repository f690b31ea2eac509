"""Reduces gradients before an optimizer sees them, so that it clips and skips as on one device."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import as_values, on_values
from collective_strategy.distribute.mirrored import agreeing_updates, updates_agree
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.embedding.lookups import table_of
from collective_strategy.gradients.codec import GradientCodec
from collective_strategy.gradients.reduce import reduce_gradients
from collective_strategy.keras.context import replica_context
from collective_strategy.keras.fit import adoption
from collective_strategy.keras.tables import table_updates
from collective_strategy.partition.layouts import WHOLE, Fact, Layout
from collective_strategy.partition.program import Effect, shape_of
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.summands import Gradient, Summands

_Apply = Callable[[list[Gradient]], None]
_GradsAndVars = Iterable[tuple[Gradient, keras.Variable | tf.Variable]]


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
    if not partition.strategy_in_step():
        return _apply_own_terms(apply, grads, variables, 1 / context.num_replicas_in_sync)
    adoption.adopt(context.strategy, [optimizer])
    if any(table_of(each) is not None for each in variables):
        if not optimizer.built:
            with keras.name_scope(optimizer.name, caller=optimizer):
                optimizer.build(variables)
        return _apply_later(apply, grads, variables)
    if not tf.executing_eagerly():
        codec = context.strategy.extended.gradient_codec
        grads = _made_whole(grads) if codec.is_plain else _reduced_by(codec, grads)
    with agreeing_updates():
        return apply(grads)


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
    if not context or context.strategy.extended.gradient_codec.is_plain:
        return original(grads_and_vars)
    grads, variables = zip(*grads_and_vars, strict=True)
    return list(zip(_reduce(list(grads), 1 / context.num_replicas_in_sync), variables, strict=True))


def _made_whole(grads: list[Gradient]) -> list[Gradient]:
    """Marks the gradients of a partitioned step as needed whole, so that they are summed here."""
    tensors = [each for each in tf.nest.flatten(grads, True) if tf.is_symbolic_tensor(each)]
    whole = dict(zip(map(id, tensors), partition.MAKE_WHOLE(tensors, tensors), strict=True))
    return tf.nest.map_structure(
        lambda each: whole.get(id(each), each), grads, expand_composites=True
    )


def _reduced_by(codec: GradientCodec, grads: list[Gradient]) -> list[Gradient]:
    """Has the partitioner sum a step's gradients through `codec`, when it builds each replica."""
    if codec.makes_dense:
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
    """Puts `apply` off until the step is partitioned, when each replica traces all of it.

    A step is first traced as for one device, where a sharded table's update has no form.
    """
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
    """Sums this replica's gradients with those of the others, and applies the sums.

    `share` is the fraction of the batch that this replica has. The gradients of sharded tables are
    not summed here: they go to the rows' owners during `apply`.
    """
    context = tf.distribute.get_replica_context()
    with table_updates.applying(context, grads, variables) as of_tables:
        grads = [of_tables.get(index, grad) for index, grad in enumerate(grads)]
        if context.num_replicas_in_sync > 1:
            grads = _reduce(grads, share, kept=of_tables)
        with agreeing_updates():
            apply(grads)


def _reduce(
    grads: list[Gradient], share: float | tf.Tensor, kept: Collection[int] = ()
) -> list[Gradient]:
    """Returns the sums of the replicas' gradients. Those at the indices in `kept` stay local."""
    context = tf.distribute.get_replica_context()
    codec = context.strategy.extended.gradient_codec
    if codec.adasum:  # Adasum takes each replica's mean over its own rows.
        grads = [
            grad
            if grad is None or index in kept
            else on_values(lambda tensor: tensor * tf.cast(1 / share, tensor.dtype), grad)
            for index, grad in enumerate(grads)
        ]
    return context.launch(
        lambda launcher, own: reduce_gradients(launcher, own, codec, kept=kept),
        as_values(grads, context.launcher.device),
    )
