"""Defines the variable that is an optimizer's slot, of which each replica holds a shard.

In an update that will be planned, it acts as a plain variable, and the plan puts the shards in its
place (partition/shards.py). Anywhere else a read gathers it, and a write keeps the own part.
"""

import math
import operator
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute import replica
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import SCATTERS
from collective_strategy.gradients import shard
from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition.shards import own_slices
from collective_strategy.sharding import serving
from collective_strategy.sharding.sources import Whole
from collective_strategy.sharding.variable import ShardedVariable, numpy_substitute

_COMBINE = {"assign": lambda _, new: new, "assign_add": operator.add, "assign_sub": operator.sub}
_LABEL = "a slot of a sharded optimizer"


class ShardedSlot(ShardedVariable):
    """A variable of an optimizer, split evenly over the replicas or given to one of them.

    Args:
        fill: The number that all elements start as.

    Attributes:
        times_set: How often this worker has set it without knowing that the others do too.
        before_it_is_set: Is called when it is assigned to from outside the replicas.
    """

    sharding: Sharded

    def __init__(
        self, strategy: GroupStrategy, name: str, shape: Sequence[int], dtype: tf.DType, fill: float
    ) -> None:
        self.sharding = Sharded.evenly(shape, strategy.group.launchers[0].size)
        self._path, self.times_set, self._fill = name, 0, tf.constant(fill, dtype)
        self.before_it_is_set: Callable[[], None] = lambda: None
        super().__init__(strategy, _new_shards(strategy, self._blank_shard, name), name, shape)
        # What a trace refers to until it is planned. It never has a value.
        self._in_traces = _tf.UninitializedVariable(shape=shape, dtype=dtype, trainable=False)
        self._in_traces.handle._distributed_container = weakref.ref(self)

    def _blank_shard(self, launcher: CollectiveReplicaLauncher) -> tf.Tensor:
        return tf.fill(self.sharding.shape_of(launcher.rank), self._fill)

    def cut_anew(self) -> None:
        strategy = self.distribute_strategy
        self.sharding = Sharded.evenly(self.sharding.shape, strategy.group.launchers[0].size)
        self._replace_shards(_new_shards(strategy, self._blank_shard, self._path))

    def __repr__(self) -> str:
        return f"<ShardedSlot {self._path!r} shape={self.sharding.shape} dtype={self.dtype.name}>"

    __str__ = __repr__

    def __deepcopy__(self, memo: dict[int, object]) -> tf.Variable:
        """Gathers it into a plain variable, which belongs to this worker alone."""
        return _tf.ResourceVariable(self.__array__(), False, name=self._path)

    def start_as(self, whole: tf.Tensor) -> None:
        """Gives each of this worker's shards its part of an initial value."""
        for launcher, own in zip(
            self.distribute_strategy.group.launchers, self.values, strict=True
        ):
            own.assign(self.sharding.cut(whole, launcher.rank))

    def give_to(self, owner: int) -> None:
        """Moves all of the slot to one replica. All workers must call it, eagerly."""
        group, old = self.distribute_strategy.group, self.values
        sharding = Sharded.owned(self.shape, self.sharding.replicas, owner)

        def send(launcher: CollectiveReplicaLauncher, own: tf.Variable) -> tf.Tensor:
            splits = [own.shape[0] * (rank == owner) for rank in range(launcher.size)]
            received, _ = launcher.all_to_all(own.value(), splits, _LABEL)
            return tf.reshape(received, sharding.shape_of(launcher.rank))

        values, first = on_each_replica(group, send, old), group.launchers[0].rank
        shards = _new_shards(self.distribute_strategy, lambda x: values[x.rank - first], self._path)
        self.sharding = sharding
        self._replace_shards(shards)

    # Where the caller is

    def _plain(self) -> tf.Variable | None:
        """Returns the plain variable that stands for this one in the graph being built, if any."""
        if _tf.in_save_context():
            return self._exported
        return self._in_traces if partition.will_be_planned() else None

    def _running_replica(self) -> replica.CollectiveReplicaContext | None:
        """Returns the replica that the caller runs as, or None if it acts for the whole worker."""
        strategy = self.distribute_strategy
        if partition.strategy_in_step():  # An eager step, which all workers run on one replica.
            return None
        context = self.replica_context() or replica.updating_for.get()
        if context and strategy.extended.is_alone:
            raise serving.needs_all_workers(strategy, f"training with {self!r}")
        return context

    @property
    def handle(self) -> tf.Tensor:
        if (plain := self._plain()) is None:
            raise ValueError(
                f"{self!r} has no `handle` here, because no replica holds all of it. Use its "
                "methods, or call the optimizer in a tf.function."
            )
        return plain.handle

    # Reading

    def _get(self) -> tf.Tensor:
        if (plain := self._plain()) is not None:
            return plain.read_value()

        def gather(launcher: CollectiveReplicaLauncher, own: tf.Variable) -> tf.Tensor:
            return shard.all_gather(launcher, [own.value()], [self.sharding])[0]

        if context := self._running_replica():
            return context.launch(gather, self.values[context.index])
        if tf.executing_eagerly() and not partition.strategy_in_step():
            return tf.constant(self.__array__())
        return on_each_replica(self.distribute_strategy.group, gather, self.values)[0]

    def read_value(self) -> tf.Tensor:
        return self._get()

    value = _get_as_operand = read_value

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> tf.Tensor:
        if (plain := self._plain()) is not None:
            return plain.sparse_read(indices, name)
        return tf.gather(self._get(), indices, name=name)

    def __getitem__(self, key: object) -> tf.Tensor:
        plain = self._plain()  # Only a slice of that can be assigned to.
        return (self._get() if plain is None else plain)[key]

    def gather_nd(self, indices: TensorLike, name: str | None = None) -> tf.Tensor:
        return tf.gather_nd(self._get(), indices, name=name)

    def numpy(self) -> np.ndarray:
        """Gathers the whole slot. The other workers must do so too, or be waiting for this one."""
        substitute = numpy_substitute.get()
        return substitute(self) if substitute else self.__array__()  # type: ignore[return-value]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if self._running_replica() or partition.strategy_in_step() or not tf.executing_eagerly():
            return np.asarray(self._get(), dtype)
        whole = np.empty(self.shape, self.dtype.as_numpy_dtype)
        with serving.reading(self) as blocks:
            for start, rows in blocks:
                whole[start : start + len(rows)] = rows
        return np.asarray(whole, dtype)

    def fetch_blocks(self, wanted: Sequence[Sequence[int]]) -> tf.Tensor:
        group = self.distribute_strategy.group
        by_replica = [range(0)] * self.sharding.replicas
        for worker, bounds in enumerate(wanted):
            by_replica[group.launchers[0].workers.index(worker)] = self._units_in(range(*bounds))

        def send(launcher: CollectiveReplicaLauncher, own: tf.Variable) -> tf.Tensor:
            held = self.sharding.units_of(launcher.rank)
            parts = [own[_overlap(held, each)] for each in by_replica]
            return launcher.all_to_all(tf.concat(parts, 0), list(map(len, parts)), _LABEL)[0]

        return tf.reshape(on_each_replica(group, send, self.values)[0], [-1, *self.shape[1:]])

    def _units_in(self, rows: range) -> range:
        width = 1 if self.sharding.is_by_rows else math.prod(self.shape[1:])
        return range(rows.start * width, rows.stop * width)

    # Writing

    def assign(self, value: Whole, *_: object, **__: object) -> "ShardedSlot":
        """Sets the slot. The value may be anything that has a `shape` and can be sliced."""
        return self._update("assign", value)

    def assign_add(self, value: Whole, *_: object, **__: object) -> "ShardedSlot":
        return self._update("assign_add", value)

    def assign_sub(self, value: Whole, *_: object, **__: object) -> "ShardedSlot":
        return self._update("assign_sub", value)

    def _update(self, method: str, value: Whole) -> "ShardedSlot":
        if tf.is_tensor(value) or not hasattr(value, "shape"):
            value = tf.convert_to_tensor(value, self.dtype)
        self._require_own_shape(value.shape)
        if (plain := self._plain()) is not None:
            getattr(plain, method)(value, read_value=False)
            return self
        if not (indices := self._shards_in_charge()):
            return self
        if tf.executing_eagerly() and not (self._running_replica() or partition.strategy_in_step()):
            if method == "assign":
                self.before_it_is_set()
            if not (helpers := serving.helpers.get()):
                self.times_set += 1
            elif not helpers.do_all_write(self.number):
                with helpers.helping():
                    self._update_for_all(method, value)
                return self
        first = self.distribute_strategy.group.launchers[0].rank
        for index in indices:
            if rows := self._rows_around(first + index):
                self._write_rows(method, index, rows, value[rows.start : rows.stop])
        return self

    def _update_for_all(self, method: str, value: Whole) -> None:
        """Sends an update that only this worker has to the others, who must be following it."""
        root = self.distribute_strategy.group.launchers[0].rank
        for block in self.blocks():
            arguments = method, root, block.start, block.stop
            values = tf.cast(value[block.start : block.stop], self.dtype)
            serving.ask(self.number, "store_block", *arguments)
            self.store_block(*arguments, values)

    def store_block(
        self, method: str, root: int, start: int, stop: int, values: tf.Tensor | None = None
    ) -> None:
        """Updates some rows with the `values` of the replica `root`. All workers must call it."""
        group = self.distribute_strategy.group
        own = tf.zeros([stop - start, *self.shape[1:]], self.dtype) if values is None else values
        copies = on_each_replica(
            group, lambda each, x: each.broadcast(x, root, _LABEL), [own] * len(self.values)
        )
        for index, copy in enumerate(copies):
            self._write_rows(method, index, range(start, stop), copy)

    def _rows_around(self, rank: int) -> range:
        """Returns the rows of which a replica has any element."""
        width, (start, stop) = math.prod(self.shape[1:]), self.sharding.edges[rank : rank + 2]
        return range(start // width, -(-stop // width)) if stop > start else range(0)

    def _write_rows(self, method: str, index: int, rows: range, values: TensorLike) -> None:
        """Applies to a local shard its part of an update of these rows."""
        own, given = self.values[index], self._units_in(rows)
        held = self.sharding.units_of(self.distribute_strategy.group.launchers[index].rank)
        with tf.device(own.device):
            units = tf.reshape(tf.cast(values, self.dtype), [len(given), *self.sharding.unit_shape])
            part, place = units[_overlap(given, held)], _overlap(held, given)
            if place.stop - place.start == len(held):
                getattr(own, method)(part, read_value=False)
            elif place.stop > place.start:
                own[place].assign(_COMBINE[method](own[place], part))

    def _shards_in_charge(self) -> range:
        """Returns the local shards that the caller updates.

        Outside the replicas, `extended.update` repeats its function for each device. Only the last
        time writes, so that all read the same.
        """
        if context := self._running_replica():
            return range(context.index, context.index + 1)
        index = _tf.distribute_lib.get_update_replica_id()
        is_last = index in (None, len(self.distribute_strategy.extended.worker_devices) - 1)
        return range(len(self.values) if is_last else 0)

    def _scatter(self, method: str, *args: object, **kwargs: object) -> "ShardedSlot":
        """Applies a sparse update, which must be the same on all replicas."""
        if (plain := self._plain()) is not None:
            getattr(plain, method)(*args, **kwargs)
        elif method.startswith("scatter_nd_"):
            update = getattr(tf, f"tensor_{method}")
            self.assign(update(self._get(), *args, **kwargs))
        else:
            slices = args[0] if args else kwargs["sparse_delta"]
            for index in self._shards_in_charge():
                rank = self.distribute_strategy.group.launchers[index].rank
                if self.sharding.counts[rank]:
                    getattr(self.values[index], method)(own_slices(self.sharding, rank, slices))
        return self


def _new_shards(
    strategy: GroupStrategy, value_of: Callable[[CollectiveReplicaLauncher], tf.Tensor], name: str
) -> list[tf.Variable]:
    shards = []
    for launcher in strategy.group.launchers:
        with tf.device(launcher.device):
            shards.append(_tf.ResourceVariable(value_of(launcher), False, name=name))
    return shards


def _overlap(own: range, other: range) -> slice:
    """Returns the part of `own` that is in `other` too, counted from its start."""
    start = max(own.start, other.start)
    return slice(start - own.start, max(start, min(own.stop, other.stop)) - own.start)


def _add_scatter(method: str) -> None:
    def scatter(self: ShardedSlot, *args: object, **kwargs: object) -> ShardedSlot:
        return self._scatter(method, *args, **kwargs)

    setattr(ShardedSlot, method, scatter)


for _name in SCATTERS:
    _add_scatter(_name)
