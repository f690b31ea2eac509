"""Collectives called from outside the replicas, for all of this worker's replicas at once."""

import concurrent.futures
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.cross_device import ordering
from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher, Value
from collective_strategy.gradients.codec import Recipe

_Result = TypeVar("_Result")
_FAIL_TOGETHER_SECONDS = 2
_MEAN = tf.distribute.ReduceOp.MEAN


class CollectiveCrossDeviceOps(tf.distribute.CrossDeviceOps):
    """A value that is not per-replica counts once for each worker."""

    def __init__(
        self,
        communicators: Sequence[native.Communicator],
        devices: Sequence[str],
        num_workers: int,
        options: _tf.Options,
    ) -> None:
        super().__init__()
        self.devices = tuple(devices)
        self.num_workers = num_workers
        self.num_replicas = communicators[0].size
        self.first_replica = communicators[0].rank
        self.transport = communicators[0].transport
        self.options = options
        self.recipe = Recipe()  # For the gradients that optimizers are given.
        self.has_reported_drift = False
        self.launchers = [
            CollectiveReplicaLauncher(communicator, device, len(devices))
            for communicator, device in zip(communicators, devices, strict=True)
        ]
        self._helpers = threading.local()

    @property
    def _num_between_graph_workers(self) -> int:
        return self.num_workers

    def options_for(self, options: _tf.Options | None) -> _tf.Options:
        """The strategy's options, overridden by those of one call."""
        if options and options.implementation.name == "NCCL" and self.transport != "nccl":
            raise ValueError(
                f"This call asks for NCCL, but the strategy's transport is {self.transport!r}. "
                "Create it with transport='nccl' to see why."
            )
        return self.options.merge(options)

    def on_each_replica(
        self, launch: Callable[[CollectiveReplicaLauncher, Any], _Result], inputs: Sequence[Any]
    ) -> list[_Result]:
        """Calls `launch` for each local replica with its input. Gradients do not flow through."""
        calls = list(zip(self.launchers, inputs, strict=True))
        with _tf.record.stop_recording():
            if calls[1:] and ordering.is_for_xla():
                raise NotImplementedError(ordering.ONE_REPLICA_A_COMPUTATION)
            if not tf.executing_eagerly():
                results = [launch(*call) for call in calls]
                return after(all_done(results), results)
            return self._in_threads(launch, calls) if calls[1:] else [launch(*calls[0])]

    def _in_threads(self, launch: Callable[..., _Result], calls: list[Any]) -> list[_Result]:
        """An eager op returns when it is done, so the replicas need a thread each."""
        # The pool is the caller's own, or another caller's blocked replica could hold this one up.
        if not hasattr(self._helpers, "pool"):
            self._helpers.pool = concurrent.futures.ThreadPoolExecutor(len(calls) - 1, "replica")
        caller = ordering.calling_thread()
        all_failed = threading.Barrier(len(calls))

        def run(launcher: CollectiveReplicaLauncher, value: Any) -> _Result:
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

        others = [self._helpers.pool.submit(run, *call) for call in calls[1:]]
        return [run(*calls[0]), *(other.result() for other in others)]

    def exchange(self, message: tf.Tensor, label: str) -> tf.Tensor:
        """Returns a string from each replica; all but each worker's first give an empty one."""
        messages = [message] + [tf.constant("")] * (len(self.devices) - 1)
        return self.on_each_replica(lambda each, own: each.exchange(own, label), messages)[0]

    def exchange_now(self, message: bytes, label: str) -> list[bytes]:
        """Matches `exchange`, but runs at once, and returns one message for each worker."""
        if _tf.context.is_async():  # This thread's earlier ops may not have started.
            _tf.context.async_wait()
        messages = CollectiveReplicaLauncher.exchange_now(self.launchers, message, label)
        return [each for each in messages if each]

    def from_each_worker(self, value: Any, label: str) -> list[Any]:
        """Returns every worker's value, which must suit JSON. It runs at once."""
        return list(map(json.loads, self.exchange_now(json.dumps(value).encode(), label)))

    def from_first_worker(self, tensor: tf.Tensor, label: str = "") -> list[tf.Tensor]:
        """Returns rank 0's tensor on each local device."""
        if self.num_workers == 1:
            return [_copy(tensor, device) for device in self.devices]
        return self.on_each_replica(
            lambda launcher, own: launcher.broadcast(own, 0, label), [tensor] * len(self.devices)
        )

    def reduce_implementation(
        self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: _tf.Options
    ) -> Any:
        inputs = self._summands(reduce_op, per_replica_value)
        [reduced] = self._all_reduce_locals(reduce_op, [inputs], options)
        scale = 1 / self.num_replicas if reduce_op == _MEAN else 1
        return self._deliver(reduced, destinations, inputs, lambda dy: [dy * scale] * len(inputs))

    def batch_reduce_implementation(
        self, reduce_op: Any, value_destination_pairs: Sequence[Any], options: _tf.Options
    ) -> list[Any]:
        inputs = [self._summands(reduce_op, value) for value, _ in value_destination_pairs]
        reduced = self._all_reduce_locals(reduce_op, inputs, options)
        return [
            self._deliver(copies, destinations)
            for copies, (_, destinations) in zip(reduced, value_destination_pairs, strict=True)
        ]

    def broadcast_implementation(self, tensor: Any, destinations: Any) -> Any:
        copies = self.from_first_worker(tf.convert_to_tensor(tensor))
        return self._deliver(copies, destinations)

    def _gather_implementation(
        self, per_replica_value: Any, destinations: Any, axis: int, options: _tf.Options
    ) -> Any:
        inputs = self._locals(per_replica_value)
        if len(inputs) < len(self.devices):
            nothing = tf.gather(inputs[0], tf.zeros([0], tf.int32), axis=axis)
            inputs += [nothing] * (len(self.devices) - 1)
        timeout = options.timeout_seconds or 0
        results = self.on_each_replica(
            lambda launcher, own: launcher.all_gather(own, axis, timeout=timeout), inputs
        )

        def gradient(dy: tf.Tensor) -> list[tf.Tensor]:
            parts = tf.split(dy, results[0][1], axis, num=self.num_replicas)
            return parts[self.first_replica :][: len(inputs)]

        return self._deliver([tensor for tensor, _ in results], destinations, inputs, gradient)

    def _locals(self, value: Any) -> list[Value]:
        if len(value.values) not in (1, len(self.devices)):
            raise ValueError(
                f"A per-replica value has {len(value.values)} parts, but this worker has "
                f"{len(self.devices)} replicas."
            )
        return [as_value(*each) for each in zip(value.values, self.devices, strict=False)]

    def _summands(self, reduce_op: Any, value: Any) -> list[Value]:
        parts = self._locals(value)
        if len({isinstance(part, tf.IndexedSlices) for part in parts}) > 1:
            return [tf.convert_to_tensor(part) for part in parts]
        if len(parts) == len(self.devices):
            return parts
        filler = parts[0] if reduce_op == _MEAN else nothing_like(parts[0])
        return parts + [filler] * (len(self.devices) - 1)

    def _all_reduce_locals(
        self, reduce_op: Any, batch: Sequence[list[Value]], options: _tf.Options
    ) -> list[tuple[Value, ...]]:
        by_replica = self.on_each_replica(
            lambda launcher, own: launcher.batch_all_reduce(own, reduce_op, options),
            list(zip(*batch, strict=True)),
        )
        return list(zip(*by_replica, strict=True))

    def _deliver(
        self,
        copies: Sequence[Value],
        destinations: Any,
        inputs: Sequence[Value] = (),
        gradient: Callable[[tf.Tensor], list[tf.Tensor]] | None = None,
    ) -> Any:
        """Puts a result on the destinations' devices, from the nearest copy."""
        held = dict(zip(self.devices, copies, strict=True))
        devices = _tf.cross_device_ops.get_devices_from(destinations)
        results = []
        for device, own in zip(devices, self.devices * len(devices), strict=False):
            device = _tf.device_util.resolve(device) if device else own
            results.append(held[device] if device in held else _copy(copies[0], device))
        if len(results) == 1 and gradient:
            return _with_gradient(results[0], inputs, gradient)
        return _tf.distribute_utils.regroup(results, wrap_class=_tf.values.Mirrored)


def as_value(value: Any, device: str) -> Value:
    if isinstance(value, tf.Tensor):
        return value
    with tf.device(device):
        if not isinstance(value, tf.IndexedSlices):
            return tf.convert_to_tensor(value)
        parts = value.values, value.indices, value.dense_shape
        return tf.IndexedSlices(*(tf.convert_to_tensor(each) for each in parts if each is not None))


def nothing_like(value: Value) -> Value:
    """What adds nothing to a sum."""
    if isinstance(value, tf.IndexedSlices):
        return tf.IndexedSlices(value.values[:0], value.indices[:0], value.dense_shape)
    return tf.zeros_like(value)


def all_done(results: list[Any]) -> list[tf.Operation]:
    """A v1 graph runs only what is fetched, so each replica's results must pull in the others'."""
    if ordering.keeps_program_order() or len(results) == 1:
        return []
    return [tf.group([each for each in tf.nest.flatten(results, True) if each is not None])]


def after(ops: list[tf.Operation], results: Any) -> Any:
    if not ops:
        return results
    with tf.control_dependencies(ops):
        return tf.nest.map_structure(lambda each: _copy(each, each.device), results)


def _copy(value: Value, device: str) -> Value:
    with tf.device(device):
        return tf.identity(value)


def _with_gradient(
    result: Value, inputs: Sequence[Value], gradient: Callable[[tf.Tensor], list[tf.Tensor]]
) -> Value:
    """A result on one device is one value, however many workers hold it, so its gradient goes
    straight back to the local inputs and needs no collective."""
    recorded = not tf.executing_eagerly() or _tf.record.could_possibly_record()
    if not (recorded and isinstance(result, tf.Tensor) and inputs[0].dtype.is_floating):
        return result

    @tf.custom_gradient
    def attach(value: tf.Tensor, *_: tf.Tensor) -> Any:
        return tf.identity(value), lambda dy: [None, *gradient(tf.convert_to_tensor(dy))]

    with tf.device(result.device):
        return attach(tf.stop_gradient(result), *inputs)
