"""Copies the values of variables from one worker of an elastic job to another."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import tensorflow as tf

from collective_strategy.distribute.mirrored import LikePlainVariable, MirroredVariable
from collective_strategy.distribute.sync_on_read import SyncOnReadVariable


class Variables:
    """The `Keeper` of some variables. It leaves out those of which each worker has only a part."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        whole = MirroredVariable | SyncOnReadVariable
        self._variables = [
            each
            for each in variables
            if isinstance(each, whole) or not isinstance(each, LikePlainVariable)
        ]

    def export(self) -> list[np.ndarray]:
        return [np.asarray(_source(each).numpy()) for each in self._variables]

    def fits(self, values: Sequence[np.ndarray]) -> bool:
        """Whether the values are of variables like these."""
        return len(values) == len(self._variables) and all(
            each.shape.is_compatible_with(value.shape)
            for each, value in zip(self._variables, values, strict=True)
        )

    def load(self, exported: object) -> None:
        values = cast(list[np.ndarray], exported)
        if not self.fits(values):
            raise ValueError(
                f"This worker cannot take over the job's state: its {len(self._variables)} "
                f"variables differ in number or shape from the others' {len(values)}. All workers "
                "must build the same model."
            )
        for variable, value in zip(self._variables, values, strict=True):
            if isinstance(variable, SyncOnReadVariable):
                variable.is_kept_on_first = True
                variable.take_whole(value)
                continue
            for copy in variable.values if isinstance(variable, MirroredVariable) else [variable]:
                with tf.device(copy.device):
                    copy.assign(value, read_value=False)


def _source(variable: tf.Variable) -> tf.Variable:
    if isinstance(variable, SyncOnReadVariable) and variable.spare is not None:
        return variable.spare
    return variable.values[0] if isinstance(variable, LikePlainVariable) else variable
