"""Joins the replicas' rows into one structure with a PerReplica at each leaf."""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.staging import Nest


def values(rows: Sequence[Nest]) -> Nest:
    """A leaf that is None stays None."""
    return tf.nest.map_structure(_join_values, *rows)


def specs(row_specs: Sequence[Nest]) -> Nest:
    """The spec of what `values` returns."""
    return tf.nest.map_structure(_join_specs, *row_specs)


def _join_values(*parts: tf.Tensor | None) -> _tf.values.PerReplica | None:
    return None if parts[0] is None else _tf.values.PerReplica(parts)


def _join_specs(*parts: tf.TypeSpec) -> tf.TypeSpec:
    return parts[0] if parts[0].value_type is type(None) else _tf.values.PerReplicaSpec(*parts)
