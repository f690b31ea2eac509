"""Combines the replicas' rows into one structure with a PerReplica at each leaf."""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.values import Nest


def values(rows: Sequence[Nest]) -> Nest:
    """Combines one structure from each local replica. A leaf that is None stays None."""
    return tf.nest.map_structure(_combine_values, *rows)


def specs(row_specs: Sequence[Nest]) -> Nest:
    """Returns the spec of what `values` makes of rows with these specs."""
    return tf.nest.map_structure(_combine_specs, *row_specs)


def _combine_values(*parts: tf.Tensor | None) -> _tf.values.PerReplica | None:
    return None if parts[0] is None else _tf.values.PerReplica(parts)


def _combine_specs(*parts: tf.TypeSpec) -> tf.TypeSpec:
    return parts[0] if parts[0].value_type is type(None) else _tf.values.PerReplicaSpec(*parts)
