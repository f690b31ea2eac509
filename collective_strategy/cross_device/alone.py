"""The collectives of a job with one replica, for a thread that acts as if it were all there is."""

import tensorflow as tf

from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher
from collective_strategy.cross_device.ops import CollectiveCrossDeviceOps
from collective_strategy.gradients.codec import Recipe


class LoneLauncher(CollectiveReplicaLauncher):
    """Has no communicator. Each collective returns its input, as an op that has a gradient."""

    has_ended = False

    def __init__(self, device: str) -> None:
        self.device, self.rank, self.size = device, 0, 1
        self._on_gpu, self._bytes_per_pack = False, 1

    def broadcast(
        self, tensor: tf.Tensor, root: int = 0, label: str = "", timeout: float = 0
    ) -> tf.Tensor:
        return tf.identity(tensor)

    def exchange(self, message: tf.Tensor, label: str = "", timeout: float = 0) -> tf.Tensor:
        return message[None]

    def _has_nothing_to_send(self, tensor: tf.Tensor) -> bool:
        return True


class LoneOps(CollectiveCrossDeviceOps):
    def __init__(self, job: CollectiveCrossDeviceOps) -> None:
        tf.distribute.CrossDeviceOps.__init__(self)
        self.devices = job.devices[:1]
        self.num_workers = self.num_replicas = 1
        self.first_replica = 0
        self.transport, self.options, self.recipe = job.transport, job.options, Recipe()
        self.launchers = [LoneLauncher(job.devices[0])]

    def exchange_now(self, message: bytes, label: str) -> list[bytes]:
        return [message]
