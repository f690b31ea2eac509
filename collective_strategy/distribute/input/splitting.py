"""Cuts a global batch into one stretch of rows for each replica."""

from collections.abc import Iterable
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.values import Nest

_Batched: TypeAlias = (
    tf.Tensor | tf.RaggedTensor | tf.SparseTensor | tf.experimental.BatchableExtensionType
)
_BATCHED = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor, tf.experimental.BatchableExtensionType)


def require_batches(dataset: tf.data.Dataset, num_replicas: int) -> None:
    """Raises a ValueError if the dataset's elements have no rows to split over the replicas."""
    specs = tf.nest.flatten(dataset.element_spec)
    if num_replicas > 1 and all(map(_is_scalar, specs)):
        raise ValueError(
            f"A dataset with scalar elements cannot be split over {num_replicas} replicas. "
            "Call its `batch` method first, with the global batch size."
        )


def whole(dataset: tf.data.Dataset, arguments: tuple[Nest, ...]) -> Nest:
    """Returns the element that tf.data passed to a function as `arguments`."""
    return arguments if type(dataset.element_spec) is tuple else arguments[0]


def can_be_sent(spec: Nest) -> bool:
    """Whether all leaves of a batch are data that `split_batch` knows, and not datasets, say."""
    return all(issubclass(each.value_type, _BATCHED) for each in _specs_of_data(spec))


def is_dense(spec: Nest) -> bool:
    """Whether each leaf of a batch is a plain tensor or None."""
    return all(isinstance(each, tf.TensorSpec) for each in _specs_of_data(spec))


def _specs_of_data(spec: Nest) -> list[tf.TypeSpec]:
    """Returns the leaves of `spec` without those that stand for None."""
    return [x for x in tf.nest.flatten(spec) if tf.nest.flatten(x, expand_composites=True)]


def _is_scalar(leaf: object) -> bool:
    """Whether `leaf` is a scalar. One that comes beside a batch's rows goes to every replica."""
    return isinstance(leaf, tf.Tensor | tf.TensorSpec) and leaf.shape.rank == 0


def _has_rows(leaf: object) -> bool:
    return isinstance(leaf, _BATCHED) and not _is_scalar(leaf)


def count_rows(batch: Nest) -> tf.Tensor:
    """Returns the number of rows in the batch's first tensor that has rows."""
    return _length(next(filter(_has_rows, tf.nest.flatten(batch))))


def lengths_of(batch: Nest) -> tf.Tensor:
    """Returns the number of rows in each leaf of the batch, or -1 for a leaf that has none."""
    none = tf.constant(-1, tf.int64)
    return tf.stack([_length(x) if _has_rows(x) else none for x in tf.nest.flatten(batch)])


def stretch(
    length: tf.Tensor, replica: int | tf.Tensor, num_replicas: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns where a replica's rows begin among `length` rows, and how many they are."""
    each, remainder = length // num_replicas, length % num_replicas
    index = tf.cast(replica, tf.int64)
    return index * each + tf.minimum(index, remainder), each + tf.cast(index < remainder, tf.int64)


def split_batch(
    batch: Nest, replicas: Iterable[int | tf.Tensor], num_replicas: int
) -> tuple[Nest, ...]:
    """Returns the rows of each of `replicas`. Where rows do not divide, the first get one more."""
    if num_replicas == 1:
        return (batch,)
    return tuple(
        tf.nest.map_structure(
            lambda leaf, replica=replica: _rows(leaf, replica, num_replicas), batch
        )
        for replica in replicas
    )


def _length(tensor: _Batched) -> tf.Tensor:
    if isinstance(tensor, tf.experimental.BatchableExtensionType):
        return count_rows(_encode(tensor))
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.nrows(tf.int64)
    return tf.shape(tensor, tf.int64)[0]


def _rows(tensor: _Batched, replica: int | tf.Tensor, num_replicas: int) -> _Batched:
    """Returns one replica's rows of a leaf, or the leaf itself if it has no rows."""
    if not _has_rows(tensor):
        return tensor
    if isinstance(tensor, tf.experimental.BatchableExtensionType):
        [fields] = split_batch(_encode(tensor), [replica], num_replicas)
        spec = tf.type_spec_from_value(tensor)._unbatch()._batch(None)
        return spec.__batch_encoder__.decode(spec, fields)
    index = tf.cast(replica, tf.int64)
    if isinstance(tensor, tf.Tensor):
        rows = raw_ops.collective_strategy_batch_part(tensor, index, group_size=num_replicas)
    else:
        rows = _composite_rows(tensor, index, num_replicas)
    if tensor.shape.rank and not isinstance(tensor, tf.RaggedTensor):
        rows.set_shape([_known_count(tensor.shape[0], replica, num_replicas), *tensor.shape[1:]])
    return rows


def _encode(value: tf.experimental.BatchableExtensionType) -> Nest:
    """Returns a structure of tensors whose first axes are the value's rows."""
    spec = tf.type_spec_from_value(value)
    return spec.__batch_encoder__.encode(spec, value, minimum_rank=1)


def _known_count(length: int | None, replica: int | tf.Tensor, num_replicas: int) -> int | None:
    """Returns how many of `length` rows the replica gets, if that is known while tracing."""
    if length is None:
        return None
    each, remainder = divmod(length, num_replicas)
    if isinstance(replica, int):
        return each + (replica < remainder)
    return None if remainder else each


def _owned(tensor: tf.Tensor) -> tf.Tensor:
    """Copies `tensor` if its memory is a user's array, whose slices TensorFlow would overwrite."""
    whole = raw_ops.collective_strategy_batch_part(tensor, 0, group_size=1)
    whole.set_shape(tensor.shape)
    return whole


def _composite_rows(
    tensor: tf.RaggedTensor | tf.SparseTensor, replica: tf.Tensor, num_replicas: int
) -> tf.RaggedTensor | tf.SparseTensor:
    begin, count = stretch(_length(tensor), replica, num_replicas)
    if isinstance(tensor, tf.RaggedTensor):
        owned = tf.nest.map_structure(_owned, tensor, expand_composites=True)
        return owned[begin : begin + count]
    first_axis = tf.one_hot(0, tf.size(tensor.dense_shape), dtype=tf.int64)
    size = tf.concat([[count], tensor.dense_shape[1:]], 0)
    return tf.sparse.slice(tensor, begin * first_axis, size)
