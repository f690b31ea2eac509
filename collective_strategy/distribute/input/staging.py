"""Copies each replica's rows to its GPU in the input pipeline, ahead of the step that uses them.

TensorFlow moves the contents of an Optional, a loop variable or a dataset's element to wherever the
op that handles it runs. So the rows travel as a `Staged`, which it cannot see into. A distributed
dataset of those runs on the host, and unstaging.py opens them at the last moment.
"""

from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import ordering, values
from collective_strategy.cross_device.library import raw_ops

# TensorFlow keeps these in host memory, also as arguments of a function that runs on a GPU.
_HOST_DTYPES = (tf.int32, tf.string, tf.variant, tf.resource)

tf.no_gradient("CollectiveStrategyBatchStage")
tf.no_gradient("CollectiveStrategyBatchUnstage")


class Staged(tf.__internal__.CompositeTensor):
    """Holds one replica's rows behind a handle in host memory."""

    def __init__(self, handle: tf.Tensor, rows_spec: values.Nest) -> None:
        self.handle = handle
        self.rows_spec = rows_spec

    @property
    def _type_spec(self) -> "StagedSpec":
        return StagedSpec(self.rows_spec)

    def open_on(self, device: str) -> values.Nest:
        """Returns the rows. If they were staged on the host, they are copied to `device` now."""
        specs = tf.nest.flatten(self.rows_spec, expand_composites=True)
        for_device, for_host = _by_memory(specs)
        with tf.device(device):
            on_device, on_host = map(
                iter,
                raw_ops.collective_strategy_batch_unstage(
                    self.handle,
                    Tdevice=[spec.dtype for spec in for_device],
                    Thost=[spec.dtype for spec in for_host],
                    shapes=[spec.shape for spec in for_device + for_host],
                ),
            )
        parts = [next(on_host if spec.dtype in _HOST_DTYPES else on_device) for spec in specs]
        return tf.nest.pack_sequence_as(self.rows_spec, parts, expand_composites=True)


class StagedSpec(tf.TypeSpec):
    """Describes a `Staged` to tf.data and tf.function."""

    value_type = Staged

    def __init__(self, rows_spec: values.Nest) -> None:
        self.rows_spec = rows_spec

    def _serialize(self) -> tuple[values.Nest]:
        return (self.rows_spec,)

    @property
    def _component_specs(self) -> tf.TensorSpec:
        return tf.TensorSpec([], tf.variant)

    @property
    def _flat_tensor_specs(self) -> list[tf.TensorSpec]:
        """The handle's spec, whose shape is unknown if that of the rows may vary.

        Only then does TensorFlow's iterator expect a partial last step.
        """
        is_static = _tf.input_lib._is_statically_shaped(self.rows_spec)
        return [tf.TensorSpec([] if is_static else None, tf.variant)]

    def _to_components(self, value: Staged) -> tf.Tensor:
        return value.handle

    def _from_components(self, handle: tf.Tensor) -> Staged:
        return Staged(handle, self.rows_spec)

    def _unbatch(self) -> "StagedSpec":
        return self

    def _batch(self, size: None) -> "StagedSpec":
        """Returns the spec for any number of rows.

        TensorFlow's iterator calls `_unbatch` and then this to say that the number may vary.
        """

        def with_any_rows(spec: tf.TypeSpec) -> tf.TypeSpec:
            relaxed = _tf.input_lib._rebatch_as_dynamic(_tf.values.PerReplicaSpec(spec))
            return relaxed._value_specs[0]

        return StagedSpec(tf.nest.map_structure(with_any_rows, self.rows_spec))

    def _create_empty_value(self) -> Staged:
        """Returns what TensorFlow's iterator gives a replica whose data has ended."""
        return stage(_tf.input_lib._dummy_tensor_fn(self.rows_spec), ordering.HOST)


def stage(rows: values.Nest, device: str | tf.Tensor, spec: values.Nest = None) -> Staged:
    """Copies `rows` from the host to `device`, and returns when they have arrived."""
    parts = [part for part in tf.nest.flatten(rows, expand_composites=True) if part is not None]
    with tf.device(ordering.HOST):
        handle = raw_ops.collective_strategy_batch_stage(device, *_by_memory(parts))
    if spec is None:
        spec = tf.nest.map_structure(tf.type_spec_from_value, rows)
    return Staged(handle, spec)


def stage_in_turn(dataset: tf.data.Dataset, devices: Sequence[str]) -> tf.data.Dataset:
    """Stages the first element on the first device, the second on the second, and so on round."""
    turns = tf.data.Dataset.from_tensor_slices(list(devices)).repeat()
    # Left to itself, tf.data would tune both steps' buffers, and fill GPU memory with batches.
    return tf.data.Dataset.zip(dataset, turns).map(stage, synchronous=True).prefetch(1)


def _by_memory(
    parts: list[tf.Tensor | tf.TensorSpec],
) -> tuple[list[tf.Tensor | tf.TensorSpec], list[tf.Tensor | tf.TensorSpec]]:
    """Sorts tensors or specs into those for the device and those for the host."""
    return (
        [part for part in parts if part.dtype not in _HOST_DTYPES],
        [part for part in parts if part.dtype in _HOST_DTYPES],
    )
