"""Runs a function on each local replica, and gives it the replica's collectives."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher, derivatives, ordering
from collective_strategy.cross_device.launcher import Value
from collective_strategy.cross_device.ops import after, all_done, as_value, nothing_like

_Launch = Callable[[CollectiveReplicaLauncher, Any], Any]


def call_for_each_replica(
    strategy: tf.distribute.Strategy, fn: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    extended = strategy.extended
    if len(extended.worker_devices) == 1:
        args, kwargs = _tf.distribute_utils.select_replica(0, (args, kwargs))
        with CollectiveReplicaContext(strategy, 0), tf.device(extended.worker_devices[0]):
            return _tf.distribute_utils.regroup((fn(*args, **kwargs),))

    if ordering.is_for_xla():
        raise NotImplementedError(ordering.ONE_REPLICA_A_COMPUTATION)
    caller = ordering.calling_thread()

    def on_replica_thread(*own_args: Any, **own_kwargs: Any) -> Any:
        outer = tf.distribute.get_replica_context()
        with (
            ordering.on_behalf_of(caller),
            CollectiveReplicaContext(strategy, outer._replica_id, outer),
        ):
            return fn(*own_args, **own_kwargs)

    # TensorFlow's runner gives each replica a thread, and runs one at a time up to a merge_call.
    return _tf.mirrored_run._call_for_each_replica(strategy, on_replica_thread, args, kwargs)


class CollectiveReplicaContext(tf.distribute.ReplicaContext):
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        index: int,
        runner_context: tf.distribute.ReplicaContext | None = None,
    ) -> None:
        self._cross_device_ops = strategy.extended.cross_device_ops
        self.launcher = self._cross_device_ops.launchers[index]
        super().__init__(strategy, self.launcher.rank)
        self.updates_agree = False  # Set while all replicas are known to assign the same values.
        # Each saves Python state that the other local replicas overwrite, and returns its restorer.
        self.before_pause: dict[int, Callable[[], Callable[[], None]]] = {}
        self._runner_context = runner_context
        self._thread = threading.current_thread()
        self._graph = tf.compat.v1.get_default_graph()
        self._v1_control_flow = self._graph._get_control_flow_context()

    def _merge_call(self, merge_fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._runner_context:
            restorers = [save() for save in self.before_pause.values()]
            merged = self._runner_context._merge_call(merge_fn, args, kwargs)
            for restore in restorers:
                restore()
            return merged
        args, kwargs = _tf.distribute_utils.regroup(((tuple(args), kwargs),))
        with tf.device(None):
            merged = super()._merge_call(merge_fn, args, kwargs)
        return _tf.distribute_utils.select_replica(0, merged)

    def all_reduce(self, reduce_op: Any, value: Any, options: _tf.Options | None = None) -> Any:
        if isinstance(reduce_op, str):
            reduce_op = tf.distribute.ReduceOp(reduce_op.upper())
        if not isinstance(reduce_op, tf.distribute.ReduceOp):
            raise TypeError(f"`reduce_op` must be 'SUM', 'MEAN' or a ReduceOp, not {reduce_op!r}.")
        merged = self._cross_device_ops.options_for(options)

        def launch(launcher: CollectiveReplicaLauncher, own: Sequence[Value]) -> list[Value]:
            return launcher.batch_all_reduce(own, reduce_op, merged)

        def reduce(values: Sequence[Value]) -> list[Value]:
            return self._differentiable(values, lambda own: (self.launch(launch, own), reduce))

        return self._over_leaves(value, reduce)

    def all_gather(self, value: Any, axis: int, options: _tf.Options | None = None) -> Any:
        if any(isinstance(leaf, tf.IndexedSlices) for leaf in tf.nest.flatten(value)):
            raise NotImplementedError("all_gather does not support IndexedSlices")
        timeout = self._cross_device_ops.options_for(options).timeout_seconds or 0

        def gather(own: Sequence[tf.Tensor]) -> Any:
            gathered, sizes = self.launch(
                lambda each, x: each.all_gather(x, axis, "", timeout), own[0]
            )
            return [gathered], lambda upstream: [
                self.launch(
                    lambda each, dy: derivatives.scatter_gradient(each, dy, sizes, axis),
                    upstream[0],
                )
            ]

        return self._over_leaves(
            value, lambda leaves: [self._differentiable([leaf], gather)[0] for leaf in leaves]
        )

    def from_first_replica(self, value: Value) -> Value:
        if not isinstance(value, tf.IndexedSlices):
            return self.launch(CollectiveReplicaLauncher.broadcast, value)
        value = as_value(value, self.launcher.device)
        own = value if self.launcher.rank == 0 else nothing_like(value)
        return self.launch(CollectiveReplicaLauncher.all_gather_slices, own)

    def launch(self, launch: _Launch, value: Any) -> Any:
        """Returns `launch(launcher, value)`, arranged so that the local replicas can meet."""
        if not self._takes_turns_eagerly():
            return self.interleave(launch(self.launcher, value))

        def launch_all(calls: list[tuple[_Launch, Any]]) -> list[Any]:
            # Each replica's own call is made, so that a difference between them is noticed.
            return self._cross_device_ops.on_each_replica(
                lambda each, call: call[0](each, call[1]), calls
            )

        return self._meet((launch, value), launch_all)

    def interleave(self, results: Any) -> Any:
        """Lets the other local replicas trace up to the same collective before this one goes on.

        A tf.function chains its stateful ops, such as assertions, in the order they were traced.
        Were one replica traced whole before the next, what follows its collective would hold up
        what precedes the other's, and neither would finish.
        """
        in_own_graph = (
            self._runner_context
            and not tf.executing_eagerly()
            and threading.current_thread() is self._thread
            and ordering.enclosing_graph() is self._graph
            and self._graph._get_control_flow_context() is self._v1_control_flow
        )
        if not in_own_graph:
            return results
        if tf.compat.v1.get_default_graph() is self._graph:
            return after(self._meet(results, lambda each: [all_done(each)] * len(each)), results)
        with tf.Graph.as_default(
            self._graph
        ):  # The runner refuses to pause inside a cond or while.
            self._meet(None, list)
        return results

    def _meet(self, value: Any, combine: Callable[[list[Any]], list[Any]]) -> Any:
        """Calls `combine` once, on all local replicas' values, and returns this one's result."""

        def merge(_: tf.distribute.Strategy, boxes: _tf.values.PerReplica) -> _tf.values.PerReplica:
            return _tf.values.PerReplica(combine([box() for box in boxes.values]))

        # The box keeps the runner from taking the value apart.
        return self._merge_call(merge, (lambda: value,), {})

    def _takes_turns_eagerly(self) -> bool:
        return self._runner_context is not None and tf.executing_eagerly()

    def _differentiable(self, values: Sequence[Value], run: Callable[[Any], Any]) -> list[Value]:
        """`run` returns results and their gradient function. That function is needed only when the
        ops run on other threads, out of sight of this one's tape."""
        dense = [i for i, value in enumerate(values) if isinstance(value, tf.Tensor)]
        if not (dense and self._takes_turns_eagerly() and _tf.record.could_possibly_record()):
            return run(values)[0]
        results: list[Value] = []

        @tf.custom_gradient
        def record(*_: tf.Tensor) -> Any:
            outputs, gradient = run(values)
            results.extend(outputs)
            return [outputs[i] for i in dense], lambda *upstream: gradient(
                [tf.convert_to_tensor(each) for each in upstream]
            )

        for index, recorded in zip(dense, record(*(values[i] for i in dense)), strict=True):
            results[index] = recorded
        return results

    def _over_leaves(self, structure: Any, transform: Callable[[list[Value]], list[Value]]) -> Any:
        """None, as for a variable with no gradient, stays None."""
        _tf.distribute_lib.require_replica_context(self)
        leaves = tf.nest.flatten(structure)
        present = [as_value(leaf, self.launcher.device) for leaf in leaves if leaf is not None]
        remaining = iter(transform(present))
        return tf.nest.pack_sequence_as(
            structure, [None if leaf is None else next(remaining) for leaf in leaves]
        )
