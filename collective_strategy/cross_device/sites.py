"""Keeps the collectives of a tf.function in program order, and tells them apart.

TensorFlow orders the ops that share a resource, here the *token*, by control edges. Grappler drops
such an edge if another route joins the two ops, and may then cut that route too. So each collective
also takes a small tensor, the *path*, from the `done` output of the one before it. That is data,
which no rewrite drops.

A cond, a loop or a function gets the path from a Turn op, and another Turn follows it. That one is
held back by its control edge, which stays because a Turn takes no tensor of the program's, and so
no other route leads to it.

The path leads from the outermost function into the current graph. With the op's *place* in that
graph it is the call's *site*, which the replicas compare (native/core/site.h). If the order were
lost after all, that would be an error.
"""

import dataclasses
import zlib
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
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
        path: That which leads into `graph`, likewise.
    """

    def __init__(
        self, graph: tf.Graph, device: str, program: Program, token: tf.Tensor, path: tf.Tensor
    ) -> None:
        self._graph, self._device, self._program = graph, device, program
        self.token, self._path = token, path
        self._number = program.subgraphs
        self._place_after_path = 0  # An op here would directly follow the one that gave `_path`.

    def next_arguments(self, what: str) -> dict[str, tf.Tensor | int]:
        """Those that order a collective that is about to be added. `follow` must come next."""
        place = self._take_place(what)
        path = self._path if place == self._place_after_path else self._turn()
        self._place_after_path = place + 1
        return {"token": self.token, "path": path, "place": place}

    def follow(self, done: tf.Tensor) -> None:
        self._path = done

    def path_into_call(self, callee: Program) -> tf.Tensor:
        """For a function that is about to be called. XLA would compile anew for each length."""
        return self._turn([self._take_place("a call"), callee.digest], clear=callee.is_compiled)

    def branch_into(self, graph: tf.Graph) -> "Chain":
        """For the graph of a cond or a loop that is being traced."""
        self._program.subgraphs += 1
        path = self._turn([self._take_place("a subgraph"), self._program.subgraphs])
        token = graph.capture(self._token_for(graph))
        return Chain(graph, self._device, self._program, token, graph.capture(path))

    def _token_for(self, graph: tf.Graph) -> tf.Tensor:
        """The gradient of a cond may take the token through the branch that it differentiates.
        TensorFlow leaves an input unfed if it comes by two routes, so we take that one too."""
        if not isinstance(graph, _tf.CondGradientGraph):
            return self.token
        outside = [each for each, inside in self._graph.captures if inside is self.token]
        for each, inside in graph._forward_graph.captures:
            if any(each is token for token in [self.token, *outside]):
                return inside
        return self.token

    def _take_place(self, what: str) -> int:
        """A cond's op is added after all its branches are traced, so they share one place."""
        place = sum(op.type != _TURN for op in self.token.consumers())
        self._program.add(self._number, place, what)
        return place

    def _turn(self, steps: Sequence[int] = (), clear: bool = False) -> tf.Tensor:
        if self._program.is_compiled:
            return self._path
        with (
            tf.Graph.as_default(self._graph),
            tf.control_dependencies(None),
            tf.device(None),
            tf.device(self._device),
        ):
            earlier = [op for op in self.token.consumers() if op.type != _TURN]
            path = raw_ops.collective_strategy_turn(self.token, self._path, steps, clear)
        if earlier:  # TensorFlow adds this edge itself, but not in a tape's backward function.
            path.op._add_control_input(max(earlier, key=lambda op: op._id))
        never_auto_cluster(path.op)
        return path


def never_auto_cluster(op: tf.Operation) -> None:
    """XLA then takes the op only in a function that has jit_compile=True."""
    op._set_attr("_XlaCompile", tf.compat.v1.AttrValue(b=False))


def capture_at_call(
    function: tf.Graph, spec: tf.TensorSpec, key: object, compute: Callable[[], tf.Tensor]
) -> tf.Tensor:
    """Adds an input to a function, which `compute` gives each time it is called."""
    with function.as_default(), tf.control_dependencies(None), tf.device(None):
        captured = function.capture_call_time_value(compute, spec, key=key)
    # TensorFlow's own wrapper of `compute` fails in loop bodies and in v1 graphs.
    function._function_captures.by_ref_external[key] = compute
    return captured
