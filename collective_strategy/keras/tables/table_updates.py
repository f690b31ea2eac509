"""Applies an optimizer to sharded tables.

Keras unscales and clips each replica's own gradient rows, which it takes for a dense gradient. They
go to their owners last, where the optimizer's rule sees a few rows of the table at a time.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting
from collective_strategy.cross_device.values import TensorLike, Value
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.embedding import penalties, routing
from collective_strategy.embedding.gradient import flatten_slices
from collective_strategy.embedding.lookups import table_of
from collective_strategy.embedding.table import ShardedTable
from collective_strategy.embedding.views import ALL_OWN_ROWS, seen_as
from collective_strategy.gradients.codec import merge_repeated_rows
from collective_strategy.gradients.reduce import Gradient, are_finite_everywhere
from collective_strategy.keras.context import inner_optimizers, is_usual
from collective_strategy.keras.tables.row_sums import crosses_rows, watching_ops

_Rule: TypeAlias = Callable[..., None]  # An optimizer class's `update_step`.
_Index: TypeAlias = int | tf.Tensor
_WINDOW_BYTES = 4 << 20


def _rules(*names: str) -> set[_Rule]:
    return {getattr(keras.optimizers, name).update_step for name in names}


# On one device, a gradient has a row for each time that an id was looked up. These rules see the
# rows only through their sum, or also through the sum of their squares, so ids can be merged.
_LINEAR = _rules("SGD", "Lion")
_WITH_SQUARES = _rules("Adam", "Adagrad", "RMSprop", "Nadam", "Ftrl")


def sums_needed(optimizer: keras.Optimizer) -> int | None:
    """Returns from how many sums over each id's rows a sparse gradient's update follows.

    That is 1 for the rows' sum, 2 if it takes that of their squares too, and else None.
    """
    counts: list[int] = []
    for each in inner_optimizers(optimizer):
        rule = type(each).update_step
        if rule not in _LINEAR | _WITH_SQUARES or not is_usual(optimizer):
            return None
        if each.gradient_accumulation_steps or each.loss_scale_factor:  # These make it dense.
            counts.append(1)
        elif rule in _rules("Adagrad", "RMSprop"):  # Keras divides their rows with all in view.
            return None
        else:
            clips = each.clipnorm or each.global_clipnorm or each.clipvalue
            counts.append(1 if rule in _LINEAR and not clips else 2)
    return max(counts, default=None)


class Update:
    """Holds the state of one call of an optimizer's `apply` on one replica.

    Attributes:
        ids: The row numbers of each table's gradient, by the table's `id`. None once it is dense.
        delivered: The tables whose `ids` are rows of this replica's shard by now.
        variables: Those whose gradients are being applied.
    """

    def __init__(self, context: CollectiveReplicaContext) -> None:
        self.context = context
        self.ids: dict[int, tf.Tensor | None] = {}
        self.delivered: set[int] = set()
        self.variables: list[keras.Variable] = []


_current: contextvars.ContextVar[Update | None] = contextvars.ContextVar("update", default=None)
# While an optimizer's rule runs: the sum of each id's rows, and the sum of their squares.
_merged: contextvars.ContextVar[tuple[tf.Tensor, tf.Tensor] | None] = contextvars.ContextVar(
    "merged", default=None
)


@contextlib.contextmanager
def applying(
    context: CollectiveReplicaContext, grads: list[Gradient], variables: Sequence[keras.Variable]
) -> Iterator[dict[int, tf.Tensor]]:
    """Turns this module's patches on for one `apply`, if any of the variables is a table.

    It yields what Keras is to take for each table's gradient, by its index in `grads`.
    """
    if not _tables(variables):
        yield {}
        return
    update, own = Update(context), {}
    for index, (grad, table) in enumerate(zip(grads, map(table_of, variables), strict=False)):
        if table is not None and grad is not None:
            update.ids[id(table)], own[index] = flatten_slices(grad, table)
    with setting(_current, update), seen_as(ALL_OWN_ROWS):
        yield own


def merge_where_due(
    original: Original,
    optimizer: keras.Optimizer,
    grads: Sequence[Value],
    variables: Sequence[keras.Variable],
) -> None:
    """Makes Keras add up a table's repeated gradient rows before clipping, if one device would.

    On one device, accumulation or a regularizer makes a gradient dense before it is clipped, and a
    sparse lookup adds up its repeated rows.
    """
    if update := _current.get():
        grads, update.variables = list(grads), list(variables)
        for index, table in _tables(variables):
            if optimizer.gradient_accumulation_steps or table.regularizer_in_loss:
                grads[index] = _dense_gradient(update, table, grads[index])
            elif table.lookups_merge_ids:
                rows, [values] = _deliver(
                    update, table, update.ids[id(table)], [grads[index]], True
                )
                merged = merge_repeated_rows(tf.IndexedSlices(values, rows))
                update.ids[id(table)], grads[index] = merged.indices, merged.values
                update.delivered.add(id(table))
    original(optimizer, grads, variables)


def _dense_gradient(update: Update, table: ShardedTable, values: tf.Tensor) -> tf.Tensor:
    """Returns the dense gradient of this replica's shard, including that of its regularizer."""
    ids: tf.Tensor
    ids, update.ids[id(table)] = update.ids[id(table)], None
    own, from_penalty = tf.convert_to_tensor(table), 0
    if table.regularizer_in_loss:
        of_rows = ids < table.shape[0]
        [weight] = _summed(update, [tf.reduce_sum(values[~of_rows])])
        from_penalty = weight * penalties.penalty_gradient(table.regularizer_in_loss, own)
        ids, values = ids[of_rows], values[of_rows]
    rows, [values] = _deliver(update, table, ids, [values], merge=True)
    return tf.math.unsorted_segment_sum(values, rows, own.shape[0]) + from_penalty


def reset_accumulators(original: Original, optimizer: keras.Optimizer) -> None:
    """Makes Keras reset accumulated gradients with zeros of a shard's shape, not of the table's."""
    if not _current.get():
        return original(optimizer)
    for accumulator in optimizer._accumulated_gradients:
        if accumulator is not None:
            accumulator.assign(tf.zeros_like(tf.convert_to_tensor(accumulator)))


def clip_by_whole_norms(
    original: Original, optimizer: keras.Optimizer, grads: Sequence[Value]
) -> Sequence[Value]:
    """Makes Keras clip a table's gradient by its norm over all replicas.

    Keras is given that norm in place of the gradient. How much it shrinks the norm shows by how
    much to scale the rows.
    """
    update = _current.get()
    places = [index for index, _ in _tables(update.variables)] if update else []
    if not (update and places and (optimizer.clipnorm or optimizer.global_clipnorm)):
        return original(optimizer, grads)
    squares = [tf.cast(tf.reduce_sum(tf.square(grads[index])), tf.float64) for index in places]
    norms = {
        index: tf.cast(tf.sqrt(total), grads[index].dtype)
        for index, total in zip(places, _summed(update, squares), strict=True)
    }
    clipped = list(original(optimizer, [norms.get(i, grad) for i, grad in enumerate(grads)]))
    for index, norm in norms.items():
        clipped[index] = grads[index] * tf.math.divide_no_nan(clipped[index], norm)
    return clipped


def finite_everywhere(
    original: Original, optimizer: keras.Optimizer, grads: Sequence[Gradient]
) -> tf.Tensor:
    """Makes loss scaling skip a step on all replicas if any has a gradient that is not finite."""
    finite, update = original(optimizer, grads), _current.get()
    if not update:
        return finite
    group = update.context.group
    return partition.with_other_replicas(
        lambda own: [are_finite_everywhere(group, own[0])], [finite], like=[finite]
    )[0]


def decay_by_windows(
    original: Original, optimizer: keras.Optimizer, variables: Sequence[keras.Variable]
) -> None:
    """Makes Keras apply weight decay to a table a few rows at a time."""
    if not _current.get() or optimizer.weight_decay is None:
        return original(optimizer, variables)
    original(optimizer, [each for each in variables if table_of(each) is None])
    for index, table in _tables(variables):
        _in_windows(table, lambda *_, index=index: original(optimizer, [variables[index]]))


def update_at_owners(
    original: Original,
    optimizer: keras.Optimizer,
    distribution: tf.distribute.Strategy,
    grads_and_vars: Sequence[tuple[Value, tf.Variable]],
    learning_rate: TensorLike,
) -> None:
    """Makes Keras's update step send each table's gradient to the rows' owners, who apply it."""
    update = _current.get()
    if not update:
        return original(optimizer, distribution, grads_and_vars, learning_rate)
    mirrored = [pair for pair in grads_and_vars if table_of(pair[1]) is None]
    original(optimizer, distribution, mirrored, learning_rate)
    for index, table in _tables([variable for _, variable in grads_and_vars]):
        step = functools.partial(optimizer.update_step, variable=table, learning_rate=learning_rate)
        _update_table(update, optimizer, table, grads_and_vars[index][0], step)


def _update_table(
    update: Update,
    optimizer: keras.Optimizer,
    table: ShardedTable,
    values: tf.Tensor,
    step: Callable[[Value], None],
) -> None:
    """Delivers a table's gradient, and calls `step`, the optimizer's rule, on the own shard.

    A rule that is known to work row by row sees only the touched rows, or a window at a time. Any
    other sees the whole shard, and is refused if it combines rows.
    """
    rule, ids = type(optimizer).update_step, update.ids[id(table)]
    # Scaling a whole gradient, as a global norm's clipping does, adds up its repeated rows.
    merged = optimizer.global_clipnorm or optimizer.loss_scale_factor
    if rule not in _LINEAR | _WITH_SQUARES:
        if ids is not None:
            rows, [values] = _deliver(update, table, ids, [values], merge=bool(merged))
            shape = tf.constant(table.own_shard().shape.as_list(), tf.int64)
            values = tf.IndexedSlices(values, rows, shape)
        with watching_ops(functools.partial(_refuse_sums_over_rows, optimizer, table)):
            step(tf.convert_to_tensor(values) if merged else values)
    elif ids is None:
        _in_windows(table, lambda start, stop: step(values[start:stop]))
    else:
        sent = [values, tf.square(values)] if rule in _WITH_SQUARES and not merged else [values]
        rows, received = _deliver(update, table, ids, sent, merge=True)

        def step_on(places: tf.Tensor, count: _Index) -> None:
            total, *squares = (tf.math.unsorted_segment_sum(x, places, count) for x in received)
            with setting(_merged, (total, squares[0]) if squares else None):
                step(total)

        if _leaves_other_rows_alone(optimizer, rule):
            touched, places = tf.unique(rows)
            with seen_as(touched):
                step_on(places, tf.size(touched))
        else:
            _in_windows(
                table,
                lambda start, stop: step_on(tf.where(rows < stop, rows - start, -1), stop - start),
            )


def square(original: Original, x: TensorLike) -> tf.Tensor:
    """Squares a merged gradient as one device would: each of its rows before they were added."""
    merged = _merged.get()
    return merged[1] if merged and x is merged[0] else original(x)


def _leaves_other_rows_alone(optimizer: keras.Optimizer, rule: _Rule) -> bool:
    """Returns whether the rule changes only the rows that have a gradient."""
    return rule in _rules("Adagrad") or (rule in _rules("SGD") and not optimizer.momentum)


def _refuse_sums_over_rows(
    optimizer: keras.Optimizer,
    table: ShardedTable,
    kind: str,
    inputs: Sequence[tf.Tensor],
    _: object,
) -> None:
    """Raises NotImplementedError for an op of an optimizer's rule that combines a table's rows."""
    if (crosses_rows(kind, inputs) or "MatMul" in kind) and inputs[
        0
    ].shape.rank == table.shape.rank:
        raise NotImplementedError(
            f"{type(optimizer).__name__} combines a variable's rows in a {kind} op, and no replica "
            f"has all rows of {table!r}. Use an optimizer that works row by row, such as Adagrad."
        )


def _in_windows(table: ShardedTable, work: Callable[[_Index, _Index], None]) -> None:
    """Calls `work(start, stop)` on stretches of the shard, so that what it allocates is small."""
    shape = table.own_shard().shape
    length, size = shape[0], max(1, _WINDOW_BYTES // (shape[1:].num_elements() * table.dtype.size))
    if length <= size:
        work(0, length)
        return

    def body(start: tf.Tensor) -> list[tf.Tensor]:
        stop = tf.minimum(start + size, length)
        with seen_as(tf.range(start, stop)):
            work(start, stop)
        return [stop]

    tf.while_loop(
        lambda start: start < length, body, [tf.constant(0, tf.int64)], parallel_iterations=1
    )


def _deliver(
    update: Update, table: ShardedTable, ids: tf.Tensor, values: list[tf.Tensor], merge: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Sends gradient rows to their owners, unless that is done, and returns this replica's."""
    if id(table) in update.delivered:
        return ids, values

    def deliver(own: list[tf.Tensor]) -> list[tf.Tensor]:
        rows, received = update.context.launch(
            lambda each, sent: routing.deliver(each, table.layout, own[0], sent, merge), own[1:]
        )
        return [rows, *received]

    like = [tf.TensorSpec([None, *table.shape[1:]], each.dtype) for each in values]
    rows, *received = partition.with_other_replicas(
        deliver, [ids, *values], [tf.TensorSpec([None], tf.int64), *like]
    )
    return rows, received


def _summed(update: Update, terms: list[tf.Tensor]) -> list[tf.Tensor]:
    return partition.with_other_replicas(
        functools.partial(update.context.all_reduce, "SUM"), terms, like=terms
    )


def _tables(variables: Iterable[keras.Variable | tf.Variable]) -> list[tuple[int, ShardedTable]]:
    """Returns the sharded tables among the variables, each with its index."""
    found = enumerate(map(table_of, variables))
    return [(index, table) for index, table in found if table is not None]
