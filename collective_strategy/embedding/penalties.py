"""Applies regularizers and constraints, which are written for a whole table, to its shards."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat import _tf
from collective_strategy.embedding import in_steps
from collective_strategy.embedding.table import ShardedTable

_OnRows = Callable[[tf.Tensor], tf.Tensor]


def require_sum_over_rows(regularizer: _OnRows, shape: tuple[int, ...]) -> None:
    """Raises a ValueError unless, on sample rows, the regularizer is a sum over the rows."""
    with tf.init_scope():
        for rows in _samples(shape):
            if not np.isclose(
                regularizer(rows), regularizer(rows[:2]) + regularizer(rows[2:]), 1e-3
            ):
                raise ValueError(
                    f"A sharded table's regularizer must be a sum over its rows, as L1 and L2 are. "
                    f"{regularizer!r} is not."
                )


def penalty(table: ShardedTable, regularizer: _OnRows) -> tf.Tensor:
    """Returns the regularizer's value for the whole table.

    Its gradient is dense. So backpropagation only records how much the penalty counts, as a row
    one past the table's end, and `penalty_gradient` does the rest at each owner.
    """
    if _tf.in_save_context():
        return regularizer(table.read_value())
    table.regularizer_in_loss = regularizer
    with _tf.record.stop_recording():
        if partition.strategy_in_step():
            total = in_steps.sum_over_shards(
                lambda: regularizer(table.own_shard().value()), table.dtype
            )
        elif context := table.replica_context():
            total = context.all_reduce("SUM", regularizer(table.own_shard().value()))
        else:
            parts = _tf.values.PerReplica([regularizer(shard.value()) for shard in table.values])
            strategy = table.distribute_strategy
            total = strategy.experimental_local_results(strategy.group.all_reduce(parts))[0]
    row = tf.fill([1, *table.shape[1:]], tf.cast(tf.stop_gradient(total), table.dtype))
    return tf.reshape(table.as_rows_at(tf.constant([table.shape[0]], tf.int64), row), [-1])[0]


def penalty_gradient(regularizer: _OnRows, rows: tf.Tensor) -> tf.Tensor:
    """Returns the regularizer's gradient at `rows`."""
    with tf.GradientTape() as tape:
        tape.watch(rows)
        value = tf.convert_to_tensor(regularizer(rows))
    return tape.gradient(value, rows, unconnected_gradients=tf.UnconnectedGradients.ZERO)


def over_all_rows(
    constraint: _OnRows, shape: tuple[int, ...]
) -> Callable[[ShardedTable], tf.Tensor]:
    """Adapts a constraint on the whole table to one shard.

    The other shards appear as a single row with their columns' norms, which is all that a
    constraint on norms sees of them.
    """

    def with_others(own: tf.Tensor, their_squares: tf.Tensor) -> tf.Tensor:
        others = tf.cast(tf.sqrt(tf.maximum(their_squares, 0)), own.dtype)
        return constraint(tf.concat([own, others[None]], 0))[:-1]

    with tf.init_scope():
        for rows in _samples(shape):
            adapted = with_others(rows[:2], _column_squares(rows[2:]))
            if not np.allclose(adapted, constraint(rows)[:2], 1e-3, 1e-7):
                raise ValueError(
                    "A sharded table's constraint must work row by row, or on L2 norms. "
                    f"{constraint!r} does neither."
                )

    def constrain(table: ShardedTable) -> tf.Tensor:
        own = tf.convert_to_tensor(table)
        squares = _column_squares(own)
        total = tf.distribute.get_replica_context().all_reduce("SUM", squares)
        return with_others(own, total - squares)

    return constrain


def _column_squares(rows: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(tf.square(rows), 0), tf.float64)


def _samples(shape: tuple[int, ...]) -> list[tf.Tensor]:
    """Returns a few random rows at several scales, on which to try a function out."""
    rows = np.random.default_rng(0).normal(size=(7, *shape[1:]))
    return [tf.constant(rows * scale, tf.float32) for scale in (0.01, 1, 100)]
