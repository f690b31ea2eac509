"""Distributes a dataset so that all workers take their rows from the same global batch.

Rank 0's batch is the global batch. Each worker reads its own copy and compares fingerprints, so
data is sent only when the copies differ, as they do under an unseeded shuffle.
"""

import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import exchange, exchange_now, from_first_worker
from collective_strategy.distribute.input import per_replica
from collective_strategy.distribute.input.disposal import dispose
from collective_strategy.distribute.input.sharding import whole
from collective_strategy.distribute.input.splitting import split_batch
from collective_strategy.distribute.input.staging import StagedSpec, stage

_NEXT_BATCH = "the next batch"
_END = b"the end."  # In place of a fingerprint, and as long.
_DIFFERENT_BATCHES = (
    "collective_strategy: the workers read different batches, so rank 0 is sending its own to all. "
    "That is right for an unseeded shuffle, and a seed saves the transfer. If each worker has data "
    "of its own, set the dataset's auto_shard_policy to OFF."
)

# Type specs can hold only plain values, so they refer to their group by number.
_groups_by_id: "weakref.WeakValueDictionary[int, Group]" = weakref.WeakValueDictionary()

_Source: TypeAlias = tf.data.Dataset | tf.data.Iterator


class Element(NamedTuple):
    """One global batch, as a worker has it once all have agreed on it."""

    rows: tuple[Nest, ...]  # Those of each local replica, in host memory or staged.
    batch: Nest
    notes: Sequence[bytes]  # One from each worker.


def share_batches(group: Group, dataset: tf.data.Dataset, to_device: bool) -> "SharedBatches":
    """Distributes `dataset`. With `to_device`, rows go to their device as they are read."""
    with tf.device(HOST):
        return SharedBatches(group, _prepare_all(group, dataset).prefetch(1), to_device)


def share_staged_batches(group: Group, dataset: tf.data.Dataset, ahead: int) -> "SharedBatches":
    """Gives each replica's rows as a `Staged`, and has `ahead` batches waiting on the GPUs."""

    def stage_own(own: tuple[Nest, ...], *rest: Nest) -> tuple[Nest, ...]:
        return tuple(map(stage, own, group.devices)), *rest

    with tf.device(HOST):
        staged = _prepare_all(group, dataset).map(stage_own, synchronous=True)
        return SharedBatches(group, staged.prefetch(ahead), to_device=False)


def share_one_batch(group: Group, batch: Nest) -> "SharedBatchIterator":
    """Returns an iterator over a single eager batch, without the cost of making a dataset."""
    with tf.device(HOST):
        element = tf.experimental.Optional.from_value(_prepare(group, batch))
    source = types.SimpleNamespace(
        element_spec=element.element_spec, get_next_as_optional=lambda: element
    )
    return SharedBatchIterator(group, source, to_device=False)


def _prepare_all(group: Group, dataset: tf.data.Dataset) -> tf.data.Dataset:
    _groups_by_id[id(group)] = group
    return dataset.map(lambda *arguments: _prepare(group, whole(dataset, arguments)))


def _prepare(group: Group, batch: Nest) -> tuple[Any, ...]:
    """Returns the local replicas' rows, the batch, and with several workers its fingerprint."""
    own = _own_rows(group, batch)
    return (own, batch) if group.num_workers == 1 else (own, batch, _fingerprint(batch))


class _Spec(tf.TypeSpec):
    """Describes a `SharedBatches` or its iterator, so that a tf.function can take one."""

    def __init__(
        self, is_iterator: bool, group_id: int, source: tf.TypeSpec, to_device: bool
    ) -> None:
        self._parts = (is_iterator, group_id, source, to_device)

    @property
    def value_type(self) -> type:
        return SharedBatchIterator if self._parts[0] else SharedBatches

    def _serialize(self) -> tuple[bool, int, tf.TypeSpec, bool]:
        return self._parts

    @property
    def _component_specs(self) -> tf.TypeSpec:
        return self._parts[2]

    def _to_components(self, value: "_OverSource") -> _Source:
        return value._source

    def _from_components(self, source: _Source) -> "_OverSource":
        return self.value_type(_groups_by_id[self._parts[1]], source, self._parts[3])


class _OverSource(tf.__internal__.CompositeTensor):
    """Holds what the dataset and its iterator have in common.

    `source` is a tf.data dataset or iterator of what `_prepare` returns.
    """

    def __init__(self, group: Group, source: _Source, to_device: bool) -> None:
        self._group = group
        self._source = source
        self._to_device = to_device

    @property
    def element_spec(self) -> Nest:
        specs = self._source.element_spec[0]
        if self._group.size == 1:
            return specs[0]
        return per_replica.specs(specs)

    @property
    def _type_spec(self) -> _Spec:
        is_iterator = isinstance(self, SharedBatchIterator)
        return _Spec(is_iterator, id(self._group), self._source._type_spec, self._to_device)


# Keras recognises a distributed dataset by this base class.
class SharedBatches(_OverSource, _tf.input_lib.DistributedDataset):
    """A distributed dataset whose global batches are rank 0's."""

    own_length: int | None = None  # Keras may know it where tf.data does not.

    def __iter__(self) -> "SharedBatchIterator":
        with tf.device(HOST):
            iterator = SharedBatchIterator(self._group, iter(self._source), self._to_device)
            if tf.executing_eagerly():
                iterator.unread = self.own_length or int(self._source.cardinality())
        return iterator

    @functools.cached_property
    def cardinality(self) -> int:
        """Rank 0's number of batches. With several workers, reading it is a collective."""
        if not tf.executing_eagerly():
            return tf.data.UNKNOWN_CARDINALITY
        return int(from_first_worker(self._group, self._source.cardinality(), "dataset length")[0])


class SharedBatchIterator(_OverSource, tf.distribute.DistributedIterator):
    """Reads this worker's batches, and replaces them by rank 0's where they differ."""

    unread = tf.data.UNKNOWN_CARDINALITY  # At most so many of this worker's batches are left.

    def __del__(self) -> None:
        if self.unread == 0:
            dispose([self.__dict__.pop("_source")])

    def __iter__(self) -> "SharedBatchIterator":
        return self

    def __next__(self) -> Nest:
        try:
            return self.get_next()
        except tf.errors.OutOfRangeError:
            raise StopIteration from None

    def get_next(self, name: str | None = None) -> Nest:
        _require_outside_replica()
        if tf.executing_eagerly():
            return self.distribute((self.read() or _out_of_range()).rows)
        if self._group.num_workers == 1:
            return self.distribute(self._source.get_next()[0])
        element = self.get_next_as_optional()
        with tf.device(HOST):
            checked = tf.cond(element.has_value(), lambda: tf.constant(0, tf.int64), _out_of_range)
        with tf.control_dependencies([checked]):
            return element.get_value()

    def get_next_as_optional(self) -> tf.experimental.Optional:
        _require_outside_replica()
        with tf.device(HOST):
            own = self._source.get_next_as_optional()
            if self._group.num_workers == 1:
                has_value, rows = own.has_value(), lambda: own.get_value()[0]
            else:
                has_value, rows = self._agree(own)
            return tf.cond(
                has_value,
                lambda: tf.experimental.Optional.from_value(self.distribute(rows())),
                lambda: tf.experimental.Optional.empty(self.element_spec),
            )

    def read(self, note: bytes = b"") -> Element | None:
        """Returns the next batch, or None at the end.

        It is for eager mode, where every op costs as much as a small layer. `note` reaches the
        other workers at no cost.
        """
        with tf.device(HOST):
            own = self._source.get_next_as_optional()
            element = self._open(own) if own.has_value() else None
        self.unread = self.unread - (self.unread > 0) if element else 0
        if self._group.num_workers == 1:
            return Element(element[0], element[1], [note]) if element else None
        mark = element[-1].numpy() if element else _END
        messages = exchange_now(self._group, mark + note, _NEXT_BATCH)
        marks = [each[: len(_END)] for each in messages]
        if marks[0] == _END:
            return None
        with tf.device(HOST):
            rows, batch = element[:2] if element and len(set(marks)) == 1 else self._fetch(own)
        return Element(rows, batch, [each[len(_END) :] for each in messages])

    @functools.cached_property
    def _open(self) -> Callable[[tf.experimental.Optional], tuple[Any, ...]]:
        """A function that returns the value of one of the source's Optionals.

        It avoids `get_value`, which checks every tensor against its spec. That takes longer than
        making the batch did.
        """
        spec = self._source.element_spec
        if not all(isinstance(leaf, tf.TensorSpec | StagedSpec) for leaf in tf.nest.flatten(spec)):
            return lambda own: own.get_value()
        leaves = tf.nest.flatten(spec, expand_composites=True)
        dtypes, shapes = [leaf.dtype for leaf in leaves], [None] * len(leaves)

        def unchecked(own: tf.experimental.Optional) -> tuple[Any, ...]:
            tensors = tf.raw_ops.OptionalGetValue(
                optional=own._variant_tensor, output_types=dtypes, output_shapes=shapes
            )
            return tf.nest.pack_sequence_as(spec, tensors, expand_composites=True)

        return unchecked

    def _agree(
        self, own: tf.experimental.Optional
    ) -> tuple[tf.Tensor, Callable[[], tuple[Nest, ...]]]:
        """Returns whether rank 0 has a batch, and a function for this worker's rows of it."""
        mark = tf.cond(own.has_value(), lambda: own.get_value()[2], lambda: tf.constant(_END))
        marks = exchange(self._group, mark, _NEXT_BATCH)
        same = tf.reduce_all(tf.equal(marks, marks[0]) | tf.equal(marks, ""))

        def rows() -> tuple[Nest, ...]:
            return tf.cond(same, lambda: own.get_value()[0], lambda: self._fetch(own)[0])

        return tf.not_equal(marks[0], _END), rows

    def _fetch(self, own: tf.experimental.Optional) -> tuple[tuple[Nest, ...], Nest]:
        """Sends rank 0's batch to all, and returns this worker's rows of it and the batch."""
        own_specs, batch_spec, _ = self._source.element_spec
        message = tf.constant("")
        if self._group.rank == 0:
            parts = tf.nest.flatten(own.get_value()[1], expand_composites=True)
            serialized = [tf.io.serialize_tensor(part) for part in parts if part is not None]
            message = tf.io.serialize_tensor(tf.stack(serialized))
            message = tf.raw_ops.Print(
                input=message, data=[tf.zeros([0])], message=_DIFFERENT_BATCHES, first_n=1
            )
        received = tf.io.parse_tensor(
            exchange(self._group, message, "rank 0's batch")[0], tf.string
        )
        is_staged = isinstance(own_specs[0], StagedSpec)
        if is_staged and self._group.rank == 0:  # Its rows are on their GPUs already.
            with tf.control_dependencies([received]):
                rows, batch, _ = own.get_value()
                return tf.nest.map_structure(tf.identity, rows), batch
        specs = tf.nest.flatten(batch_spec, expand_composites=True)
        parts = [
            tf.ensure_shape(tf.io.parse_tensor(received[index], spec.dtype), spec.shape)
            for index, spec in enumerate(specs)
        ]
        batch = tf.nest.pack_sequence_as(batch_spec, parts, expand_composites=True)
        rows = _own_rows(self._group, batch)
        return tuple(map(stage, rows, self._group.devices)) if is_staged else rows, batch

    def distribute(self, rows: tuple[Nest, ...]) -> Nest:
        """Combines the local replicas' rows into one value that `strategy.run` takes."""
        if self._to_device:
            rows = tuple(map(_move, rows, self._group.devices))
        if self._group.size == 1:
            return rows[0]
        return per_replica.values(rows)


def _own_rows(group: Group, batch: Nest) -> tuple[Nest, ...]:
    return split_batch(batch, [launcher.rank for launcher in group.launchers], group.size)


def _move(rows: Nest, device: str) -> Nest:
    """Copies `rows` to `device`, except for strings and variants, which stay on the host."""
    if device.endswith(HOST):
        return rows

    def move(part: tf.Tensor | None) -> tf.Tensor | None:
        return part if part is None or part.dtype in (tf.string, tf.variant) else tf.identity(part)

    with tf.device(device):
        return tf.nest.map_structure(move, rows, expand_composites=True)


def _fingerprint(batch: Nest) -> tf.Tensor:
    parts = tf.nest.flatten(batch, expand_composites=True)
    return raw_ops.collective_strategy_batch_fingerprint([p for p in parts if p is not None])


def _out_of_range() -> tf.Tensor:
    """Raises TensorFlow's OutOfRangeError, or in a graph adds an op that does."""
    return iter(tf.data.Dataset.range(0)).get_next()


def _require_outside_replica() -> None:
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        raise ValueError(
            "A distributed iterator must be advanced outside the replica function, as in "
            "strategy.run(step, args=(next(iterator),))."
        )
