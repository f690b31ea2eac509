"""Lets the gradient of a tf.function hold collectives that are in order, when a tape builds it.

An eager or persistent tape, or one of several, builds that *backward function* by hand. It gets no
control edges, and no inputs for what it captures at call time: here the token, the lane and the
path. So it is completed just before TensorFlow turns its graph into a function.
"""

from collections.abc import Callable, Mapping

import tensorflow as tf

from collective_strategy.compat import _tf

_Pair = tuple[tf.types.experimental.AtomicFunction, tf.types.experimental.ConcreteFunction]


def is_backward_graph(graph: tf.Graph) -> bool:
    return (
        isinstance(graph, _tf.FuncGraph)
        and graph.name.startswith(_tf.concrete_function._BACKWARD_PREFIX)
        and not graph._add_control_dependencies
    )


def complete_later(graph: tf.Graph, token: tf.Tensor) -> None:
    """Tells `complete` that this backward graph has collectives, which take `token`."""
    graph._collective_tokens = [*getattr(graph, "_collective_tokens", ()), token]


def complete(
    original: Callable[..., _Pair],
    attrs: Mapping[str, object],
    forward_graph: tf.Graph,
    graph: tf.Graph,
) -> _Pair:
    """Makes the functions for a forward and a backward graph, with the latter's missing parts."""
    tokens = getattr(graph, "_collective_tokens", ())
    if not tokens:
        return original(attrs, forward_graph, graph)
    graph.inputs += graph.deferred_internal_captures
    # A control edge from a function's call waits only for these.
    graph.control_outputs += list(dict.fromkeys(op for each in tokens for op in each.consumers()))
    forward, backward = original(attrs, forward_graph, graph)
    call, closures = backward._call_flat, graph.deferred_external_captures

    # The tape computes them once, at the forward call. Each backward call needs its own place.
    def call_with_fresh_captures(inputs: list[tf.Tensor], captures: list[tf.Tensor]) -> object:
        return call(inputs, [*captures[: -len(closures)], *(each() for each in closures)])

    backward._call_flat = call_with_fresh_captures
    return forward, backward
