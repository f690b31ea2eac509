"""Lets a replica make collectives while the worker's other replicas wait for their turn.

TensorFlow gives each local replica a thread, but runs one at a time, up to a `merge_call`. A
replica that simply made an eager collective would wait for one that cannot run.
"""

import contextvars
import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import ordering
from collective_strategy.cross_device.custom_gradients import attach_gradient, may_need_gradient
from collective_strategy.cross_device.local_replicas import (
    Launch,
    Recording,
    after,
    all_done,
    launch_each,
    on_each_replica,
)

if TYPE_CHECKING:
    from collective_strategy.cross_device.group import Group

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")
_Restore = Callable[[], None]
_in_launch = contextvars.ContextVar("in_launch", default=False)  # It pauses once, at its end.


class TurnTakingContext(tf.distribute.ReplicaContext):
    """The context of one replica of a `Group`.

    Args:
        index: The replica's number among this worker's.
        runner_context: That of TensorFlow's runner, if the worker has several replicas.

    Attributes:
        launcher: The replica's launcher in `group`.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        group: "Group",
        index: int,
        runner_context: tf.distribute.ReplicaContext | None = None,
    ) -> None:
        self.group, self.index, self.launcher = group, index, group.launchers[index]
        super().__init__(strategy, self.launcher.rank)
        self._savers: dict[Hashable, Callable[[], _Restore]] = {}
        self._runner_context = runner_context
        self._thread = threading.current_thread()
        self._graph = tf.compat.v1.get_default_graph()
        self._v1_control_flow = self._graph._get_control_flow_context()

    def launch(
        self, launch: Launch[_Input, _Result], value: _Input, group: "Group | None" = None
    ) -> _Result:
        """Returns `launch(launcher, value)`, for this replica's launcher in `group` or its own."""
        group = group or self.group
        if not self._takes_turns_eagerly():
            with setting(_in_launch, True):
                results = launch(group.launchers[self.index], value)
            return self.interleave(results)

        def launch_all(calls: list[tuple[Launch[_Input, _Result], _Input]]) -> list[_Result]:
            # Each replica's own call is made, so that a difference between them is noticed.
            return on_each_replica(group, lambda each, call: call[0](each, call[1]), calls)

        return self._pause((launch, value), launch_all)

    def launch_with_gradient(
        self,
        launch: Launch[_Input, _Result],
        value: _Input,
        group: "Group | None" = None,
        earlier: Sequence[tf.Tensor] = (),
    ) -> _Result:
        """Like `launch`, but also gives a gradient where that of the ops will not do.

        In eager mode the ops run on other threads, out of sight of this one's tapes. And replicas
        in different subgroups have different ops, but must pause equally often.

        Args:
            earlier: As for a `Recording`.
        """
        group = group or self.group
        is_divided = len({each.group_key for each in group.launchers}) > 1
        needs_recording = self._takes_turns_eagerly() or is_divided
        if not (needs_recording and may_need_gradient((value, earlier))):
            return self.launch(launch, value, group)
        call = Recording(launch, value, earlier)
        if self._takes_turns_eagerly():  # `launch` would stop every tape, this one too.
            outputs = self._pause((call.forward, None), functools.partial(launch_each, group))
        else:
            outputs = self.launch(call.forward, None, group)
        return attach_gradient(
            call.sources,
            outputs,
            lambda upstream: self.launch_with_gradient(
                call.backward, upstream, group, call.sources
            ),
        )

    def keep_across_turns(self, key: Hashable, save: Callable[[], _Restore]) -> None:
        """Protects Python state that the other local replicas overwrite in their turns.

        `save` is called before each pause, and the function that it returns after it.
        """
        self._savers[key] = save

    def interleave(self, results: _Result) -> _Result:
        """Lets the other local replicas trace up to the same collective before this one goes on.

        A tf.function chains its stateful ops, such as assertions, in the order they were traced.
        Were one replica traced whole before the next, what follows its collective would hold up
        what precedes the other's, and neither would finish.
        """
        in_own_graph = (
            self._runner_context
            and not _in_launch.get()
            and not tf.executing_eagerly()
            and threading.current_thread() is self._thread
            and ordering.enclosing_graph() is self._graph
            and self._graph._get_control_flow_context() is self._v1_control_flow
        )
        if not in_own_graph:
            return results
        if tf.compat.v1.get_default_graph() is self._graph:
            return after(self._pause(results, lambda each: [all_done(each)] * len(each)), results)
        with tf.Graph.as_default(self._graph):  # The runner refuses to pause in a cond or a loop.
            self._pause(None, list)
        return results

    def _takes_turns_eagerly(self) -> bool:
        return self._runner_context is not None and tf.executing_eagerly()

    def _pause(self, value: _Input, combine: Callable[[list[_Input]], list[_Result]]) -> _Result:
        """Calls `combine` once, on all local replicas' values, and returns this one's result."""

        def merge(_: tf.distribute.Strategy, boxes: _tf.values.PerReplica) -> _tf.values.PerReplica:
            return _tf.values.PerReplica(combine([box() for box in boxes.values]))

        # The box keeps the runner from taking the value apart.
        return self._merge_call(merge, (lambda: value,), {})

    def _merge_call(
        self, merge_fn: Callable[..., _Result], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> _Result:
        if self._runner_context:
            restorers = [save() for save in self._savers.values()]
            merged = self._runner_context._merge_call(merge_fn, args, kwargs)
            for restore in restorers:
                restore()
            return merged
        args, kwargs = _tf.distribute_utils.regroup(((tuple(args), kwargs),))
        with tf.device(None):
            merged = super()._merge_call(merge_fn, args, kwargs)
        return _tf.distribute_utils.select_replica(0, merged)


def current_context() -> TurnTakingContext | None:
    """Returns the context of the replica that the caller runs in, if it is one of ours."""
    context = tf.distribute.get_replica_context()
    return context if isinstance(context, TurnTakingContext) else None
