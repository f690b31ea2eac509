"""Compiles each replica's step with XLA."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.tables import is_sharded
from collective_strategy.patching import Original

_Step = Callable[[Any], Any]
_UNEVEN = (
    "collective_strategy: this step gathers, as for an embedding's gradient, which XLA can do only "
    "if all replicas have rows of one shape. Other batches, such as this one, run uncompiled."
)


def bars_xla(original: Original, model: Any) -> bool:
    """Keras asks this when `jit_compile` is set."""
    return not any_strategy_of(model) and original(model)


def compile_step(model: Any, step: _Step) -> _Step:
    if is_sharded(model):
        raise ValueError(
            "XLA cannot compile the lookups of a sharded table, whose sizes are known only at run "
            "time. Leave `jit_compile` off."
        )

    @functools.cache
    def compiled_for(replica: int) -> Any:
        return tf.function(step, jit_compile=True, reduce_retracing=True, autograph=False)

    def on_replica(data: Any) -> Any:
        context = tf.distribute.get_replica_context()
        compiled = compiled_for(context.launcher.rank)
        if not _gathers(compiled.get_concrete_function(data).graph):
            return context.interleave(compiled(data))

        def uncompiled() -> Any:
            noted = tf.raw_ops.Print(input=0, data=[tf.zeros([0])], message=_UNEVEN, first_n=1)
            with tf.control_dependencies([noted]):
                return step(data)

        return tf.cond(
            _same_shapes(context, data), lambda: context.interleave(compiled(data)), uncompiled
        )

    return on_replica


def _gathers(graph: tf.Graph) -> bool:
    """Whether it has a collective whose result's size depends on the other replicas."""
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    kinds = {f"CollectiveStrategy{name}" for name in ("AllGather", "StartAllGather", "AllToAll")}
    return any(node.op in kinds for body in bodies for node in body)


def _same_shapes(context: Any, data: Any) -> tf.Tensor:
    parts = [part for part in tf.nest.flatten(data, True) if part is not None]
    own = tf.concat([tf.shape(part, tf.int64) for part in parts], 0)
    everyone = context.all_gather(own[None], 0)
    return tf.reduce_all(tf.equal(everyone, own))
