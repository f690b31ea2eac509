"""One replica's collectives, as TensorFlow ops."""

import atexit
import contextvars
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.cross_device import batches, error_types, live_ranks, packing
from collective_strategy.cross_device.eager_ops import Op
from collective_strategy.cross_device.error_types import ErrorTypes
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.op_builder import OpBuilder, Outputs
from collective_strategy.cross_device.ordering import (
    HOST,
    is_for_xla,
)
from collective_strategy.cross_device.values import (
    TensorLike,
    Value,
    on_values,
    require_gatherable,
)
from collective_strategy.errors import Fault

_CLOSED = "The group of this collective is closed, or Horovod has not been initialized."

_launchers: "weakref.WeakValueDictionary[int, CollectiveReplicaLauncher]" = (
    weakref.WeakValueDictionary()
)
# While the workers run their code at different times: the text of the error for a collective.
workers_apart: contextvars.ContextVar[str | None] = contextvars.ContextVar("apart", default=None)


@dataclasses.dataclass(frozen=True)
class GroupSettings:
    """What the launchers of a group and of its subgroups have in common.

    Attributes:
        local_replicas: How many replicas this worker has.
        options: The size of a pack and the timeout, for calls that give none.
        is_resizable: Whether traced functions must stay valid if it is reopened with another size.
        is_elastic: Whether it may be reopened with another size, after which traced functions,
            which hold the old one, must fail.
        error_types: The exceptions to raise for some causes, in place of the usual ones.
    """

    local_replicas: int = 1
    options: _tf.Options = dataclasses.field(default_factory=_tf.Options)
    is_resizable: bool = False
    error_types: ErrorTypes = dataclasses.field(default_factory=dict)
    is_elastic: bool = False

    @property
    def may_grow(self) -> bool:
        return self.is_resizable or self.is_elastic


class CollectiveReplicaLauncher:
    """Builds or runs the ops of one replica. Every replica must make the same calls in order.

    A `label` is compared between replicas along with the operation, dtype and shapes. A `timeout`
    of 0 is the communicator's.

    Args:
        find_device: Returns the replica's device. It is not called before the first op, so that a
            program can still choose its GPU once the group is formed.

    Attributes:
        rank: The replica's number in the group.
        size: The number of replicas in the group.
        workers: For each of them, its worker's rank in the job.
        worker: This worker's.
        group_key: Names the group: "0" for the whole job, and longer with each split.
        queue_key: How its ops find the communicator's queue.
        communicator: The native one, or None once it is closed.
    """

    has_queue = True  # Whether its calls reach other replicas.

    def __init__(
        self,
        communicator: native.Communicator,
        find_device: Callable[[], str],
        settings: GroupSettings,
    ) -> None:
        self.settings, self._find_device = settings, find_device
        self._start_queue(communicator)

    def _start_queue(self, communicator: native.Communicator) -> None:
        self._queue, settings = native._Queue(communicator), self.settings
        key = self.queue_key = self._queue.key
        vars(self).pop("_builder", None)
        self._take_place_in(communicator)
        _launchers[key] = self
        if settings.error_types:
            error_types.types_by_queue[key] = settings.error_types
            weakref.finalize(self, error_types.types_by_queue.pop, key)

    def _take_place_in(self, communicator: native.Communicator) -> None:
        self.communicator: native.Communicator | None = communicator
        self.rank, self.size = communicator.rank, communicator.size
        self.workers = tuple(communicator._workers)
        self.worker = self.workers[self.rank]
        self.group_key, self.transport = communicator.group_key, communicator.transport
        self._on_gpu = communicator.gpu is not None
        if self.settings.is_resizable:
            key = self.queue_key
            live_ranks.publish(key, {f"rank in {key}": self.rank, f"size of {key}": self.size})

    def over(self, communicator: native.Communicator) -> "CollectiveReplicaLauncher":
        """Returns the same replica's launcher in another group."""
        settings = dataclasses.replace(self.settings, is_resizable=False, is_elastic=False)
        return CollectiveReplicaLauncher(communicator, self._find_device, settings)

    @property
    def instance_key(self) -> int:
        """The number of the group's latest call. The next takes its own only as its op runs."""
        return self.communicator.instance_key if self.communicator else 0

    @functools.cached_property
    def device(self) -> str:
        return self._find_device()

    @functools.cached_property
    def _builder(self) -> OpBuilder:
        """Is made for the first op, whose thread then counts as the group's own."""
        return OpBuilder(self._queue, self.device, self._on_gpu, self.settings.local_replicas)

    def start(self) -> None:
        """Does now what the first op would: finds the device, and takes the thread as its own."""
        self._builder.ordering.thread_lane()

    @staticmethod
    def of(op: tf.Operation) -> "CollectiveReplicaLauncher":
        """Returns the launcher that made a collective's op."""
        launcher = _launchers.get(op.get_attr("queue"))
        if launcher is None:
            raise RuntimeError("The strategy of this collective no longer exists.")
        return launcher

    def all_reduce(
        self, pack: Sequence[tf.Tensor], reduction: str, label: str = "", timeout: float = 0
    ) -> list[tf.Tensor]:
        """Reduces tensors of one dtype in one call: sum, mean, min, max or product."""
        if self._has_nothing_to_send(pack[0]):
            return [tf.identity(tensor) for tensor in pack]
        op = raw_ops.collective_strategy_all_reduce
        return self._launch(op, label, timeout, tensors=list(pack), reduction=reduction)

    def all_gather(
        self, tensor: tf.Tensor, axis: int, label: str = "", timeout: float = 0
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the replicas' tensors joined along `axis`, and the length of each."""
        if self._has_nothing_to_send(tensor):
            return tf.identity(tensor), tf.shape(tensor, tf.int64)[axis][None]
        if tensor.dtype != tf.string:
            op = raw_ops.collective_strategy_all_gather
            return self._launch(op, label, timeout, tensor=tensor, axis=axis)
        with tf.device(HOST):
            message = tf.io.serialize_tensor(tensor)
            messages = self.exchange(message, f"{label} strings, axis {axis}", timeout)
            parts = [tf.io.parse_tensor(each, tf.string) for each in tf.unstack(messages)]
            gathered = tf.concat(parts, axis)
            if tensor.shape.rank is not None:
                shape = tensor.shape.as_list()
                shape[axis] = None
                gathered.set_shape(shape)
            return gathered, tf.stack([tf.shape(part, tf.int64)[axis] for part in parts])

    def broadcast(
        self, tensor: tf.Tensor, root: int = 0, label: str = "", timeout: float = 0
    ) -> tf.Tensor:
        """Returns the tensor of the replica `root`. The others' give only its shape and dtype."""
        if root == 0 and self._has_nothing_to_send(tensor) and is_for_xla():
            return tf.identity(tensor)  # A lone GPU has no NCCL, without which XLA cannot call.
        if tensor.dtype != tf.string:
            op = raw_ops.collective_strategy_broadcast
            return self._launch(op, label, timeout, tensor=tensor, root=root)
        with tf.device(HOST):
            message = tf.io.serialize_tensor(tensor) if self.rank == root else tf.constant("")
            messages = self.exchange(message, f"{label} strings, root {root}", timeout)
            return tf.ensure_shape(tf.io.parse_tensor(messages[root], tf.string), tensor.shape)

    def all_to_all(
        self,
        tensor: tf.Tensor,
        splits: TensorLike = (),
        label: str = "",
        timeout: float = 0,
        problem: TensorLike = "",
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Sends `splits[r]` rows to replica r. Returns the rows received, and their counts. A
        `problem` that is not empty is raised on every replica."""
        op, splits = raw_ops.collective_strategy_all_to_all, tf.cast(splits, tf.int64)
        with tf.device(HOST):
            problem = tf.convert_to_tensor(problem)
        return self._launch(op, label, timeout, tensor=tensor, splits=splits, problem=problem)

    def reduce_scatter(
        self,
        tensor: tf.Tensor,
        reduction: str,
        splits: TensorLike = (),
        label: str = "",
        timeout: float = 0,
    ) -> tf.Tensor:
        """Reduces, and leaves replica r with the next `splits[r]` rows, or an even share."""
        op = raw_ops.collective_strategy_reduce_scatter
        splits = tf.cast(splits, tf.int64)
        return self._launch(op, label, timeout, tensor=tensor, splits=splits, reduction=reduction)

    def exchange(self, message: tf.Tensor, label: str = "", timeout: float = 0) -> tf.Tensor:
        """Returns every replica's string. It stays in host memory on any transport."""
        return self._launch(raw_ops.collective_strategy_exchange, label, timeout, message=message)

    def trade(self, messages: tf.Tensor, label: str = "") -> tf.Tensor:
        """Sends `messages[r]` to replica r, in host memory. Returns the string from each."""
        return self._launch(raw_ops.collective_strategy_trade, label, 0, sent=messages)

    def join(self) -> tf.Tensor:
        """Adds zeros to the others' calls until all have joined. Returns the last to do so."""
        return self._launch(raw_ops.collective_strategy_join, "", 0)

    def batch_all_reduce(
        self,
        values: Sequence[Value],
        reduction: str,
        options: _tf.Options | None = None,
        integer_mean_is_float: bool = True,
    ) -> list[Value]:
        """Reduces dense tensors in packs, and IndexedSlices as `all_reduce_indexed_slices` does.

        Args:
            options: Override the group's for this call.
            integer_mean_is_float: As in TensorFlow. Otherwise the mean keeps the dtype.
        """
        options = self.options_for(options)
        timeout = options.timeout_seconds or 0
        results = list(values)
        sparse = [i for i, value in enumerate(values) if isinstance(value, tf.IndexedSlices)]
        dense = sorted(set(range(len(values))) - set(sparse))
        # The label makes batches of different lengths fail at their first pack, not their last.
        batch = f"{reduction.upper()} of {len(values)} tensor(s)"

        packs = packing.plan_packs([values[i] for i in dense], self.bytes_per_pack(options))
        packs = [[dense[i] for i in pack] for pack in packs]
        divides = integer_mean_is_float and reduction == "mean"
        summed = {i for i in dense if divides and values[i].dtype.is_integer}
        calls = [
            batches.Call(
                [_widened(values[i]) if i in summed else values[i] for i in pack],
                f"{batch}, from number {pack[0]}",
                "sum" if pack[0] in summed else reduction,
            )
            for pack in packs
        ]
        sparse.reverse()  # Embeddings are the first layers, so their gradients come last.

        with tf.device(self.device):
            for index in sparse:
                calls += self._gathers_of(
                    values[index], reduction, f"{batch}, slices of number {index}"
                )
            outputs = iter(self.make_calls(calls, timeout))
            for pack in packs:
                for index, tensor in zip(pack, next(outputs), strict=True):
                    results[index] = (
                        self._mean(tensor, values[index].dtype) if index in summed else tensor
                    )
            for index in sparse:
                [rows], [indices] = next(outputs), next(outputs)
                results[index] = tf.IndexedSlices(rows, indices, values[index].dense_shape)
        return results

    def _mean(self, total: tf.Tensor, summed: tf.DType) -> tf.Tensor:
        """Divides a sum of integers, to the float that TensorFlow gives for their dtype."""
        return tf.cast(
            self.divide_by_replicas(total), tf.float32 if summed.size < 4 else tf.float64
        )

    def all_reduce_indexed_slices(
        self, slices: tf.IndexedSlices, reduction: str = "sum", label: str = "", timeout: float = 0
    ) -> tf.IndexedSlices:
        """Returns the sum or mean of the replicas' slices, by gathering their rows and indices.

        Repeated rows stay apart, as on one device, because Adam tells the difference.
        """
        [rows], [indices] = self.make_calls(self._gathers_of(slices, reduction, label), timeout)
        return tf.IndexedSlices(rows, indices, slices.dense_shape)

    def _gathers_of(
        self, slices: tf.IndexedSlices, reduction: str, label: str
    ) -> list[batches.Call]:
        require_gatherable(slices)
        if reduction == "mean":  # Before the gather, there are fewer rows to divide.
            slices = on_values(self.divide_by_replicas, slices)
        elif reduction != "sum":
            raise ValueError(f"IndexedSlices have a sum and a mean, but no {reduction}.")
        return [batches.Call([slices.values], label), batches.Call([slices.indices], label)]

    def options_for(self, options: _tf.Options | None) -> _tf.Options:
        """Returns the group's options, overridden by those of one call."""
        if options and options.implementation.name == "NCCL" and self.transport != "nccl":
            raise ValueError(
                f"This call asks for NCCL, but the strategy's transport is {self.transport!r}. "
                "Create it with transport='nccl' to see why."
            )
        return self.settings.options.merge(options)

    def bytes_per_pack(self, options: _tf.Options) -> int:
        return options.bytes_per_pack or packing.DEFAULT_BYTES_PER_PACK[self.transport]

    def make_calls(self, calls: Sequence[batches.Call], timeout: float) -> list[list[tf.Tensor]]:
        """Returns each call's results.

        On NCCL and UCX they overlap the work that later ones wait for. In shared memory the cores
        themselves do the transfer, so nothing could be gained.
        """
        is_apart = self._on_gpu or (self.transport == "ucx" and not is_for_xla())
        can_overlap = is_apart and len(calls) > 1 and all(map(self._can_start, calls))
        if can_overlap and self._builder.ordering.chain() is not None:
            return batches.start_then_await(self._launch, calls, timeout, self._on_gpu)
        return batches.in_turn(functools.partial(self._make_call, timeout=timeout), calls)

    def _make_call(self, call: batches.Call, timeout: float) -> list[tf.Tensor]:
        tensors, label, reduction, cuts, into = call
        if cuts and into:
            op = raw_ops.collective_strategy_all_gather_into_variables
            self._launch(op, label, timeout, tensors=tensors, variables=into, **cuts._asdict())
            return []
        if cuts:
            scatter = raw_ops.collective_strategy_reduce_scatter_pack
            op = scatter if reduction else raw_ops.collective_strategy_all_gather_pack
            return self._launch(op, label, timeout, tensors=list(tensors), **cuts._asdict())
        if reduction:
            return self.all_reduce(tensors, reduction, label, timeout)
        return [self.all_gather(tensors[0], 0, label, timeout)[0]]

    def _can_start(self, call: batches.Call) -> bool:
        return call.can_be_started and not self._has_nothing_to_send(call.tensors[0])

    def place(self) -> tuple[int | tf.Tensor, int | tf.Tensor]:
        """Returns the rank and the size. In a graph of a resizable group they are tensors."""
        if tf.executing_eagerly() or not self.settings.is_resizable:
            return self.rank, self.size
        key = self.queue_key
        return live_ranks.read(f"rank in {key}", _CLOSED), live_ranks.read(
            f"size of {key}", _CLOSED
        )

    def divide_by_replicas(self, tensor: tf.Tensor) -> tf.Tensor:
        """Divides `tensor` by the group's size, as `place` gives it."""
        return tensor / tf.cast(self.place()[1], tensor.dtype)

    @property
    def has_ended(self) -> bool:
        """Whether a fault or `close` has made every later collective fail."""
        return self._queue.has_ended

    @property
    def fault(self) -> Fault | None:
        """What has ended the group, if anything has."""
        failure = self._queue.failure
        return Fault(failure.cause, failure.worker) if failure else None

    def abort(self, reason: str) -> None:
        """Fails the current and later calls of every replica in the group."""
        self._queue.abort(reason)

    def close(self) -> None:
        """Leaves the group, and gives back the communicator and its thread."""
        self._queue.close()
        self.communicator = None
        if self.settings.is_resizable:
            live_ranks.publish(self.queue_key, {})

    def reopen(self, communicator: native.Communicator) -> None:
        """Sends all later calls through `communicator`, also those of existing traces."""
        if self.settings.is_elastic:
            return self._start_queue(communicator)
        self._queue.reopen(communicator)
        return self._take_place_in(communicator)

    def _has_nothing_to_send(self, tensor: tf.Tensor) -> bool:
        is_alone = self.size == 1 and not self.settings.may_grow
        return is_alone and (tensor.dtype.is_floating or tensor.dtype.is_integer)

    def _launch(self, op: Op, label: str, timeout: float, **arguments: object) -> Outputs:
        if tf.executing_eagerly():
            require_workers_together([self])
        size = -1 if self.settings.is_resizable else self.size
        return self._builder.build(op, label, timeout, group_size=size, **arguments)


def _widened(integers: tf.Tensor) -> tf.Tensor:
    """Makes room for a sum of small integers, whose mean would fit."""
    return tf.cast(integers, tf.int32) if integers.dtype.size < 4 else integers


def require_workers_together(launchers: Sequence[CollectiveReplicaLauncher]) -> None:
    """Raises a RuntimeError in place of a call that other workers are known not to come to."""
    if (problem := workers_apart.get()) and any(len(set(each.workers)) > 1 for each in launchers):
        raise RuntimeError(problem)


@atexit.register  # On import, so that a program's own exit handlers run before it.
def _close_all() -> None:
    """At exit, ends the queues' threads while TensorFlow is still whole, after saying why."""
    native._leave_jobs()
    for launcher in list(_launchers.values()):
        launcher._queue.close()
