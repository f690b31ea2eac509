"""A process set's collectives as TensorFlow ops."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.launcher import op_name
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.devices.names import native_name

NOT_INITIALIZED = "Horovod has not been initialized; call hvd.init() first."

_given_name = contextvars.ContextVar("name", default="")


@contextlib.contextmanager
def named(name: str | None) -> Iterator[None]:
    """Gives the user's name to the collectives made inside."""
    token = _given_name.set(str(name or ""))
    try:
        yield
    finally:
        _given_name.reset(token)


def fact(what: str, if_missing: str = NOT_INITIALIZED, name: str | None = None) -> tf.Tensor:
    return raw_ops.collective_strategy_fact(fact=what, if_missing=if_missing, name=name)


class Launcher(CollectiveReplicaLauncher):
    """That of the global set outlives a shutdown, so that traced functions do too."""

    def __init__(self, communicator: native.Communicator, changeable: bool) -> None:
        super().__init__(communicator, _find_device(communicator.gpu))
        self._changeable = changeable

    def reopen(self, communicator: native.Communicator) -> None:
        self.rank, self.size = communicator.rank, communicator.size
        self._queue.reopen(communicator)

    def close(self) -> None:
        self._queue.close()

    def place(self) -> tuple[Any, Any]:
        traced = self._changeable and not tf.executing_eagerly()
        return (fact("rank"), fact("size 0")) if traced else super().place()

    def join(self) -> tf.Tensor:
        return self._launch(raw_ops.collective_strategy_join, "", 0)

    def _has_nothing_to_send(self, tensor: tf.Tensor) -> bool:
        return not self._changeable and super()._has_nothing_to_send(tensor)

    def _attributes(self, operation: str, label: str) -> dict[str, Any]:
        name = _given_name.get()
        return {
            "group_size": -1 if self._changeable else self.size,
            "given_name": name,
            "horovod": True,
            "name": op_name(f"{operation} {name or label}"),
        }


def _find_device(gpu: int | None) -> str:
    if gpu is None:
        return "/device:CPU:0"
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return "/device:GPU:0"  # The session's visible_device_list makes it so.
    for device in tf.config.list_logical_devices("GPU"):
        if native_name(device.name) == f"GPU:{gpu}":
            return str(device.name)
    raise ValueError(
        f"This worker communicates through GPU {gpu}, which TensorFlow has been told not to use. "
        "Pick the GPU by hvd.local_rank(), or give each worker its own CUDA_VISIBLE_DEVICES."
    )
