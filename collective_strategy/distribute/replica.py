"""Runs a function on each local replica, and gives it tf.distribute's collectives."""

import contextvars
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher, ordering
from collective_strategy.cross_device.turns import TurnTakingContext
from collective_strategy.cross_device.values import (
    Nested,
    Value,
    as_value,
    as_values,
    nothing_like,
    over_leaves,
)
from collective_strategy.distribute.base import GroupStrategy

# The replica whose call of `extended.update` is running. TensorFlow hides its context there.
updating_for: "contextvars.ContextVar[CollectiveReplicaContext | None]" = contextvars.ContextVar(
    "updating_for", default=None
)


def call_for_each_replica(
    strategy: GroupStrategy,
    fn: Callable[..., Nested],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Nested:
    """Calls `fn` in the context of each replica of this worker, with that replica's arguments."""
    devices = strategy.extended.worker_devices
    if len(devices) == 1:
        args, kwargs = _tf.distribute_utils.select_replica(0, (args, kwargs))
        with CollectiveReplicaContext(strategy, 0), tf.device(devices[0]):
            return _tf.distribute_utils.regroup((fn(*args, **kwargs),))

    if ordering.is_for_xla():
        raise NotImplementedError(ordering.ONE_REPLICA_A_COMPUTATION)
    caller = ordering.calling_thread()

    def on_replica_thread(*own_args: object, **own_kwargs: object) -> Nested:
        outer = tf.distribute.get_replica_context()
        with (
            ordering.on_behalf_of(caller),
            CollectiveReplicaContext(strategy, outer._replica_id, outer),
        ):
            return fn(*own_args, **own_kwargs)

    # TensorFlow's runner gives each replica a thread, and runs one at a time up to a merge_call.
    return _tf.mirrored_run._call_for_each_replica(strategy, on_replica_thread, args, kwargs)


class CollectiveReplicaContext(TurnTakingContext):
    """What `tf.distribute.get_replica_context` returns under a CollectiveStrategy."""

    strategy: GroupStrategy

    def __init__(
        self,
        strategy: GroupStrategy,
        index: int,
        runner_context: tf.distribute.ReplicaContext | None = None,
    ) -> None:
        super().__init__(strategy, strategy.extended.visible_group, index, runner_context)

    def all_reduce(
        self,
        reduce_op: tf.distribute.ReduceOp | str,
        value: Nested,
        options: _tf.Options | None = None,
    ) -> Nested:
        """Returns the sum or the mean of all replicas' values."""
        if isinstance(reduce_op, str):
            reduce_op = tf.distribute.ReduceOp(reduce_op.upper())
        if not isinstance(reduce_op, tf.distribute.ReduceOp):
            raise TypeError(f"`reduce_op` must be 'SUM', 'MEAN' or a ReduceOp, not {reduce_op!r}.")
        reduction, merged = reduce_op.value.lower(), self.launcher.options_for(options)

        def reduce(launcher: CollectiveReplicaLauncher, own: list[Value]) -> list[Value]:
            return launcher.batch_all_reduce(own, reduction, merged)

        return self._on_leaves(lambda own: self.launch_with_gradient(reduce, own), value)

    def all_gather(self, value: Nested, axis: int, options: _tf.Options | None = None) -> Nested:
        """Returns all replicas' values, concatenated along `axis`."""
        if any(isinstance(leaf, tf.IndexedSlices) for leaf in tf.nest.flatten(value)):
            raise NotImplementedError("all_gather does not support IndexedSlices")
        timeout = self.launcher.options_for(options).timeout_seconds or 0

        def gather(launcher: CollectiveReplicaLauncher, own: tf.Tensor) -> tf.Tensor:
            return launcher.all_gather(own, axis, "", timeout)[0]

        # One by one, so that backpropagation makes a call only for those that need a gradient.
        return self._on_leaves(
            lambda own: [self.launch_with_gradient(gather, x) for x in own], value
        )

    def from_first_replica(self, value: Value) -> Value:
        """Returns the value that replica 0 gave."""
        if not isinstance(value, tf.IndexedSlices):
            return self.launch(lambda each, own: each.broadcast(own), value)
        value = as_value(value, self.launcher.device)
        slices = value if self.launcher.rank == 0 else nothing_like(value)
        return self.launch(lambda each, own: each.all_reduce_indexed_slices(own), slices)

    def _on_leaves(
        self, transform: Callable[[list[Value]], list[Value]], structure: Nested
    ) -> Nested:
        _tf.distribute_lib.require_replica_context(self)
        return over_leaves(transform, as_values(structure, self.launcher.device))
