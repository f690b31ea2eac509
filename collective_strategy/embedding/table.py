"""Defines the variable that represents a whole table, of which each replica holds some rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding import in_steps, routing
from collective_strategy.embedding.gradient import flatten_slices
from collective_strategy.embedding.views import (
    ALL_OWN_ROWS,
    Snapshot,
    Window,
    current_window,
)
from collective_strategy.sharding.sources import BlockSource, Whole
from collective_strategy.sharding.transfer import Transfer, transferring
from collective_strategy.sharding.variable import ShardedVariable, numpy_substitute


class ShardedTable(ShardedVariable):
    """A variable whose rows are split over the replicas, and fetched by their ids."""

    def __init__(
        self,
        strategy: GroupStrategy,
        layout: routing.TableLayout,
        fill: TensorLike,
        trainable: bool,
    ) -> None:
        shards, self._watched = [], []
        for launcher in strategy.group.launchers:
            with tf.device(launcher.device):
                start = tf.fill(layout.shard_shape(launcher.rank), tf.cast(fill, layout.dtype))
                shards.append(_tf.ResourceVariable(start, trainable, name=layout.name))
                # Tapes watch this, so that a gradient of zero, as in a cond, has no rows.
                self._watched.append(_tf.ResourceVariable(layout.no_rows(), trainable))
        super().__init__(strategy, shards, layout.name, layout.shape)
        self.layout = layout
        self.row_constraint: Callable[[ShardedTable], tf.Tensor] | None = None
        self.regularizer_in_loss: Callable[[tf.Tensor], tf.Tensor] | None = None
        self._merging_lookups: set[bool] = set()

    def cut_anew(self) -> None:
        launchers, shards = self.distribute_strategy.group.launchers, []
        self.layout = dataclasses.replace(self.layout, num_replicas=launchers[0].size)
        for launcher in launchers:
            with tf.device(launcher.device):
                blank = tf.zeros(self.layout.shard_shape(launcher.rank), self.layout.dtype)
                shards.append(_tf.ResourceVariable(blank, self.trainable, name=self.layout.name))
        self._replace_shards(shards)

    @property
    def constraint(self) -> Callable[["ShardedTable"], tf.Tensor] | None:
        return self.row_constraint

    @property
    def handle(self) -> tf.Tensor:
        return (
            self._exported if _tf.in_save_context() else self._watched[self._own_index() or 0]
        ).handle

    @property
    def lookups_merge_ids(self) -> bool:
        """Whether one device's gradient would have no repeated rows."""
        return self._merging_lookups == {True}

    def __repr__(self) -> str:
        name, shape, dtype, replicas = dataclasses.astuple(self.layout)
        return f"<ShardedTable {name!r} shape={shape} dtype={dtype.name} on {replicas} replica(s)>"

    __str__ = __repr__

    def __deepcopy__(self, memo: dict[int, object]) -> "ShardedTable":
        with tf.init_scope():
            copy = ShardedTable(self.distribute_strategy, self.layout, 0, self.trainable)
            copy.row_constraint = self.row_constraint
            return copy.assign(self)

    # Reading

    def sparse_read(
        self, indices: TensorLike, name: str | None = None, merged: bool = False
    ) -> tf.Tensor:
        """Returns the rows at `indices`. Every replica must call it, even one with no ids.

        `merged` says that on one device the lookup's gradient would have no repeated rows.
        """
        ids = tf.convert_to_tensor(indices, dtype_hint=tf.int64)
        if not ids.dtype.is_integer:
            raise TypeError(f"The ids for {self!r} must be integers, not {ids.dtype.name}.")
        if _tf.in_save_context():
            return self._exported.sparse_read(ids, name)
        ids = tf.cast(ids, tf.int64)
        if self.replica_context():
            self._merging_lookups.add(merged)
            with _tf.record.stop_recording():
                in_step = partition.strategy_in_step()
                rows = (
                    in_steps.fetch(self._fetch, self.layout, ids) if in_step else self._fetch(ids)
                )
        else:
            rows = self.fetch_for_worker(ids, distinct=True)
        return self.as_rows_at(ids, rows)

    def _fetch(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the rows at `ids` to the calling replica, with no gradient."""
        shard = self.own_shard()
        return tf.distribute.get_replica_context().launch(
            lambda each, own: routing.fetch(each, self.layout, shard, own, True), ids
        )

    def as_rows_at(self, ids: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Returns `rows`, with a gradient that is the table's at `ids`."""
        _tf.variable_accessed(self)
        return raw_ops.collective_strategy_rows_of(
            table=self.handle, ids=ids, rows=rows, table_shape=self.layout.shape
        )

    def fetch_for_worker(self, ids: tf.Tensor, distinct: bool) -> tf.Tensor:
        """Returns the rows at `ids`, from outside the replicas. All workers must call it."""
        wanted = [ids] + [tf.zeros([0], tf.int64)] * (len(self.values) - 1)
        return on_each_replica(
            self.distribute_strategy.group,
            lambda launcher, own: routing.fetch(launcher, self.layout, own[0], own[1], distinct),
            list(zip(self.values, wanted, strict=True)),
        )[0]

    def fetch_blocks(self, wanted: Sequence[Sequence[int]]) -> tf.Tensor:
        own = range(*wanted[self.distribute_strategy.group.worker])
        return self.fetch_for_worker(routing.ids_of(own), distinct=False)

    def numpy(self) -> Any:
        """Gathers the whole table on every worker."""
        if substitute := numpy_substitute.get():
            return substitute(self)
        if self.replica_context() or not tf.executing_eagerly():
            self.refuse_whole_read()
        with transferring(self.distribute_strategy, f"reading a table {self.shape}") as transfer:
            whole = np.empty(self.layout.shape, self.dtype.as_numpy_dtype)
            for block in self.blocks():
                transfer.check_in(None)
                whole[block.start : block.stop] = self.fetch_for_worker(
                    routing.ids_of(block), False
                )
        return whole

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if numpy_substitute.get():
            raise ValueError(
                f"This format needs the whole of {self!r} in memory. Save to a .keras file, a "
                ".weights.h5 file with no `max_shard_size`, a SavedModel or a tf.train.Checkpoint."
            )
        return np.asarray(self.numpy(), dtype)

    def read_value(self) -> tf.Tensor:
        if _tf.in_save_context() or self._rows_in_view() is not None:
            return self._get()
        return tf.constant(self.numpy())

    value = read_value

    def _get(self) -> tf.Tensor:
        if _tf.in_save_context():
            return self._exported.read_value()
        rows = self._rows_in_view()
        if rows is None:
            self.refuse_whole_read()
        shard = self.own_shard()
        return shard.value() if rows is ALL_OWN_ROWS else routing.read(shard, rows)

    def refuse_whole_read(self) -> NoReturn:
        # On a TypeError, TensorFlow's lookup functions turn to their dispatchers.
        raise TypeError(
            f"{self!r} cannot be used as a tensor, because no replica holds all of it. Read rows "
            "with tf.nn.embedding_lookup or tf.gather, or make it outside embedding_scope()."
        )

    # Writing

    def assign(
        self, value: "Whole | ShardedTable | Snapshot", *_: object, **__: object
    ) -> "ShardedTable":
        """Sets the table, each worker taking its own rows from the whole `value`.

        The value may be anything that has a `shape` and can be sliced.
        """
        if self._rows_in_view() is not None:
            return self._update_view("assign", "scatter_update", value)
        if not isinstance(value, ShardedTable | Snapshot):
            return self._update_from_whole("scatter_update", value)
        self._require_own_shape(value.shape)
        sources = value.shards if isinstance(value, Snapshot) else value.values
        for index in self._shards_in_charge():
            self.values[index].assign(sources[index])
        return self

    def assign_add(self, value: Whole, *_: object, **__: object) -> "ShardedTable":
        if self._rows_in_view() is not None:
            return self._update_view("assign_add", "scatter_add", value)
        return self._update_from_whole("scatter_add", value)

    def assign_sub(self, value: Whole, *_: object, **__: object) -> "ShardedTable":
        if self._rows_in_view() is not None:
            return self._update_view("assign_sub", "scatter_sub", value)
        return self._update_from_whole("scatter_sub", value)

    def _update_view(self, dense: str, sparse: str, value: Whole) -> "ShardedTable":
        """Updates the rows in view, by the shard's `dense` method if all are, else by `sparse`."""
        rows, shard, value = self._rows_in_view(), self.own_shard(), tf.convert_to_tensor(value)
        if rows is ALL_OWN_ROWS:
            getattr(shard, dense)(value, read_value=False)
        else:
            getattr(shard, sparse)(tf.IndexedSlices(value, rows))
        return self

    def _update_from_whole(self, method: str, value: Whole) -> "ShardedTable":
        """Applies the scatter `method` with this worker's rows of a whole table's `value`."""
        if isinstance(value, tf.IndexedSlices):
            return self._scatter(method, value)
        if tf.is_tensor(value) or not hasattr(value, "shape"):
            value = tf.convert_to_tensor(value, self.dtype)
        self._require_own_shape(value.shape)
        for block in self.blocks():
            rows = tf.cast(value[block.start : block.stop], self.dtype)
            self._scatter_own(method, routing.ids_of(block), rows)
        return self

    def fill(self, transfer: Transfer, source: BlockSource, suppliers: Sequence[int]) -> None:
        """Sets the table's rows, each block from the `source` of one of `suppliers`."""
        layout = self.layout

        def store(
            launcher: CollectiveReplicaLauncher, own: tuple[tf.Variable, range, tf.Tensor]
        ) -> None:
            shard, block, values = own
            rows, [values] = routing.deliver(
                launcher, layout, routing.ids_of(block), [values], merge=False
            )
            shard.scatter_update(tf.IndexedSlices(values, rows))

        for block in transfer.rounds(self, suppliers):
            values = tf.convert_to_tensor(source(block)) if block else layout.no_rows()
            transfer.check_in(None)
            first, *others = self.values
            idle = [(shard, range(0), layout.no_rows()) for shard in others]
            on_each_replica(transfer.group, store, [(first, block, values), *idle])

    def _scatter(self, method: str, delta: tf.IndexedSlices) -> "ShardedTable":
        """Applies the scatter `method` to the rows that `delta` names.

        Inside the replicas, each one's rows reach their owners. Outside, all workers must pass the
        same rows, as for a mirrored variable.
        """
        ids, values = flatten_slices(delta, self)
        context, shard = self.replica_context(), self.own_shard()
        if self._rows_in_view() is ALL_OWN_ROWS:
            getattr(shard, method)(delta)
        elif partition.strategy_in_step():
            in_steps.scatter(
                functools.partial(self._scatter, method), tf.IndexedSlices(values, ids)
            )
        elif context:
            adds = method in ("scatter_add", "scatter_sub")
            rows, [values] = context.launch(
                lambda each, own: routing.deliver(each, self.layout, ids, own, adds), [values]
            )
            getattr(shard, method)(tf.IndexedSlices(values, rows))
        else:
            self._scatter_own(method, ids, values)
        return self

    def _scatter_own(self, method: str, ids: tf.Tensor, values: tf.Tensor) -> None:
        """Applies the part of an update that is for the caller's shards, and sends nothing."""
        first = self.distribute_strategy.group.launchers[0].rank
        for index in self._shards_in_charge():
            own = routing.keep_own(self.layout, first + index, ids, values)
            getattr(self.values[index], method)(own)

    # Where the caller is

    def _own_index(self) -> int | None:
        context = self.replica_context()
        return context.index if context else _tf.distribute_lib.get_update_replica_id()

    def own_shard(self) -> tf.Variable:
        """Returns the shard of the replica that is running or being updated, or else the first."""
        return self.values[self._own_index() or 0]

    def _shards_in_charge(self) -> range:
        """Returns the local shards that the caller updates: its replica's, or else all."""
        index = self._own_index()
        return range(len(self.values)) if index is None else range(index, index + 1)

    def _rows_in_view(self) -> Window | None:
        """Returns the rows of its shard that the table now acts as, or None for the whole table."""
        rows = current_window.get()
        updating = _tf.distribute_lib.get_update_replica_id() is not None
        return ALL_OWN_ROWS if rows is None and updating else rows


def _add_scatter(method: str) -> None:
    def scatter(
        self: ShardedTable, sparse_delta: tf.IndexedSlices, *_: object, **__: object
    ) -> ShardedTable:
        return self._scatter(method, sparse_delta)

    setattr(ShardedTable, method, scatter)


for _kind in ("add", "sub", "update", "mul", "div", "min", "max"):
    _add_scatter(f"scatter_{_kind}")
