"""Makes the first Group of a job from its native communicators."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from collective_strategy import native
from collective_strategy.cluster import settings as environment
from collective_strategy.compat import _tf, patching
from collective_strategy.compat.patches import Occasion
from collective_strategy.cross_device import scatters
from collective_strategy.cross_device.alone import LoneLauncher
from collective_strategy.cross_device.group import Group
from collective_strategy.cross_device.launcher import (
    CollectiveReplicaLauncher,
    GroupSettings,
)


def form_group(
    communicators: Sequence[native.Communicator],
    find_device: Callable[[int], str],
    settings: GroupSettings,
) -> Group:
    """Returns the group of a job's replicas, and prepares TensorFlow for its collectives.

    Args:
        communicators: One for each replica of this worker.
        find_device: From such a replica's index, its device. It is not called before it is needed.
    """
    _exempt_from_autograph()
    patching.install(Occasion.GROUP)
    could_drift = communicators[0].size > 1 or settings.may_grow
    orders_scatters = could_drift and environment.orders_scatters()
    if orders_scatters:
        scatters.order_segment_reductions()

    def prepare_device(index: int) -> str:
        device = find_device(index)
        if orders_scatters:  # Only now is it known whether the program uses GPUs.
            scatters.order_scatters()
        return device

    settings = dataclasses.replace(settings, local_replicas=len(communicators))
    return Group(
        [
            CollectiveReplicaLauncher(each, functools.partial(prepare_device, index), settings)
            for index, each in enumerate(communicators)
        ]
    )


def first_replica_alone(group: Group) -> Group:
    """Returns a group of just this worker's first replica, whose collectives send nothing."""
    return Group([LoneLauncher(group.launchers[0])], group)


@functools.cache
def _exempt_from_autograph() -> None:
    """As for TensorFlow's own code: there is nothing in this package for AutoGraph to convert."""
    _tf.autograph_config.CONVERSION_RULES += (
        _tf.autograph_config.DoNotConvert("collective_strategy"),
    )
