"""Makes the op for one of a replica's collectives, with the inputs that keep it in order."""

import contextlib
import contextvars
import functools
import os
import re
from typing import TypeAlias

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import error_types
from collective_strategy.cross_device.eager_ops import Op, run_in_isolation
from collective_strategy.cross_device.ordering import Ordering, constant_path, is_for_xla
from collective_strategy.cross_device.sites import never_auto_cluster

Outputs: TypeAlias = tf.types.experimental.TensorLike  # A tensor, or a list or tuple of them.

_given_name = contextvars.ContextVar("name", default="")


def named(name: str | None) -> contextlib.AbstractContextManager[None]:
    """Gives the user's name to the collectives made inside. The replicas compare it."""
    return setting(_given_name, str(name or ""))


class OpBuilder:
    """Puts one replica's ops on its queue.

    Args:
        device: The replica's.
        reaches_gpu: Whether the transport takes GPU memory. If not, the ops run on the host, and
            TensorFlow copies their tensors.
        local_replicas: How many this worker has.
    """

    def __init__(
        self, queue: native._Queue, device: str, reaches_gpu: bool, local_replicas: int
    ) -> None:
        on_host = "GPU:" in device and not reaches_gpu
        self._device = _tf.device_util.get_host_for_device(device) if on_host else device
        self._queue, self._local_replicas = queue, local_replicas
        self._sees_gpus = bool(tf.config.get_visible_devices("GPU"))
        self.ordering = Ordering(self._device, shares_process=local_replicas > 1)

    def build(self, op: Op, label: str, timeout: float, **arguments: object) -> Outputs:
        """Adds or runs one op, and returns its results without its `done`."""
        _tf.values_util.mark_as_unsaveable()
        token = self.ordering.token()
        token._queue = self._queue  # A traced function holds the token, and so keeps the queue.
        if self._local_replicas > 1 and is_for_xla():
            self._require_thread_each()
        given_name = _given_name.get()
        name = _op_name(f"{op.__name__.removeprefix('collective_strategy_')} {given_name or label}")
        lane, chain = self.ordering.lane(), self.ordering.chain()
        order = chain.next_arguments(name) if chain else {"token": token, "path": constant_path()}
        if self._sees_gpus and tf.executing_eagerly():
            op = functools.partial(run_in_isolation, op, self._device)
        with tf.device(self._device):
            outputs = error_types.call_with_fields(
                op,
                **order,
                lane=lane,
                queue=self._queue.key,
                label=label,
                given_name=given_name,
                timeout_seconds=timeout,
                name=name,
                **arguments,
            )
        listed: list[tf.Tensor] = [outputs] if tf.is_tensor(outputs) else list(outputs)
        *results, done = listed
        if chain:
            chain.follow(done)
        if not tf.executing_eagerly():
            never_auto_cluster(done.op)
        return results[0] if len(results) == 1 else tuple(results)

    def _require_thread_each(self) -> None:
        """Checks TensorFlow's threads, of which a compiled function keeps one while it waits."""
        count = self._local_replicas
        asked = tf.config.threading.get_inter_op_parallelism_threads()
        threads = asked or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0)
        threads = threads or len(os.sched_getaffinity(0))
        if threads < count:
            raise RuntimeError(
                f"Under XLA, this worker's {count} replicas need a thread each, but "
                f"TensorFlow has {max(threads, 1)}. Call tf.config.threading."
                f"set_inter_op_parallelism_threads({count}) at the program's start."
            )


def _op_name(text: str) -> str:
    """Returns a valid name for an op, which TensorFlow's profiler shows."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
