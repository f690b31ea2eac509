"""The variable that stands for a whole table, of which each replica holds some rows."""

import contextlib
import contextvars
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat import _tf
from collective_strategy.cross_device import ordering
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.distribute.variables import LikePlainVariable
from collective_strategy.embedding import in_steps, routing
from collective_strategy.embedding.transfer import Team

ALL_OWN_ROWS = object()
_tables: "weakref.WeakKeyDictionary[Any, dict[int, Any]]" = weakref.WeakKeyDictionary()
_window: contextvars.ContextVar[Any] = contextvars.ContextVar("window", default=None)
_stand_in: contextvars.ContextVar[Any] = contextvars.ContextVar("stand_in", default=None)


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def seen_as(rows: Any) -> contextlib.AbstractContextManager[None]:
    """Makes every table read and update as only these rows of the replica's shard, so that code
    which works row by row, as an optimizer's does, runs unchanged on a table and its slots."""
    return setting(_window, rows)


def numpy_gives(stand_in: Callable[["ShardedTable"], Any]) -> Any:
    """Makes a table's `numpy` return something that does not need the whole of it in memory."""
    return setting(_stand_in, stand_in)


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A worker's own rows, to assign back later."""

    shape: tf.TensorShape
    shards: list[tf.Tensor]

    @classmethod
    def of(cls, table: "ShardedTable") -> "Snapshot":
        return cls(table.shape, [shard.read_value() for shard in table.values])


class TableSpec(_tf.SaveSpec):
    """Takes a table's place among a checkpoint's tensors."""

    def __init__(self, table: "ShardedTable") -> None:
        super().__init__(table.refuse_whole_read, "", "", table.dtype, table.device)
        self.table = table


class ShardedTable(LikePlainVariable, _tf.values.DistributedVariable):
    """Its `shape` is the whole table's, and its `values` are this worker's shards."""

    def __init__(self, strategy: Any, layout: routing.Layout, fill: Any, trainable: bool) -> None:
        shards, self._watched = [], []
        for launcher in strategy.extended.cross_device_ops.launchers:
            with tf.device(launcher.device):
                start = tf.fill(layout.shard_shape(launcher.rank), tf.cast(fill, layout.dtype))
                shards.append(_tf.ResourceVariable(start, trainable, name=layout.name))
                # Tapes watch this, so that a gradient of zero, as in a cond, has no rows.
                self._watched.append(_tf.ResourceVariable(layout.no_rows(), trainable))
        super().__init__(strategy, shards, tf.VariableAggregation.NONE)
        self.layout = layout
        self.row_constraint: Any = None
        self.regularizer_in_loss: Any = None
        self._merging_lookups: set[bool] = set()
        by_number = _tables.setdefault(strategy.extended, {})
        self.number = len(by_number)  # The same on every worker.
        by_number[self.number] = weakref.ref(self)
        # What a SavedModel's graph refers to. It never has a value here.
        self._exported = _tf.UninitializedVariable(
            shape=layout.shape, dtype=layout.dtype, name=layout.name, trainable=trainable
        )

    @property
    def shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.layout.shape)

    def get_shape(self) -> tf.TensorShape:
        return self.shape

    @property
    def constraint(self) -> Any:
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

    @staticmethod
    def numbered(strategy: Any, number: int) -> Any:
        return _tables[strategy.extended][number]()

    def __repr__(self) -> str:
        name, shape, dtype, replicas = dataclasses.astuple(self.layout)
        return f"<ShardedTable {name!r} shape={shape} dtype={dtype.name} on {replicas} replica(s)>"

    __str__ = __repr__

    def __deepcopy__(self, memo: Any) -> "ShardedTable":
        with tf.init_scope():
            copy = ShardedTable(self.distribute_strategy, self.layout, 0, self.trainable)
            copy.row_constraint = self.row_constraint
            return copy.assign(self)

    # Reading

    def sparse_read(self, indices: Any, name: str | None = None, merged: bool = False) -> tf.Tensor:
        """A collective: every replica must look up, if only no ids."""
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
        wanted = [ids] + [tf.zeros([0], tf.int64)] * (len(self.values) - 1)
        return self.distribute_strategy.extended.cross_device_ops.on_each_replica(
            lambda launcher, own: routing.fetch(launcher, self.layout, own[0], own[1], distinct),
            list(zip(self.values, wanted, strict=True)),
        )[0]

    def numpy(self) -> Any:
        """Gathers the whole table on every worker."""
        if stand_in := _stand_in.get():
            return stand_in(self)
        if self.replica_context() or not tf.executing_eagerly():
            self.refuse_whole_read()
        with Team.working(self.distribute_strategy, f"reading a table {self.shape}") as team:
            whole = np.empty(self.layout.shape, self.dtype.as_numpy_dtype)
            for block in self.layout.blocks():
                team.ask()
                whole[block.start : block.stop] = self.fetch_for_worker(
                    routing.ids_of(block), False
                )
        return whole

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if _stand_in.get():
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

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"A sharded table has no attribute {name!r}.")

    def _dense_var_to_tensor(
        self, dtype: Any = None, name: Any = None, as_ref: bool = False
    ) -> Any:
        return tf.convert_to_tensor(self._get(), dtype, name=name)

    def refuse_whole_read(self) -> NoReturn:
        # On a TypeError, TensorFlow's lookup functions turn to their dispatchers.
        raise TypeError(
            f"{self!r} cannot be used as a tensor, because no replica holds all of it. Read rows "
            "with tf.nn.embedding_lookup or tf.gather, or make it outside embedding_scope()."
        )

    # Writing

    def assign(self, value: Any, *_: Any, **__: Any) -> "ShardedTable":
        """Each worker takes its own rows from the whole value, which may be anything that has a
        `shape` and can be sliced."""
        if self._rows_in_view() is not None:
            return self._update_view("assign", "scatter_update", value)
        if not isinstance(value, ShardedTable | Snapshot):
            return self._update_from_whole("scatter_update", value)
        self._require_own_shape(value)
        sources = value.shards if isinstance(value, Snapshot) else value.values
        for index in self._shards_in_charge():
            self.values[index].assign(sources[index])
        return self

    def assign_add(self, value: Any, *_: Any, **__: Any) -> "ShardedTable":
        if self._rows_in_view() is not None:
            return self._update_view("assign_add", "scatter_add", value)
        return self._update_from_whole("scatter_add", value)

    def assign_sub(self, value: Any, *_: Any, **__: Any) -> "ShardedTable":
        if self._rows_in_view() is not None:
            return self._update_view("assign_sub", "scatter_sub", value)
        return self._update_from_whole("scatter_sub", value)

    def _update_view(self, dense: str, sparse: str, value: Any) -> "ShardedTable":
        rows, shard, value = self._rows_in_view(), self.own_shard(), tf.convert_to_tensor(value)
        if rows is ALL_OWN_ROWS:
            getattr(shard, dense)(value, read_value=False)
        else:
            getattr(shard, sparse)(tf.IndexedSlices(value, rows))
        return self

    def _update_from_whole(self, method: str, value: Any) -> "ShardedTable":
        if isinstance(value, tf.IndexedSlices):
            return self._scatter(method, value)
        if tf.is_tensor(value) or not hasattr(value, "shape"):
            value = tf.convert_to_tensor(value, self.dtype)
        self._require_own_shape(value)
        for block in self.layout.blocks():
            rows = tf.cast(value[block.start : block.stop], self.dtype)
            self._scatter_own(method, routing.ids_of(block), rows)
        return self

    def _require_own_shape(self, value: Any) -> None:
        if not self.shape.is_compatible_with(value.shape):
            raise ValueError(f"{self!r} cannot take a value of shape {tuple(value.shape)}.")

    def _scatter(self, method: str, delta: tf.IndexedSlices) -> "ShardedTable":
        """Inside the replicas, each one's rows reach their owners. Outside, all workers must pass
        the same rows, as for a mirrored variable."""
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
        first = self.distribute_strategy.extended.cross_device_ops.first_replica
        for index in self._shards_in_charge():
            own = routing.keep_own(self.layout, first + index, ids, values)
            getattr(self.values[index], method)(own)

    # Where the caller is

    def replica_context(self) -> CollectiveReplicaContext | None:
        context = tf.distribute.get_replica_context()
        if not isinstance(context, CollectiveReplicaContext):
            return None
        if context.strategy is not self.distribute_strategy:
            raise ValueError(f"{self!r} belongs to another strategy than the one that is running.")
        return context

    def _own_index(self) -> int | None:
        context = self.replica_context()
        return context._replica_id if context else _tf.distribute_lib.get_update_replica_id()

    def own_shard(self) -> tf.Variable:
        return self.values[self._own_index() or 0]

    def _shards_in_charge(self) -> range:
        index = self._own_index()
        return range(len(self.values)) if index is None else range(index, index + 1)

    def _rows_in_view(self) -> Any:
        rows = _window.get()
        updating = _tf.distribute_lib.get_update_replica_id() is not None
        return ALL_OWN_ROWS if rows is None and updating else rows

    def copy_to_update(self, index: int) -> "ShardedTable":
        return self

    # Saving

    def _serialize_to_tensors(self) -> dict[str, TableSpec]:
        return {"VARIABLE_VALUE": TableSpec(self)}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> None:
        self.assign(restored["VARIABLE_VALUE"])

    def _copy_trackable_to_cpu(self, object_map: Any) -> NoReturn:
        raise NotImplementedError(
            f"An asynchronous checkpoint would copy all of {self!r}. Leave `enable_async` off."
        )

    def _export_to_saved_model_graph(
        self, object_map: Any = None, tensor_map: Any = None, options: Any = None, **kwargs: Any
    ) -> list[Any]:
        resources = self._exported._export_to_saved_model_graph(
            object_map=object_map, tensor_map=tensor_map, options=options, **kwargs
        )
        object_map[self] = object_map[self._exported]
        return resources

    def _write_object_proto(self, proto: Any, options: Any) -> None:
        self._exported._write_object_proto(proto, options)


def _add_scatter(method: str) -> None:
    def scatter(self: ShardedTable, sparse_delta: tf.IndexedSlices, *_: Any, **__: Any) -> Any:
        return self._scatter(method, sparse_delta)

    setattr(ShardedTable, method, scatter)


for _kind in ("add", "sub", "update", "mul", "div", "min", "max"):
    _add_scatter(f"scatter_{_kind}")


def flatten_slices(slices: Any, table: ShardedTable) -> tuple[tf.Tensor, tf.Tensor]:
    if not isinstance(slices, tf.IndexedSlices):
        raise TypeError(
            f"An update or gradient for {table!r} must be a tf.IndexedSlices, not "
            f"{type(slices).__name__}. Arithmetic on one makes it dense: change its `values`."
        )
    ids = tf.reshape(tf.cast(slices.indices, tf.int64), [-1])
    values = tf.convert_to_tensor(slices.values, table.dtype)
    return ids, tf.reshape(values, [-1, *table.layout.shape[1:]])


@tf.RegisterGradient("CollectiveStrategyRowsOf")
def _rows_of_gradient(op: tf.Operation, upstream: Any) -> tuple[Any, ...]:
    """The replica's own, by the whole table's ids. Applying it takes it to the owners."""
    shape = op.get_attr("table_shape")
    dense_shape = tf.constant(shape, tf.int32 if shape[0] < 2**31 else tf.int64)  # As a cond's.
    if not tf.executing_eagerly():
        graphs = ordering.graphs_around(tf.compat.v1.get_default_graph())
        if any(isinstance(graph, _tf.WhileGradientGraph) for graph in graphs):
            raise NotImplementedError(
                "TensorFlow adds up a loop's gradients in a tensor of the whole table's size. Look "
                "the rows of a sharded table up before the loop."
            )
        # Hidden, because the other branch of a cond gives another shape.
        dense_shape = tf.raw_ops.PlaceholderWithDefault(input=dense_shape, shape=[len(shape)])
    dense_shape._of_sharded_table = True
    values = tf.reshape(upstream, [-1, *shape[1:]])
    return tf.IndexedSlices(values, tf.reshape(op.inputs[1], [-1]), dense_shape), None, None


tf.no_gradient("CollectiveStrategyRoute")
tf.no_gradient("CollectiveStrategySumByRoute")
