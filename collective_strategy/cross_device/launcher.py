"""One replica's collectives."""

import atexit
import functools
import os
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.cross_device import batches, packing
from collective_strategy.cross_device.eager_ops import run_in_isolation
from collective_strategy.cross_device.error_types import as_op_error, keeping_error_types
from collective_strategy.cross_device.library import order_scatters, raw_ops
from collective_strategy.cross_device.ordering import HOST, Ordering, constant_path, is_for_xla
from collective_strategy.cross_device.sites import never_auto_cluster

Value: TypeAlias = tf.Tensor | tf.IndexedSlices

_launchers: "weakref.WeakValueDictionary[int, CollectiveReplicaLauncher]" = (
    weakref.WeakValueDictionary()
)


class CollectiveReplicaLauncher:
    """Builds or runs the ops of one replica. Every replica must make the same calls in order.

    The communicator holds the group key, and takes an instance key as each op runs. A `label` is
    compared between replicas along with the operation, dtype and shapes. A `timeout` of 0 is the
    communicator's.
    """

    def __init__(
        self, communicator: native.Communicator, device: str, local_replicas: int = 1
    ) -> None:
        order_scatters()
        self.device = device
        self.rank = communicator.rank
        self.size = communicator.size
        # Where the transport cannot reach GPU memory, ops run on the host and TensorFlow copies.
        on_host = communicator.gpu is None and "GPU:" in device
        self._op_device = _tf.device_util.get_host_for_device(device) if on_host else device
        self._on_gpu = communicator.gpu is not None
        self._sees_gpus = bool(tf.config.get_visible_devices("GPU"))
        self._ordering = Ordering(self._op_device, shares_process=local_replicas > 1)
        self._local_replicas = local_replicas
        self._bytes_per_pack = packing.DEFAULT_BYTES_PER_PACK[communicator.transport]
        self._queue = native._Queue(communicator)
        _launchers[self._queue.key] = self

    @staticmethod
    def of(op: tf.Operation) -> "CollectiveReplicaLauncher":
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
        splits: Any = (),
        label: str = "",
        timeout: float = 0,
        problem: Any = "",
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
        splits: Any = (),
        label: str = "",
        timeout: float = 0,
    ) -> tf.Tensor:
        op = raw_ops.collective_strategy_reduce_scatter
        splits = tf.cast(splits, tf.int64)
        return self._launch(op, label, timeout, tensor=tensor, splits=splits, reduction=reduction)

    def exchange(self, message: tf.Tensor, label: str = "", timeout: float = 0) -> tf.Tensor:
        """Returns every replica's string. It stays in host memory on any transport."""
        return self._launch(raw_ops.collective_strategy_exchange, label, timeout, message=message)

    @staticmethod
    def exchange_now(
        launchers: Sequence["CollectiveReplicaLauncher"], message: bytes, label: str
    ) -> list[bytes]:
        """An eager `exchange` on all of a worker's replicas, without the cost of an op. All but
        the first send nothing."""
        lane = launchers[0]._ordering.thread_lane()
        try:
            return native._exchange([each._queue for each in launchers], message, lane, label)
        except native.Error as error:
            raise as_op_error(error) from None

    def batch_all_reduce(
        self, values: Sequence[Value], reduce_op: tf.distribute.ReduceOp, options: _tf.Options
    ) -> list[Value]:
        reduction = reduce_op.value.lower()
        # TensorFlow's mean of integers is a float.
        return self.reduce_all(values, reduction, options, integer_mean_is_float=True)

    def reduce_all(
        self,
        values: Sequence[Value],
        reduction: str,
        options: _tf.Options | None = None,
        integer_mean_is_float: bool = False,
    ) -> list[Value]:
        """Reduces dense tensors in packs, and IndexedSlices by gathering their rows."""
        timeout = (options and options.timeout_seconds) or 0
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
                [values[i] for i in pack],
                f"{batch}, from number {pack[0]}",
                "sum" if pack[0] in summed else reduction,
            )
            for pack in packs
        ]
        sparse.reverse()  # Embeddings are the first layers, so their gradients come last.

        with tf.device(self.device):
            for index in sparse:
                own = values[index]
                if reduction == "mean":  # Before the gather, there are fewer rows to divide.
                    own = tf.IndexedSlices(self.divide(own.values), own.indices, own.dense_shape)
                calls += _gathers_of(own, f"{batch}, slices of number {index}")
            outputs = iter(self.make_calls(calls, timeout))
            for pack in packs:
                for index, tensor in zip(pack, next(outputs), strict=True):
                    results[index] = self.divide(tensor) if index in summed else tensor
            for index in sparse:
                [rows], [indices] = next(outputs), next(outputs)
                results[index] = tf.IndexedSlices(rows, indices, values[index].dense_shape)
        return results

    def bytes_per_pack(self, options: _tf.Options | None) -> int:
        return (options and options.bytes_per_pack) or self._bytes_per_pack

    def make_calls(self, calls: Sequence[batches.Call], timeout: float) -> list[list[tf.Tensor]]:
        """Returns each call's results. On NCCL they overlap the work that later ones wait for."""
        can_overlap = self._on_gpu and len(calls) > 1 and self._ordering.chain() is not None
        if can_overlap and all(map(self._goes_to_nccl, calls)):
            return batches.start_then_await(self._launch, calls, timeout)
        return [
            self.all_reduce(tensors, reduction, label, timeout)
            if reduction
            else [self.all_gather(tensors[0], 0, label, timeout)[0]]
            for tensors, label, reduction in calls
        ]

    def _goes_to_nccl(self, call: batches.Call) -> bool:
        return call.tensors[0].dtype != tf.string and not self._has_nothing_to_send(call.tensors[0])

    def place(self) -> tuple[Any, Any]:
        """The rank and the size, as numbers or tensors."""
        return self.rank, self.size

    def divide(self, tensor: tf.Tensor) -> tf.Tensor:
        """By the number of replicas."""
        return tensor / tf.cast(self.place()[1], tensor.dtype)

    def all_gather_slices(
        self, slices: tf.IndexedSlices, label: str = "", timeout: float = 0
    ) -> tf.IndexedSlices:
        """Keeps repeated rows apart, as one device would: Adam tells the difference."""
        [rows], [indices] = self.make_calls(_gathers_of(slices, label), timeout)
        return tf.IndexedSlices(rows, indices, slices.dense_shape)

    @property
    def has_ended(self) -> bool:
        """Whether a fault has made every later collective fail."""
        return self._queue.has_ended

    def abort(self, reason: str) -> None:
        self._queue.abort(reason)

    def _has_nothing_to_send(self, tensor: tf.Tensor) -> bool:
        return self.size == 1 and (tensor.dtype.is_floating or tensor.dtype.is_integer)

    @keeping_error_types
    def _launch(self, op: Callable[..., Any], label: str, timeout: float, **arguments: Any) -> Any:
        """Returns the op's results, without its `done`."""
        _tf.values_util.mark_as_unsaveable()
        token = self._ordering.token()
        token._queue = (
            self._queue
        )  # A traced function holds the token, and so keeps the queue running.
        if self._local_replicas > 1 and is_for_xla():
            self._require_thread_each()
        attributes = self._attributes(op.__name__.removeprefix("collective_strategy_"), label)
        lane, chain = self._ordering.lane(), self._ordering.chain()
        if chain:
            order = chain.next_arguments(attributes["name"])
        else:
            order = {"token": token, "path": constant_path()}
        if self._sees_gpus and tf.executing_eagerly():
            op = functools.partial(run_in_isolation, op, self._op_device)
        with tf.device(self._op_device):
            *results, done = op(
                **order,
                lane=lane,
                queue=self._queue.key,
                label=label,
                timeout_seconds=timeout,
                **attributes,
                **arguments,
            )
        if chain:
            chain.follow(done)
        if not tf.executing_eagerly():
            never_auto_cluster(done.op)
        return tuple(results) if results[1:] else results[0]

    def _require_thread_each(self) -> None:
        """A compiled function keeps its thread while it waits for the other replicas."""
        asked = tf.config.threading.get_inter_op_parallelism_threads()
        threads = asked or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0)
        threads = threads or len(os.sched_getaffinity(0))
        if threads < self._local_replicas:
            raise RuntimeError(
                f"Under XLA, this worker's {self._local_replicas} replicas need a thread each, but "
                f"TensorFlow has {max(threads, 1)}. Call tf.config.threading."
                f"set_inter_op_parallelism_threads({self._local_replicas}) at the program's start."
            )

    def _attributes(self, operation: str, label: str) -> dict[str, Any]:
        return {"group_size": self.size, "name": op_name(f"{operation} {label}")}


def _gathers_of(slices: tf.IndexedSlices, label: str) -> list[batches.Call]:
    if hasattr(slices.dense_shape, "_of_sharded_table"):
        raise ValueError(
            "The gradient of a sharded table is not all-reduced. Pass it as it is to a Keras 3 "
            "optimizer or to the table's scatter_sub, which send each row to its owner."
        )
    return [batches.Call([slices.values], label), batches.Call([slices.indices], label)]


def op_name(text: str) -> str:
    """What the TensorFlow profiler shows."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


@atexit.register
def _say_goodbye() -> None:
    """Ends the queues' threads while TensorFlow is still whole, after saying why."""
    native._leave_jobs()
    for launcher in list(_launchers.values()):
        launcher._queue.close()
