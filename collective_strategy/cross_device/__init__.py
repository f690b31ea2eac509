"""Collectives between replicas, as TensorFlow ops over the native communicator.

A `Group` has a `CollectiveReplicaLauncher` for each replica of this worker. The functions in
workers.py are for what the workers tell each other from Python.
"""

from collective_strategy.cross_device import derivatives
from collective_strategy.cross_device import main_lanes as _main_lanes  # noqa: F401
from collective_strategy.cross_device.forming import form_group
from collective_strategy.cross_device.group import Group
from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher

__all__ = ["CollectiveReplicaLauncher", "Group", "derivatives", "form_group"]
