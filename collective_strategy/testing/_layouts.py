"""Layouts such as "2x1", and how a worker sets up the devices and the strategy for one."""

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collective_strategy.strategy import CollectiveStrategy


class Layout(NamedTuple):
    """How many workers a test runs on, and how many devices each has. 0 means no strategy."""

    workers: int
    devices: int
    on_gpus: bool

    @classmethod
    def parse(cls, text: object) -> "Layout":
        """Reads "WORKERSxDEVICES", which may end in "gpu"."""
        if not isinstance(text, str):
            raise TypeError(f"A layout must be a string such as '2x1', not {text!r}.")
        match = re.fullmatch(r"([1-9]\d*)x(\d+)(gpu)?", text, re.ASCII)
        if not match:
            raise ValueError(
                f"{text!r} is not a layout. Write WORKERSxDEVICES with at least one worker: '2x1' "
                "is two workers with one CPU device each, '1x2gpu' is one worker with two GPUs, "
                "and '1x0' is one worker with no strategy."
            )
        return cls(int(match[1]), int(match[2]), bool(match[3]))

    @property
    def gpus_each(self) -> int:
        """How many GPUs each worker sees. One with no strategy still needs a GPU to run on."""
        return max(self.devices, 1) if self.on_gpus else 0

    def make_strategy(self) -> "CollectiveStrategy | None":
        """Returns a new strategy on this worker's devices. All workers must call it."""
        from collective_strategy.strategy import CollectiveStrategy

        kind = "GPU" if self.on_gpus else "CPU"
        devices = [f"{kind}:{index}" for index in range(self.devices)]
        return CollectiveStrategy(devices) if devices else None


def split_cpu(count: int) -> None:
    """Gives this process `count` CPU devices. It must come before TensorFlow's first op."""
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * count
    )
