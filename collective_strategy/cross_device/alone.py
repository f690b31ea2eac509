"""The launcher of a replica that is a group by itself."""

import tensorflow as tf

from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher
from collective_strategy.cross_device.values import TensorLike


class LoneLauncher(CollectiveReplicaLauncher):
    """Has no communicator. Each collective returns its input, as an op that has a gradient.

    Args:
        member: The same replica's launcher in a larger group.
    """

    rank, size, instance_key, has_ended = 0, 1, 0, False
    communicator, fault, has_queue = None, None, False

    def __init__(self, member: CollectiveReplicaLauncher) -> None:
        self._find_device = member._find_device
        self.settings, self.transport = member.settings, member.transport
        self.worker, self.workers = member.worker, (member.worker,)
        self.group_key = f"{member.group_key}.{member.rank} alone"
        self._on_gpu = False

    def broadcast(
        self, tensor: tf.Tensor, root: int = 0, label: str = "", timeout: float = 0
    ) -> tf.Tensor:
        return tf.identity(tensor)

    def all_to_all(
        self,
        tensor: tf.Tensor,
        splits: TensorLike = (),
        label: str = "",
        timeout: float = 0,
        problem: TensorLike = "",
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self.all_gather(tensor, 0)

    def reduce_scatter(
        self,
        tensor: tf.Tensor,
        reduction: str,
        splits: TensorLike = (),
        label: str = "",
        timeout: float = 0,
    ) -> tf.Tensor:
        return tf.identity(tensor)

    def exchange(self, message: tf.Tensor, label: str = "", timeout: float = 0) -> tf.Tensor:
        return message[None]

    def place(self) -> tuple[int, int]:
        return 0, 1

    def abort(self, reason: str) -> None:
        """Nobody waits for it."""

    def close(self) -> None:
        """It holds nothing."""

    def _has_nothing_to_send(self, tensor: tf.Tensor) -> bool:
        return True
