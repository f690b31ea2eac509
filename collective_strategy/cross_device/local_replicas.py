"""Makes a collective on all of a worker's replicas at once, from outside them."""

import concurrent.futures
import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import ordering
from collective_strategy.cross_device.custom_gradients import (
    attach_gradient,
    differentiable_leaves,
    may_need_gradient,
)
from collective_strategy.cross_device.launcher import (
    CollectiveReplicaLauncher,
    require_workers_together,
)
from collective_strategy.cross_device.values import copy_to

if TYPE_CHECKING:
    from collective_strategy.cross_device.group import Group

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")
# Makes one replica's collectives, given its launcher and its input.
Launch: TypeAlias = Callable[[CollectiveReplicaLauncher, _Input], _Result]

_FAIL_TOGETHER_SECONDS = 2
# Each calling thread has its own pool, or another's blocked replica could hold its replicas up.
_pools: "weakref.WeakKeyDictionary[Group, threading.local]" = weakref.WeakKeyDictionary()


def on_each_replica(
    group: "Group", launch: Launch[_Input, _Result], inputs: Sequence[_Input]
) -> list[_Result]:
    """Calls `launch` for each local replica with its input. Gradients do not flow through."""
    with _tf.record.stop_recording():
        return launch_each(group, [(launch, each) for each in inputs])


def on_each_replica_with_gradient(
    group: "Group",
    launches: Sequence[Launch[_Input, _Result]],
    inputs: Sequence[_Input],
    earlier: Sequence[Sequence[tf.Tensor]] | None = None,
) -> list[_Result]:
    """Calls each local replica's launch with its input, and lets gradients flow through.

    Args:
        earlier: For each replica, as for a `Recording`.
    """
    if len(inputs) == 1 or not may_need_gradient((inputs, earlier)):
        return launch_each(group, list(zip(launches, inputs, strict=True)))
    recordings = list(map(Recording, launches, inputs, earlier or [()] * len(inputs)))
    outputs = launch_each(group, [(each.forward, None) for each in recordings])
    sources = [each.sources for each in recordings]

    def gradient(upstream: list[tf.Tensor]) -> list[tf.Tensor | None]:
        rest = iter(upstream)
        own = [list(itertools.islice(rest, len(differentiable_leaves(each)))) for each in outputs]
        backward = [each.backward for each in recordings]
        return list(itertools.chain(*on_each_replica_with_gradient(group, backward, own, sources)))

    return attach_gradient(sources, outputs, gradient)


class Recording(Generic[_Input, _Result]):
    """A call that keeps its own record, so that any thread can run it and its backward pass.

    Args:
        earlier: If the call is itself a backward pass, the `sources` of the forward one.

    Attributes:
        sources: The tensors on which its outputs depend.
    """

    def __init__(
        self, launch: Launch[_Input, _Result], inputs: _Input, earlier: Sequence[tf.Tensor] = ()
    ) -> None:
        self._launch = launch
        # A tensor that is given twice must get each of its gradients once.
        self._inputs = tf.nest.map_structure(_alias, inputs, expand_composites=True)
        self.sources = [*differentiable_leaves(self._inputs), *earlier]
        # A graph needs none, and would be in a cycle with it that the collector cannot see.
        self._tape = tf.GradientTape(persistent=True) if tf.executing_eagerly() else None
        self._targets: list[tf.Tensor] = []

    def forward(self, launcher: CollectiveReplicaLauncher, _: None) -> _Result:
        """A launch that makes the call."""
        with self._tape or contextlib.nullcontext():
            if self._tape:
                self._tape.watch(self.sources)
            outputs = self._launch(launcher, self._inputs)
        self._targets = differentiable_leaves(outputs)
        return outputs

    def backward(
        self, _: CollectiveReplicaLauncher, upstream: list[tf.Tensor]
    ) -> list[tf.Tensor | None]:
        """A launch that takes the gradients of the outputs, and returns those of `sources`."""
        if self._tape:
            return self._tape.gradient(self._targets, self.sources, upstream)
        # tf.gradients would colocate each op with its forward one, which GPUs cannot satisfy.
        return tf.compat.v1.gradients(
            self._targets, self.sources, upstream, stop_gradients=self.sources
        )


def _alias(leaf: tf.Tensor) -> tf.Tensor:
    return copy_to(leaf.device, leaf) if differentiable_leaves(leaf) else leaf


def launch_each(
    group: "Group", calls: Sequence[tuple[Launch[_Input, _Result], _Input]]
) -> list[_Result]:
    """Makes each local replica's call, given as its launch and its input, at the same time."""
    pairs = list(zip(group.launchers, calls, strict=True))
    if tf.executing_eagerly():
        require_workers_together(group.launchers)
    if pairs[1:] and ordering.is_for_xla():
        raise NotImplementedError(ordering.ONE_REPLICA_A_COMPUTATION)
    if pairs[1:] and tf.executing_eagerly():
        return _in_threads(group, calls)
    results = [launch(launcher, own) for launcher, (launch, own) in pairs]
    return after(all_done(results), results)


def _in_threads(
    group: "Group", calls: Sequence[tuple[Launch[_Input, _Result], _Input]]
) -> list[_Result]:
    """Gives each replica a thread, because an eager op returns only when it is done."""
    own = _pools.setdefault(group, threading.local())
    if not hasattr(own, "pool"):
        own.pool = concurrent.futures.ThreadPoolExecutor(len(calls) - 1, "replica")
    caller = ordering.calling_thread()
    all_failed = threading.Barrier(len(calls))

    def run(index: int) -> _Result:
        launcher, (launch, value) = group.launchers[index], calls[index]
        try:
            # Eager ops of two threads on one GPU can get each other's inputs.
            with (
                _tf.context.eager_mode(),
                ordering.on_behalf_of(caller),
                tf.device(launcher.device),
            ):
                return launch(launcher, value)
        except BaseException as error:
            try:
                all_failed.wait(_FAIL_TOGETHER_SECONDS)
            except threading.BrokenBarrierError:  # The others are waiting for this replica.
                launcher.abort(f"it raised {error!r}")
            raise

    others = [own.pool.submit(run, index) for index in range(1, len(calls))]
    return [run(0), *(other.result() for other in others)]


def end_threads(group: "Group") -> None:
    """Lets the threads end that have made a group's eager calls."""
    _pools.pop(group, None)


def all_done(results: Sequence[object]) -> list[tf.Operation]:
    """Returns an op that needs all replicas' results, if a v1 graph would run only some."""
    if ordering.keeps_program_order() or len(results) == 1:
        return []
    return [tf.group([each for each in tf.nest.flatten(results, True) if each is not None])]


def after(ops: list[tf.Operation], results: _Result) -> _Result:
    """Returns `results`, made to wait for `ops`."""
    if not ops:
        return results
    with tf.control_dependencies(ops):
        return tf.nest.map_structure(
            lambda each: None if each is None else copy_to(each.device, each), results
        )
