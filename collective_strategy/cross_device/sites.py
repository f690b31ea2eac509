"""Keeps the collectives of a tf.function in program order, and tells them apart.

TensorFlow orders the ops that share a resource, here the *token*, by control edges. Grappler drops
such an edge if another path joins the two ops, and may then cut that path too. So each collective
also takes its *site* from a Turn op, which takes the `done` output of the collective before it.
That is data, which no rewrite drops. A cond, a loop or a function gets a Turn's output likewise.
The Turn after one is held back by its control edge, which stays because a Turn takes no tensor of
the program's, and so no other path leads to it.

A site is the path from the outermost function down to the call; native/core/site.h says how the
replicas compare theirs. If the order were lost after all, that would be an error.
"""

import dataclasses
import zlib
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.cross_device.library import raw_ops

_TURN = "CollectiveStrategyTurn"


@dataclasses.dataclass
class Program:
    """What one replica has traced of a function, with its branches and loops."""

    is_compiled: bool  # XLA orders by the token's value, and has no use for sites.
    digest: int = 0  # Equal digests mean that two replicas' sites can be compared.
    subgraphs: int = 0

    def add(self, *facts: object) -> None:
        self.digest = zlib.crc32(repr(facts).encode(), self.digest) >> 1


class Chain:
    """One replica's collectives in one graph: a function, a branch, or a part of a loop.

    Args:
        token: The replica's token, as a tensor of `graph`.
        start: The path that leads into `graph`, likewise.
    """

    def __init__(
        self, graph: tf.Graph, device: str, program: Program, token: tf.Tensor, start: tf.Tensor
    ) -> None:
        self._graph, self._device = graph, device
        self.program, self.token = program, token
        self._start = self.last_done = start
        self._number = program.subgraphs

    def next_site(self, what: str) -> tf.Tensor:
        """For a collective that is about to be added. `last_done` must then be set."""
        return self._turn(what, [])

    def start_of_call(self, callee: Program) -> tf.Tensor:
        """For a function that is about to be called."""
        return self._turn("a call", None if callee.is_compiled else [callee.digest])

    def branch_into(self, graph: tf.Graph) -> "Chain":
        """For the graph of a cond or a loop that is being traced."""
        self.program.subgraphs += 1
        start = self._turn("a subgraph", [self.program.subgraphs])
        token, start = graph.capture(self.token), graph.capture(start)
        return Chain(graph, self._device, self.program, token, start)

    def _turn(self, what: str, onwards: Sequence[int] | None) -> tf.Tensor:
        """`onwards` ends the path, after this graph's next place. None gives the empty path."""
        if self.program.is_compiled:
            return self._start
        # A cond's op is added after all its branches are traced, so they share one place.
        place = sum(op.type != _TURN for op in self.token.consumers())
        self.program.add(self._number, place, what)
        steps = [] if onwards is None else [place, *onwards]
        with (
            tf.Graph.as_default(self._graph),
            tf.control_dependencies(None),
            tf.device(None),
            tf.device(self._device),
        ):
            site = raw_ops.collective_strategy_turn(self.token, self._start, self.last_done, steps)
        never_auto_cluster(site.op)
        return site


def never_auto_cluster(op: tf.Operation) -> None:
    """XLA then takes the op only in a function that has jit_compile=True."""
    op._set_attr("_XlaCompile", tf.compat.v1.AttrValue(b=False))


def capture_at_call(
    function: tf.Graph, dtype: tf.DType, key: object, compute: Callable[[], tf.Tensor]
) -> tf.Tensor:
    """Adds an input to a function, a vector that `compute` gives each time it is called."""
    with function.as_default(), tf.control_dependencies(None), tf.device(None):
        captured = function.capture_call_time_value(compute, tf.TensorSpec([None], dtype), key=key)
    # TensorFlow's own wrapper of `compute` fails in loop bodies and in v1 graphs.
    function._function_captures.by_ref_external[key] = compute
    return captured
