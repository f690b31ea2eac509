"""Gives the results of collectives a gradient other than that of their ops.

That is needed where the ops run on other threads, out of a tape's sight, and where an API defines
the gradient in its own way.
"""

import weakref
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import enclosing_graph
from collective_strategy.cross_device.values import Nested

# From the gradients of the outputs, those of the inputs.
Gradient = Callable[[list[tf.Tensor]], Sequence[tf.Tensor | None]]


def differentiable_leaves(structure: object) -> list[tf.Tensor]:
    """Returns the tensors in it that can have a gradient."""
    return [
        leaf
        for leaf in tf.nest.flatten(structure, expand_composites=True)
        if isinstance(leaf, tf.Tensor) and (leaf.dtype.is_floating or leaf.dtype.is_complex)
    ]


def may_need_gradient(inputs: object) -> bool:
    """Whether a tape or `tf.gradients` could ask for the gradient of what is made of `inputs`."""
    is_recorded = not tf.executing_eagerly() or _tf.record.could_possibly_record()
    return is_recorded and bool(differentiable_leaves(inputs))


def attach_gradient(inputs: object, outputs: Nested, gradient: Gradient) -> Nested:
    """Returns `outputs`, with `gradient` as their only link to `inputs`.

    `gradient` takes and returns a tensor for each of the `differentiable_leaves`. An output that
    was not used gets zeros, because every replica must send the same shapes.
    """
    if not (may_need_gradient(inputs) and (targets := differentiable_leaves(outputs))):
        return outputs
    sources = differentiable_leaves(inputs)

    def backward(*upstream: tf.Tensor | tf.IndexedSlices | None) -> list[tf.Tensor | None]:
        pairs = zip(targets, upstream, strict=True)
        dense = [tf.zeros_like(y) if dy is None else tf.convert_to_tensor(dy) for y, dy in pairs]
        return [*gradient(dense), *[None] * len(targets)]

    # The collectives stay outside it, or in a v1 graph it would take their token for a variable.
    @tf.custom_gradient
    def link(*both: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor | None]]]:
        return [tf.identity(each) for each in both[len(sources) :]], backward

    linked = link(*sources, *map(tf.stop_gradient, targets))
    if not tf.executing_eagerly():
        _leave_gradient_to_graph(linked[0].op)
    by_id = dict(zip(map(id, targets), linked, strict=True))
    return tf.nest.map_structure(
        lambda leaf: by_id.get(id(leaf), leaf), outputs, expand_composites=True
    )


def _leave_gradient_to_graph(op: tf.Operation) -> None:
    """Makes the graph the only owner of the function that `tf.custom_gradient` has registered.

    TensorFlow's registry never forgets one, and it would keep the graph and its group open.
    """
    entry = _tf.gradient_registry._registry[tf.compat.as_str(op.get_attr("_gradient_op_type"))]
    graph = enclosing_graph()
    graph._collective_gradients = [*getattr(graph, "_collective_gradients", ()), entry["type"]]
    function = weakref.proxy(entry["type"])
    entry["type"] = lambda *arguments: function(*arguments)
