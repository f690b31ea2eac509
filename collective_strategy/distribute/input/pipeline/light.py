"""Adds the package's own steps to a pipeline, at little cost for each new iterator.

tf.data optimizes each function anew for every iterator, which takes about 15 ms even for a few ops.
It does not if the function is marked to run on one device.
"""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.values import Nest

_Concrete: TypeAlias = tf.types.experimental.ConcreteFunction
_ON_ONE_DEVICE = "experimental_ints_on_device"


def map_each(dataset: tf.data.Dataset, function: Callable[..., object]) -> tf.data.Dataset:
    """Like `map`, but tf.data starts no threads for it and keeps no buffer."""
    traced, spec = _traced(dataset, function)
    attrs = {"force_synchronous": True, "preserve_cardinality": True}
    return _applied(tf.raw_ops.MapDataset, dataset, traced, spec, **attrs)


def flat_map(
    dataset: tf.data.Dataset, function: Callable[..., tf.data.Dataset], at_once: int = 1
) -> tf.data.Dataset:
    """Like tf.data's. If each inner dataset has one element, `at_once` may be read at a time."""
    traced, inner = _traced(dataset, function)
    spec = inner.element_spec
    if at_once == 1:
        return _applied(tf.raw_ops.FlatMapDataset, dataset, traced, spec)
    sizes = {"cycle_length": at_once, "num_parallel_calls": at_once, "block_length": 1}
    sizes |= {"buffer_output_elements": 1, "prefetch_input_elements": 0}
    op = tf.raw_ops.ParallelInterleaveDatasetV4
    return _applied(op, dataset, traced, spec, deterministic="true", **sizes)


def _traced(
    dataset: tf.data.Dataset, function: Callable[..., object]
) -> tuple[_Concrete, tf.TypeSpec]:
    """Returns `function` as one of an element's tensors, and the spec of its result."""
    spec, result_specs = dataset.element_spec, []

    def input_step(*tensors: tf.Tensor) -> list[tf.Tensor]:
        element = _tf.structure.from_compatible_tensor_list(spec, tensors)
        result = function(*element) if type(spec) is tuple else function(element)
        result_specs.append(_tf.structure.type_spec_from_value(result))
        return _tf.structure.to_tensor_list(result_specs[-1], result)

    marked = tf.function(
        input_step, autograph=False, experimental_attributes={_ON_ONE_DEVICE: True}
    )
    traced = marked.get_concrete_function(*_tf.structure.get_flat_tensor_specs(spec))
    traced.add_to_graph(tf.compat.v1.get_default_graph() if tf.inside_function() else None)
    return traced, result_specs[-1]


def _applied(
    op: Callable[..., tf.Tensor],
    dataset: tf.data.Dataset,
    traced: _Concrete,
    spec: Nest,
    **arguments: object,
) -> tf.data.Dataset:
    variant = op(
        input_dataset=tf.data.experimental.to_variant(dataset),
        other_arguments=traced.captured_inputs,
        f=traced,
        output_types=_tf.structure.get_flat_tensor_types(spec),
        output_shapes=_tf.structure.get_flat_tensor_shapes(spec),
        **arguments,
    )
    result = tf.data.experimental.from_variant(variant, spec)
    result.made_of = dataset, traced  # TensorFlow forgets a function that nothing refers to.
    return result
