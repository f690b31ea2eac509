"""TensorFlow's CrossDeviceOps over a Group: `reduce`, `gather` and `broadcast` from outside."""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.custom_gradients import Gradient, attach_gradient
from collective_strategy.cross_device.group import Group
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.values import (
    TensorLike,
    Value,
    as_value,
    copy_to,
    nothing_like,
)
from collective_strategy.cross_device.workers import from_first_worker

_ReduceOp: TypeAlias = tf.distribute.ReduceOp
_PerReplica: TypeAlias = _tf.values.PerReplica
# A device, or something whose devices are meant.
Destinations: TypeAlias = str | tf.Tensor | tf.Variable | tf.distribute.DistributedValues
Delivered: TypeAlias = Value | _tf.values.Mirrored
_MEAN = tf.distribute.ReduceOp.MEAN


class CollectiveCrossDeviceOps(tf.distribute.CrossDeviceOps):
    """Combines the values of all replicas. One that is not per-replica counts once a worker."""

    def __init__(self, group: Group) -> None:
        super().__init__()
        self._group, self._devices, self._first = group, group.devices, group.launchers[0]

    @property
    def _num_between_graph_workers(self) -> int:
        return self._group.num_workers

    def reduce_implementation(
        self,
        reduce_op: _ReduceOp,
        per_replica_value: _PerReplica,
        destinations: Destinations,
        options: _tf.Options,
    ) -> Delivered:
        inputs = self._summands(reduce_op, per_replica_value)
        [reduced] = self._all_reduce_locals(reduce_op, [inputs], options)
        scale = 1 / self._first.size if reduce_op == _MEAN else 1
        return self._deliver(
            reduced, destinations, inputs, lambda dy: [dy[0] * scale] * len(inputs)
        )

    def batch_reduce_implementation(
        self,
        reduce_op: _ReduceOp,
        value_destination_pairs: Sequence[tuple[_PerReplica, Destinations]],
        options: _tf.Options,
    ) -> list[Delivered]:
        inputs = [self._summands(reduce_op, value) for value, _ in value_destination_pairs]
        reduced = self._all_reduce_locals(reduce_op, inputs, options)
        return [
            self._deliver(copies, destinations)
            for copies, (_, destinations) in zip(reduced, value_destination_pairs, strict=True)
        ]

    def broadcast_implementation(self, tensor: TensorLike, destinations: Destinations) -> Delivered:
        copies = from_first_worker(self._group, tf.convert_to_tensor(tensor))
        return self._deliver(copies, destinations)

    def _gather_implementation(
        self,
        per_replica_value: _PerReplica,
        destinations: Destinations,
        axis: int,
        options: _tf.Options,
    ) -> Delivered:
        inputs = self._locals(per_replica_value)
        if len(inputs) < len(self._devices):
            nothing = tf.gather(inputs[0], tf.zeros([0], tf.int32), axis=axis)
            inputs += [nothing] * (len(self._devices) - 1)
        timeout = self._first.options_for(options).timeout_seconds or 0
        results = on_each_replica(
            self._group,
            lambda launcher, own: launcher.all_gather(own, axis, timeout=timeout),
            inputs,
        )

        def gradient(dy: list[tf.Tensor]) -> list[tf.Tensor]:
            parts = tf.split(dy[0], results[0][1], axis, num=self._first.size)
            return parts[self._first.rank :][: len(inputs)]

        return self._deliver([tensor for tensor, _ in results], destinations, inputs, gradient)

    def _locals(self, value: _PerReplica) -> list[Value]:
        """Returns this worker's parts: one for each replica, or one for them all."""
        if len(value.values) not in (1, len(self._devices)):
            raise ValueError(
                f"A per-replica value has {len(value.values)} parts, but this worker has "
                f"{len(self._devices)} replicas."
            )
        return [as_value(*each) for each in zip(value.values, self._devices, strict=False)]

    def _summands(self, reduce_op: _ReduceOp, value: _PerReplica) -> list[Value]:
        """Returns what each local replica adds to the reduction."""
        parts = self._locals(value)
        if len({isinstance(part, tf.IndexedSlices) for part in parts}) > 1:
            return [tf.convert_to_tensor(part) for part in parts]
        if len(parts) == len(self._devices):
            return parts
        filler = parts[0] if reduce_op == _MEAN else nothing_like(parts[0])
        return parts + [filler] * (len(self._devices) - 1)

    def _all_reduce_locals(
        self, reduce_op: _ReduceOp, batch: Sequence[list[Value]], options: _tf.Options
    ) -> list[tuple[Value, ...]]:
        by_replica = on_each_replica(
            self._group,
            lambda launcher, own: launcher.batch_all_reduce(own, reduce_op.value.lower(), options),
            list(zip(*batch, strict=True)),
        )
        return list(zip(*by_replica, strict=True))

    def _deliver(
        self,
        copies: Sequence[Value],
        destinations: Destinations,
        inputs: Sequence[Value] = (),
        gradient: Gradient | None = None,
    ) -> Delivered:
        """Puts a result on the destinations' devices, from the nearest copy."""
        held = dict(zip(self._devices, copies, strict=True))
        devices = _tf.cross_device_ops.get_devices_from(destinations)
        results = []
        for device, own in zip(devices, self._devices * len(devices), strict=False):
            device = _tf.device_util.resolve(device) if device else own
            results.append(held[device] if device in held else copy_to(device, copies[0]))
        if len(results) == 1 and gradient and isinstance(results[0], tf.Tensor):
            # It is one value, however many workers hold it, so its gradient needs no collective.
            with tf.device(results[0].device):
                return attach_gradient(inputs, results[0], gradient)
        return _tf.distribute_utils.regroup(results, wrap_class=_tf.values.Mirrored)
