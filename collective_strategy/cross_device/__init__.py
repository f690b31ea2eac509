"""Collectives between replicas, as TensorFlow ops over the native communicator."""

from collective_strategy.compat import _tf
from collective_strategy.cross_device import derivatives
from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher
from collective_strategy.cross_device.ops import CollectiveCrossDeviceOps

__all__ = ["CollectiveCrossDeviceOps", "CollectiveReplicaLauncher", "derivatives"]

# As for TensorFlow's own code: there is nothing in this package for AutoGraph to convert.
_tf.autograph_config.CONVERSION_RULES += (_tf.autograph_config.DoNotConvert("collective_strategy"),)
