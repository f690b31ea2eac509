"""A distributed dataset in which all workers take their rows from the same global batch.

Rank 0's batch is the global batch. Each worker reads its own copy and compares fingerprints, so
data is sent only when the copies differ, as they do under an unseeded shuffle.
"""

import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveCrossDeviceOps
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.distribute.input import per_replica
from collective_strategy.distribute.input.disposal import dispose
from collective_strategy.distribute.input.sharding import whole
from collective_strategy.distribute.input.splitting import split_batch
from collective_strategy.distribute.input.staging import HOST, Nest, StagedSpec, stage

_NEXT_BATCH = "the next batch"
_END = b"the end."  # In place of a fingerprint, and as long.
_DIFFERENT_BATCHES = (
    "collective_strategy: the workers read different batches, so rank 0 is sending its own to all. "
    "That is right for an unseeded shuffle, and a seed saves the transfer. If each worker has data "
    "of its own, set the dataset's auto_shard_policy to OFF."
)

# Type specs can hold only plain values, so they refer to their strategy by number.
_ops_by_id: "weakref.WeakValueDictionary[int, CollectiveCrossDeviceOps]" = (
    weakref.WeakValueDictionary()
)


class Element(NamedTuple):
    rows: tuple[Nest, ...]  # Those of each local replica, in host memory or staged.
    batch: Nest
    notes: Sequence[bytes]  # One from each worker.


def share_batches(
    ops: CollectiveCrossDeviceOps, dataset: tf.data.Dataset, to_device: bool
) -> "SharedBatches":
    with tf.device(HOST):
        return SharedBatches(ops, _prepare_all(ops, dataset).prefetch(1), to_device)


def share_staged_batches(
    ops: CollectiveCrossDeviceOps, dataset: tf.data.Dataset, ahead: int
) -> "SharedBatches":
    """Gives each replica's rows as a `Staged`, and has `ahead` batches waiting on the GPUs."""

    def stage_own(own: tuple[Nest, ...], *rest: Nest) -> tuple[Nest, ...]:
        return tuple(map(stage, own, ops.devices)), *rest

    with tf.device(HOST):
        staged = _prepare_all(ops, dataset).map(stage_own, synchronous=True)
        return SharedBatches(ops, staged.prefetch(ahead), to_device=False)


def share_one_batch(ops: CollectiveCrossDeviceOps, batch: Nest) -> "SharedBatchIterator":
    """The same for a single eager batch, without the cost of making a dataset."""
    with tf.device(HOST):
        element = tf.experimental.Optional.from_value(_prepare(ops, batch))
    source = types.SimpleNamespace(
        element_spec=element.element_spec, get_next_as_optional=lambda: element
    )
    return SharedBatchIterator(ops, source, to_device=False)


def _prepare_all(ops: CollectiveCrossDeviceOps, dataset: tf.data.Dataset) -> tf.data.Dataset:
    _ops_by_id[id(ops)] = ops
    return dataset.map(lambda *arguments: _prepare(ops, whole(dataset, arguments)))


def _prepare(ops: CollectiveCrossDeviceOps, batch: Any) -> tuple[Any, ...]:
    own = _own_rows(ops, batch)
    return (own, batch) if ops.num_workers == 1 else (own, batch, _fingerprint(batch))


class _Spec(tf.TypeSpec):
    def __init__(
        self, is_iterator: bool, ops_id: int, source: tf.TypeSpec, to_device: bool
    ) -> None:
        self._parts = (is_iterator, ops_id, source, to_device)

    @property
    def value_type(self) -> type:
        return SharedBatchIterator if self._parts[0] else SharedBatches

    def _serialize(self) -> tuple[Any, ...]:
        return self._parts

    @property
    def _component_specs(self) -> tf.TypeSpec:
        return self._parts[2]

    def _to_components(self, value: "_OverSource") -> Any:
        return value._source

    def _from_components(self, source: Any) -> Any:
        return self.value_type(_ops_by_id[self._parts[1]], source, self._parts[3])


class _OverSource(tf.__internal__.CompositeTensor):
    """What the dataset and its iterator share. `source` is a tf.data dataset or iterator of
    this worker's rows, the whole batch, and with several workers its fingerprint."""

    def __init__(self, ops: CollectiveCrossDeviceOps, source: Any, to_device: bool) -> None:
        self._ops = ops
        self._source = source
        self._to_device = to_device

    @property
    def element_spec(self) -> Any:
        specs = self._source.element_spec[0]
        if self._ops.num_replicas == 1:
            return specs[0]
        return per_replica.specs(specs)

    @property
    def _type_spec(self) -> _Spec:
        is_iterator = isinstance(self, SharedBatchIterator)
        return _Spec(is_iterator, id(self._ops), self._source._type_spec, self._to_device)


# Keras recognises a distributed dataset by this base class.
class SharedBatches(_OverSource, _tf.input_lib.DistributedDataset):
    own_length: int | None = None  # Keras may know it where tf.data does not.

    def __iter__(self) -> "SharedBatchIterator":
        with tf.device(HOST):
            iterator = SharedBatchIterator(self._ops, iter(self._source), self._to_device)
            if tf.executing_eagerly():
                iterator.unread = self.own_length or int(self._source.cardinality())
        return iterator

    @functools.cached_property
    def cardinality(self) -> int:
        """Rank 0's number of batches. With several workers, reading it is a collective."""
        if not tf.executing_eagerly():
            return tf.data.UNKNOWN_CARDINALITY
        return int(self._ops.from_first_worker(self._source.cardinality(), "dataset length")[0])


class SharedBatchIterator(_OverSource, tf.distribute.DistributedIterator):
    unread = tf.data.UNKNOWN_CARDINALITY  # At most so many of this worker's batches are left.

    def __del__(self) -> None:
        if self.unread == 0:
            dispose([self.__dict__.pop("_source")])

    def __iter__(self) -> "SharedBatchIterator":
        return self

    def __next__(self) -> Any:
        try:
            return self.get_next()
        except tf.errors.OutOfRangeError:
            raise StopIteration from None

    def get_next(self, name: str | None = None) -> Any:
        _require_outside_replica()
        if tf.executing_eagerly():
            return self.distribute((self.read() or _out_of_range()).rows)
        if self._ops.num_workers == 1:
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
            if self._ops.num_workers == 1:
                has_value, rows = own.has_value(), lambda: own.get_value()[0]
            else:
                has_value, rows = self._agree(own)
            return tf.cond(
                has_value,
                lambda: tf.experimental.Optional.from_value(self.distribute(rows())),
                lambda: tf.experimental.Optional.empty(self.element_spec),
            )

    def read(self, note: bytes = b"") -> Element | None:
        """The next batch, or None at the end. For eager mode, where every op costs as much as a
        small layer. `note` reaches the other workers at no cost."""
        with tf.device(HOST):
            own = self._source.get_next_as_optional()
            element = self._open(own) if own.has_value() else None
        self.unread = self.unread - (self.unread > 0) if element else 0
        if self._ops.num_workers == 1:
            return Element(element[0], element[1], [note]) if element else None
        mark = element[-1].numpy() if element else _END
        messages = self._ops.exchange_now(mark + note, _NEXT_BATCH)
        marks = [each[: len(_END)] for each in messages]
        if marks[0] == _END:
            return None
        with tf.device(HOST):
            rows, batch = element[:2] if element and len(set(marks)) == 1 else self._fetch(own)
        return Element(rows, batch, [each[len(_END) :] for each in messages])

    @functools.cached_property
    def _open(self) -> Callable[[tf.experimental.Optional], tuple[Any, ...]]:
        """`get_value` checks every tensor against its spec, which takes longer than making the
        batch did."""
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

    def _agree(self, own: tf.experimental.Optional) -> tuple[tf.Tensor, Any]:
        """Returns whether rank 0 has a batch, and a function for this worker's rows of it."""
        mark = tf.cond(own.has_value(), lambda: own.get_value()[2], lambda: tf.constant(_END))
        marks = self._ops.exchange(mark, _NEXT_BATCH)
        same = tf.reduce_all(tf.equal(marks, marks[0]) | tf.equal(marks, ""))

        def rows() -> Any:
            return tf.cond(same, lambda: own.get_value()[0], lambda: self._fetch(own)[0])

        return tf.not_equal(marks[0], _END), rows

    def _fetch(self, own: tf.experimental.Optional) -> tuple[Nest, Nest]:
        """This worker's rows of rank 0's batch, and that batch."""
        own_specs, batch_spec, _ = self._source.element_spec
        message = tf.constant("")
        if self._ops.first_replica == 0:
            parts = tf.nest.flatten(own.get_value()[1], expand_composites=True)
            serialized = [tf.io.serialize_tensor(part) for part in parts if part is not None]
            message = tf.io.serialize_tensor(tf.stack(serialized))
            message = tf.raw_ops.Print(
                input=message, data=[tf.zeros([0])], message=_DIFFERENT_BATCHES, first_n=1
            )
        received = tf.io.parse_tensor(self._ops.exchange(message, "rank 0's batch")[0], tf.string)
        is_staged = isinstance(own_specs[0], StagedSpec)
        if is_staged and self._ops.first_replica == 0:  # Its rows are on their GPUs already.
            with tf.control_dependencies([received]):
                rows, batch, _ = own.get_value()
                return tf.nest.map_structure(tf.identity, rows), batch
        specs = tf.nest.flatten(batch_spec, expand_composites=True)
        parts = [
            tf.ensure_shape(tf.io.parse_tensor(received[index], spec.dtype), spec.shape)
            for index, spec in enumerate(specs)
        ]
        batch = tf.nest.pack_sequence_as(batch_spec, parts, expand_composites=True)
        rows = _own_rows(self._ops, batch)
        return tuple(map(stage, rows, self._ops.devices)) if is_staged else rows, batch

    def distribute(self, rows: tuple[Any, ...]) -> Any:
        if self._to_device:
            rows = tuple(map(_move, rows, self._ops.devices))
        if self._ops.num_replicas == 1:
            return rows[0]
        return per_replica.values(rows)


def _own_rows(ops: CollectiveCrossDeviceOps, batch: Any) -> tuple[Any, ...]:
    return split_batch(batch, [launcher.rank for launcher in ops.launchers], ops.num_replicas)


def _move(rows: Any, device: str) -> Any:
    if device.endswith(HOST):
        return rows

    def move(part: tf.Tensor | None) -> tf.Tensor | None:
        return part if part is None or part.dtype in (tf.string, tf.variant) else tf.identity(part)

    with tf.device(device):
        return tf.nest.map_structure(move, rows, expand_composites=True)


def _fingerprint(batch: Any) -> tf.Tensor:
    parts = tf.nest.flatten(batch, expand_composites=True)
    return raw_ops.collective_strategy_batch_fingerprint([p for p in parts if p is not None])


def _out_of_range() -> tf.Tensor:
    return iter(tf.data.Dataset.range(0)).get_next()


def _require_outside_replica() -> None:
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        raise ValueError(
            "A distributed iterator must be advanced outside the replica function, as in "
            "strategy.run(step, args=(next(iterator),))."
        )
