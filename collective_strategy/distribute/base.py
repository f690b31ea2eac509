"""Declares the part of CollectiveStrategy that the layers below it may rely on."""

from typing import TYPE_CHECKING

import tensorflow as tf

from collective_strategy.cross_device import Group

if TYPE_CHECKING:
    from collective_strategy.distribute.extended import CollectiveExtended


class GroupStrategy(tf.distribute.Strategy):
    """A strategy whose replicas are those of a `Group`."""

    extended: "CollectiveExtended"

    @property
    def group(self) -> Group:
        """All replicas of the job, for collectives on tensors and for subgroups."""
        return self.extended.group

    @property
    def rank(self) -> int:
        """This worker's number in the job, from 0."""
        return self.group.worker

    @property
    def num_workers(self) -> int:
        """The number of processes in the job."""
        return self.group.num_workers
