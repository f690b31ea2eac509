"""Makes a table from an initial value, a block at a time."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from collective_strategy import partition
from collective_strategy.embedding.piecewise import Piecewise
from collective_strategy.embedding.routing import Layout
from collective_strategy.embedding.table import ShardedTable
from collective_strategy.embedding.transfer import Team


def create_table(
    strategy: Any, initial_value: Any, name: str, shape: Any, dtype: Any, trainable: bool
) -> ShardedTable:
    """`initial_value` is the whole table, or a function that makes it. Rank 0's counts."""
    layout = Layout(name, tuple(shape), tf.as_dtype(dtype), strategy.extended.job_ops.num_replicas)
    task = f"making a table {layout.dtype.name}{list(layout.shape)}"
    with (
        partition.with_all_replicas(strategy),
        tf.init_scope(),
        Team.working(strategy, task) as team,
    ):
        source, suppliers, fill = _plan(team, layout, initial_value)
        table = ShardedTable(strategy, layout, fill, trainable)
        if suppliers:
            team.fill(table, source, suppliers)
    return table


def takes_partitions(initializer: Any) -> bool:
    """TensorFlow's own way for an initializer to make part of a variable."""
    try:
        return "partition_offset" in inspect.signature(initializer).parameters
    except (TypeError, ValueError):
        return False


def _plan(team: Team, layout: Layout, value: Any) -> tuple[Callable[[range], Any], range, Any]:
    """Returns a source of blocks, the workers to ask, and what to fill the table with first."""
    rest = layout.shape[1:]
    if takes_partitions(value):

        def part_of(block: range) -> tf.Tensor:
            shape, offset = (len(block), *rest), (block.start, *[0] * len(rest))
            part = value(partition_shape=shape, partition_offset=offset)
            return _checked(tf.convert_to_tensor(part, layout.dtype), shape, layout)

        return part_of, range(team.size), 0
    if len(layout.blocks()) > 1 and (callable(value) or isinstance(value, Piecewise)):
        value = _pieces(value, layout)
        if value.is_traced:
            own = [value.streams, float(value.elements(value.result, 0, 1)[0])]
            value.streams, fill = team.ask(own)[0]
            if value.is_uniform:
                return value.rows, range(0), tf.constant(fill, tf.float64)
            return value.rows, range(1 if value.holds_whole else team.size), 0
    whole = value.whole() if isinstance(value, Piecewise) else value() if callable(value) else value
    if not hasattr(whole, "shape"):
        whole = tf.convert_to_tensor(whole, layout.dtype)
    _checked(whole, layout.shape, layout)
    return lambda block: tf.cast(whole[block.start : block.stop], layout.dtype), range(1), 0


def _pieces(make: Any, layout: Layout) -> Piecewise:
    try:
        pieces = make if isinstance(make, Piecewise) else Piecewise(make, layout.dtype)
        if pieces.is_traced:
            _checked(pieces.result, layout.shape, layout)
            pieces.prepare()
    except (NotImplementedError, AttributeError, TypeError) as error:
        raise ValueError(
            f"The initializer of the table {layout.name!r} cannot be run a few rows at a time: "
            f"{error}. Give it the arguments `partition_shape` and `partition_offset`, or assign "
            "the table from a memory-mapped array."
        ) from error
    return pieces


def _checked(value: Any, shape: tuple[int, ...], layout: Layout) -> Any:
    if tuple(value.shape) != shape:
        raise ValueError(
            f"The initial value of the table {layout.name!r} has shape {tuple(value.shape)}, not "
            f"{shape}."
        )
    return value
