"""Concatenates the rows that each replica has into one batch, on every host."""

from collections.abc import Sequence
from typing import TypeAlias, cast

import numpy as np
import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.distribute.input.parcels import from_all_replicas
from collective_strategy.distribute.input.splitting import count_rows

Leaf: TypeAlias = tf.Tensor | tf.__internal__.CompositeTensor

_REMEDY = "Give all workers the same dataset, with an auto_shard_policy of DATA"
_PADDED = (
    "The replicas' parts of a batch have the shapes {}, so they are padded with zeros to one "
    f"shape. A model that does not mask zeros will see them. {_REMEDY}, or pad to a fixed "
    "length."
)
_NOT_ROWS = (
    "Each replica read its own batch, which has a tensor that is not one row for each example: {}. "
    f"There is no one right way to join those. {_REMEDY}, or give each row a copy of the value."
)


def concatenate_replicas(
    group: Group, own: Sequence[Sequence[Leaf]]
) -> tuple[list[Leaf], str | None]:
    """Returns the whole batch's leaves, given each local replica's. All workers must call it.

    The second result is a warning for the user if the parts did not fit together, or else None.
    """
    with tf.device(HOST):
        everyone = _everyones(group, own)
        everyone = [each for each in everyone if count_rows(each)] or everyone[:1]
        counts = [int(count_rows(each)) for each in everyone]
        combined = [_concatenate(leaves, counts) for leaves in zip(*everyone, strict=True)]
    return [leaf for leaf, _ in combined], next(
        (problem for _, problem in combined if problem), None
    )


def rejoin(group: Group, own: Sequence[Sequence[Leaf]]) -> list[Leaf]:
    """Returns leaves that `split_batch` has cut up, whole again. All workers must call it."""
    if all(isinstance(each, tf.Tensor) and each.shape.rank == 0 for each in own[0]):
        return list(own[0])
    with tf.device(HOST):
        return [_concatenate(each, [])[0] for each in zip(*_everyones(group, own), strict=True)]


def _everyones(group: Group, own: Sequence[Sequence[Leaf]]) -> list[list[Leaf]]:
    specs = [_loosened(tf.type_spec_from_value(leaf)) for leaf in own[0]]
    return cast(list[list[Leaf]], from_all_replicas(group, own, specs))


def _loosened(spec: tf.TypeSpec) -> tf.TypeSpec:
    """Returns a spec like `spec` that fits any replica's rows."""
    if isinstance(spec, tf.TensorSpec):
        return tf.TensorSpec(None, spec.dtype)
    if isinstance(spec, tf.SparseTensorSpec):
        return tf.SparseTensorSpec([None] * spec.shape.rank, spec.dtype)
    return spec._unbatch()._batch(None)


def _concatenate(parts: Sequence[Leaf], counts: list[int]) -> tuple[Leaf, str | None]:
    """Returns the replicas' parts of one leaf as one, and a warning if they did not fit."""
    first = parts[0]
    if isinstance(first, tf.SparseTensor):
        return tf.sparse.concat(0, list(parts), expand_nonconcat_dims=True), None
    if isinstance(first, tf.RaggedTensor):
        return tf.concat(parts, 0), None
    if not isinstance(first, tf.Tensor):
        spec = _loosened(tf.type_spec_from_value(first))
        encoder = spec.__batch_encoder__
        fields = [encoder.encode(spec, each, minimum_rank=1) for each in parts]
        combined = tf.nest.map_structure(lambda *each: _concatenate(each, counts)[0], *fields)
        return encoder.decode(spec, combined), None
    shapes = [tuple(each.shape) for each in parts]
    if first.shape.rank == 0:
        values = [np.asarray(each).item() for each in parts]
        return first, _NOT_ROWS.format(f"the scalars {values}") if len(set(values)) > 1 else None
    problem = None
    if len({shape[1:] for shape in shapes}) > 1:
        parts = [tf.pad(each, _padding(each.shape, np.max(shapes, 0))) for each in parts]
        problem = _PADDED.format(shapes)
    if [shape[0] for shape in shapes] != counts:
        problem = _NOT_ROWS.format(f"its parts have the shapes {shapes}")
    return tf.concat(parts, 0), problem


def _padding(shape: tf.TensorShape, largest: np.ndarray) -> list[list[int]]:
    """Returns the paddings that widen `shape` to `largest` on all axes but the first."""
    return [[0, int(axis > 0) * (largest[axis] - length)] for axis, length in enumerate(shape)]
