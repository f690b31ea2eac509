"""Defers a sharded table's operations in a step that is traced as on one device.

Each puts a placeholder into the trace, for which every replica later traces the given function.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.embedding import routing
from collective_strategy.partition import Deferred
from collective_strategy.partition.layouts import WHOLE, Fact, Layout, Split
from collective_strategy.partition.program import Effect
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.summands import Summands


def fetch(
    fetch_own: Callable[[tf.Tensor], tf.Tensor], table: routing.TableLayout, ids: tf.Tensor
) -> tf.Tensor:
    """Returns the rows at `ids`. Each replica later calls `fetch_own` on its own ids."""

    def plan(facts: list[Fact]) -> tuple[list[Layout], list[Fact]]:
        [own] = facts
        layout = own.layout if isinstance(own.layout, Split) else WHOLE
        return [layout], [Fact(layout, None if own.shape is None else own.shape + table.shape[1:])]

    lookup = Deferred(
        table.label("a lookup"), plan, lambda _, own, __: [fetch_own(*own)], Effect.READ
    )
    return lookup([ids], [tf.TensorSpec(ids.shape.concatenate(table.shape[1:]), table.dtype)])[0]


def scatter(scatter_own: Callable[[tf.IndexedSlices], object], delta: tf.IndexedSlices) -> None:
    """Adds an update to the trace. Each replica later calls `scatter_own` on its part of it."""
    summands = Summands([delta])

    def trace(rows: Rows, tensors: list[tf.Tensor], layouts: Sequence[Layout]) -> list[tf.Tensor]:
        scatter_own(*summands.of_replica(rows, tensors, layouts))
        return []

    name = "an update of a table's rows"
    Deferred(name, lambda facts: (summands.needs(facts), []), trace, Effect.BARRIER)(
        summands.tensors
    )


def sum_over_shards(of_own_shard: Callable[[], tf.Tensor], dtype: tf.DType) -> tf.Tensor:
    """Returns the sum of the scalars that `of_own_shard` later gives on each replica."""

    def trace(*_: object) -> list[tf.Tensor]:
        own = tf.cast(of_own_shard(), dtype)
        return [tf.distribute.get_replica_context().all_reduce("SUM", own)]

    total = Deferred("a table's penalty", lambda _: ([], [Fact(WHOLE, ())]), trace, Effect.READ)
    return total([], [tf.TensorSpec([], dtype)])[0]
