"""Makes a table from an initial value, a block at a time."""

import inspect
from collections.abc import Iterable
from typing import TypeAlias, TypeGuard

import tensorflow as tf

from collective_strategy import partition
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding.piecewise import Piecewise
from collective_strategy.embedding.routing import TableLayout
from collective_strategy.embedding.table import ShardedTable
from collective_strategy.sharding.sources import BlockSource, Initializer, Whole
from collective_strategy.sharding.transfer import Transfer, transferring
from collective_strategy.sharding.variable import blocks_of

InitialValue: TypeAlias = Whole | Initializer | Piecewise


def create_table(
    strategy: GroupStrategy,
    initial_value: InitialValue,
    name: str,
    shape: Iterable[int],
    dtype: tf.DType | str,
    trainable: bool,
) -> ShardedTable:
    """Makes a sharded table with rank 0's initial value. All workers must call it.

    `initial_value` is the whole table, or a function that makes it.
    """
    layout = TableLayout(name, tuple(shape), tf.as_dtype(dtype), strategy.group.launchers[0].size)
    task = f"making a table {layout.dtype.name}{list(layout.shape)}"
    with (
        partition.with_all_replicas(strategy),
        tf.init_scope(),
        transferring(strategy, task) as transfer,
    ):
        source, suppliers, fill = _plan(transfer, layout, initial_value)
        table = ShardedTable(strategy, layout, fill, trainable)
        if suppliers:
            table.fill(transfer, source, suppliers)
    return table


def takes_partitions(initializer: object) -> TypeGuard[Initializer]:
    """Whether the initializer can make part of a variable, by TensorFlow's own convention."""
    if not callable(initializer):
        return False
    try:
        return "partition_offset" in inspect.signature(initializer).parameters
    except (TypeError, ValueError):
        return False


def _plan(
    transfer: Transfer, layout: TableLayout, value: InitialValue
) -> tuple[BlockSource, range, TensorLike]:
    """Returns a source of blocks, the workers to ask, and what to fill the table with first."""
    rest = layout.shape[1:]
    if takes_partitions(value):
        make_part = value

        def part_of(block: range) -> tf.Tensor:
            shape, offset = (len(block), *rest), (block.start, *[0] * len(rest))
            part = make_part(partition_shape=shape, partition_offset=offset)
            return _checked(tf.convert_to_tensor(part, layout.dtype), shape, layout)

        return part_of, range(transfer.size), 0
    if len(blocks_of(layout.shape, layout.dtype)) > 1 and (
        callable(value) or isinstance(value, Piecewise)
    ):
        value = _pieces(value, layout)
        if value.is_traced:
            own = value.streams, float(value.elements(value.result, 0, 1)[0])
            value.streams, fill = transfer.check_in(own)[0]
            if value.is_uniform:
                return value.rows, range(0), tf.constant(fill, tf.float64)
            return value.rows, range(1 if value.holds_whole else transfer.size), 0
    whole = value.whole() if isinstance(value, Piecewise) else value() if callable(value) else value
    if not hasattr(whole, "shape"):
        whole = tf.convert_to_tensor(whole, layout.dtype)
    _checked(whole, layout.shape, layout)
    return lambda block: tf.cast(whole[block.start : block.stop], layout.dtype), range(1), 0


def _pieces(make: Initializer | Piecewise, layout: TableLayout) -> Piecewise:
    """Prepares an initializer to be run a few rows at a time, or raises a ValueError."""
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


def _checked(value: Whole, shape: tuple[int, ...], layout: TableLayout) -> Whole:
    if tuple(value.shape) != shape:
        raise ValueError(
            f"The initial value of the table {layout.name!r} has shape {tuple(value.shape)}, not "
            f"{shape}."
        )
    return value
