"""Lets tf.nn's lookup functions read a sharded table."""

import functools
import inspect
from collections.abc import Mapping, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.embedding.table import ShardedTable


def table_of(variable: object) -> ShardedTable | None:
    """Returns the table that `variable` is, or holds as a Keras variable or a list of one."""
    if isinstance(variable, list | tuple) and len(variable) == 1:
        [variable] = variable
    if not isinstance(variable, ShardedTable):
        variable = getattr(variable, "__dict__", {}).get("_value")
    return variable if isinstance(variable, ShardedTable) else None


def look_up(
    table: ShardedTable, ids: TensorLike | tf.RaggedTensor, max_norm: TensorLike | None = None
) -> tf.Tensor | tf.RaggedTensor:
    """Does `tf.nn.embedding_lookup` in a sharded table."""
    if isinstance(ids, tf.RaggedTensor):
        return ids.with_flat_values(look_up(table, ids.flat_values, max_norm))
    rows = table.sparse_read(ids)
    if max_norm is None:
        return rows
    return tf.clip_by_norm(rows, max_norm, list(range(1 - table.shape.rank, 0)))


class _DenseLookup(_tf.OpDispatcher):
    """Handles `tf.nn.embedding_lookup` once TensorFlow's own code has refused a sharded table.

    Unlike a patch, a dispatcher works however the function was imported.
    """

    def handle(self, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        given = inspect.signature(tf.compat.v1.nn.embedding_lookup).bind(*args, **kwargs).arguments
        table = table_of(given["params"])
        if table is None:
            return self.NOT_SUPPORTED
        return look_up(table, given["ids"], given.get("max_norm"))


@functools.cache
def register_dense_lookup() -> None:
    """Lets `tf.nn.embedding_lookup` take a sharded table, through TensorFlow's dispatch."""
    _DenseLookup().register(tf.compat.v1.nn.embedding_lookup)


def combine_from_own_rows(original: Original, *args: object, **kwargs: object) -> tf.Tensor:
    """Fetches the rows that the ids name, and gives those to the function as a small table."""
    call = inspect.signature(original).bind(*args, **kwargs)
    (table_name, params), (ids_name, ids), *_ = call.arguments.items()
    table = table_of(params)
    if table is None:
        return original(*args, **kwargs)
    flat = tf.cast(ids.values, tf.int64)
    # The safe function drops negative ids, and the other must find them out of range.
    kept = flat >= 0 if "default_id" in call.signature.parameters else tf.equal(flat, flat)
    first = tf.cast([call.arguments.get("default_id") or 0], tf.int64)
    distinct, places = tf.unique(tf.concat([first, tf.where(kept, flat, first)], 0), tf.int64)
    merged = not call.arguments.get("allow_fast_lookup")
    call.arguments[table_name] = table.sparse_read(distinct, merged=merged)
    call.arguments[ids_name] = ids.with_values(tf.where(kept, places[1:], flat))
    if call.arguments.get("default_id") is not None:
        call.arguments["default_id"] = 0
    return original(*call.args, **call.kwargs)
