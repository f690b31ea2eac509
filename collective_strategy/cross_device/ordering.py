"""Makes calls meet their counterparts on the other replicas.

Within a *lane*, calls match by order. A Python thread is a lane, and inside a tf.function a chain
keeps its calls in program order (see sites.py). Where TensorFlow keeps no order, as in a v1 graph,
each op is a lane of its own.
"""

import contextlib
import functools
import re
import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import tape_functions
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.sites import Chain, Program, capture_at_call

HOST = "/device:CPU:0"  # GPUs have no kernels for strings.
ONE_REPLICA_A_COMPUTATION = (
    "XLA compiles for one device, and this worker has several replicas. Put jit_compile=True on "
    "the function that strategy.run() is given, and call that from outside it."
)
TOKEN_NAME = "collective_strategy_token"
_POOL_THREAD = re.compile(r"(ThreadPoolExecutor-\d+_|asyncio_)\d+")
_helper = threading.local()


def calling_thread() -> threading.Thread:
    return getattr(_helper, "caller", None) or threading.current_thread()


@contextlib.contextmanager
def on_behalf_of(caller: threading.Thread) -> Iterator[None]:
    """Puts a helper thread's collectives in the lane of the thread that it works for."""
    previous = getattr(_helper, "caller", None)
    _helper.caller = caller
    try:
        yield
    finally:
        _helper.caller = previous


def keeps_program_order() -> bool:
    return tf.executing_eagerly() or tf.compat.v1.get_default_graph()._add_control_dependencies


def enclosing_graph() -> tf.Graph:
    """The function or v1 graph being built, looking out of any cond or while."""
    return list(graphs_around(tf.compat.v1.get_default_graph()))[-1]


def graphs_around(graph: tf.Graph) -> Iterator[tf.Graph]:
    """The graph, and if it is a cond's or a while's, those out to `enclosing_graph`."""
    yield graph
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
        yield graph


def is_for_xla() -> bool:
    """Whether the graph being built will be compiled."""
    return not tf.executing_eagerly() and _tf.in_xla_context(tf.compat.v1.get_default_graph())


def interleave(results: Any) -> Any:
    """Called on a replica's results after it has traced a collective; see ReplicaContext."""
    context = tf.distribute.get_replica_context()
    return context.interleave(results) if hasattr(context, "interleave") else results


class Ordering:
    """One replica's token, lane and path: the first three inputs of each of its ops."""

    def __init__(self, device: str, shares_process: bool) -> None:
        self._device = device
        self._shares_process = shares_process
        self._own_thread = calling_thread()
        self._eager_token: tf.Tensor | None = None
        self._ops_built: weakref.WeakKeyDictionary[tf.Graph, int] = weakref.WeakKeyDictionary()

    def token(self) -> tf.Tensor:
        """A variable whose value means nothing. A tf.function orders the ops that share one."""
        if tf.executing_eagerly() and self._eager_token is not None:
            return self._eager_token
        with tf.init_scope():
            if tf.executing_eagerly():
                if self._eager_token is None:
                    self._eager_token = self._make_token()
                return self._eager_token
            # Kept by the graph, because the token refers to the graph and would pin it otherwise.
            tokens = tf.compat.v1.get_collection_ref((Ordering, id(self)))
            if not tokens:
                tokens.append(self._make_token())
            return tokens[0]

    def lane(self) -> tf.Tensor:
        if tf.executing_eagerly():
            return _eager_vector(self.thread_lane(), tf.uint8, _tf.context.context_safe())
        graph = enclosing_graph()
        if not _is_ordered_function(graph):
            number = self._ops_built[graph] = self._ops_built.get(graph, 0) + 1
            with tf.device(HOST):
                return _for_each_iteration(_vector(b"graph op %d" % number, tf.uint8))
        # A function belongs to the lane of whoever calls it, so it takes that as an input.
        lane = capture_at_call(graph, tf.TensorSpec([None], tf.uint8), self, self._lane_of_caller)
        # One graph at a time, because the gradient of a cond can capture only from the next.
        for inner in reversed(list(graphs_around(tf.compat.v1.get_default_graph()))):
            lane = inner.capture(lane)
        return lane

    def chain(self) -> Chain | None:
        """That of the graph being built, if it is in a tf.function."""
        if tf.executing_eagerly() or not _is_ordered_function(enclosing_graph()):
            return None
        chain = None
        for graph in reversed(list(graphs_around(tf.compat.v1.get_default_graph()))):
            # Kept by the graph, because a chain refers to its graph and would pin it otherwise.
            chains = graph._collective_chains = getattr(graph, "_collective_chains", {})
            if self not in chains:
                chains[self] = chain.branch_into(graph) if chain else self._start_chain(graph)
            chain = chains[self]
        return chain

    def _start_chain(self, function: tf.Graph) -> Chain:
        program = Program(is_compiled=_tf.in_xla_context(function))

        def path_from_caller() -> tf.Tensor:
            if caller := self.chain():
                return caller.path_into_call(program)
            return constant_path(() if program.is_compiled else (program.digest,))

        def token_from_caller() -> tf.Tensor:
            # The gradient of a cond or a loop, for one, could not capture an eager tensor.
            return caller.token if (caller := self.chain()) else self.token()

        path = capture_at_call(
            function, tf.TensorSpec([None], tf.int32), (self, "path"), path_from_caller
        )
        token = capture_at_call(
            function, tf.TensorSpec([], tf.resource), (self, "token"), token_from_caller
        )
        _tf.copy_handle_data(self.token(), token)
        if tape_functions.is_backward_graph(function):
            tape_functions.complete_later(function, token)
        return Chain(function, self._device, program, token, path)

    def _lane_of_caller(self) -> tf.Tensor:
        if self._shares_process and _in_replica() and tf.executing_eagerly():
            raise RuntimeError(
                "A tf.function that holds a collective was called from an eager strategy.run(), "
                "where this worker's replicas take turns and so cannot meet. Pass the tf.function "
                "itself to strategy.run(), or call strategy.run() inside a tf.function."
            )
        return self.lane()

    def thread_lane(self) -> bytes:
        thread = calling_thread()
        if thread is self._own_thread:
            return b"the thread that made the strategy"
        pool = _POOL_THREAD.fullmatch(thread.name)
        if pool and sum(other.name.startswith(pool[1]) for other in threading.enumerate()) > 1:
            raise RuntimeError(
                f"A collective was called from {thread.name}. Calls match between threads of the "
                "same name, but a pool hands out its tasks differently on each worker. Set "
                "threading.current_thread().name to a name for the task before the call."
            )
        return f"thread {thread.name!r}".encode(errors="backslashreplace")

    def _make_token(self) -> tf.Tensor:
        with tf.device(self._device), tf.name_scope(""):
            if tf.executing_eagerly():  # XLA passes its value from call to call.
                return _tf.ResourceVariable(0.0, trainable=False, name=TOKEN_NAME).handle
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=TOKEN_NAME)


def _in_replica() -> bool:
    return tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()


def _for_each_iteration(lane: tf.Tensor) -> tf.Tensor:
    """Nothing orders the iterations of a loop in such a graph either."""
    loops = 0
    for graph in graphs_around(tf.compat.v1.get_default_graph()):
        context = graph._get_control_flow_context()
        while context is not None:
            loops += context.IsWhileContext()
            context = context.outer_context
        loops += isinstance(graph, _tf.WhileBodyFuncGraph | _tf.WhileCondFuncGraph)
    if loops > 1:
        raise NotImplementedError(
            "A v1 graph does not order the iterations of nested loops, so their collectives could "
            "be mixed up. Put the inner loop in a tf.function."
        )
    return raw_ops.collective_strategy_lane_of_iteration(lane) if loops else lane


def constant_path(path: tuple[int, ...] = ()) -> tf.Tensor:
    """A call with the empty path has no site, and matches any."""
    if tf.executing_eagerly():
        return _eager_vector(path, tf.int32, _tf.context.context_safe())
    with tf.device(HOST):
        return _vector(path, tf.int32)


def _is_ordered_function(graph: tf.Graph) -> bool:
    is_tf_function = isinstance(graph, _tf.FuncGraph) and graph._add_control_dependencies
    return is_tf_function or tape_functions.is_backward_graph(graph)


def _vector(numbers: Iterable[int], dtype: tf.DType) -> tf.Tensor:
    return tf.constant(list(numbers), dtype)


@functools.lru_cache(maxsize=256)
def _eager_vector(numbers: Iterable[int], dtype: tf.DType, context: Hashable) -> tf.Tensor:
    del context  # Only part of the key: tensors do not outlive a reset of the eager context.
    with tf.device(HOST):
        return _vector(numbers, dtype)
