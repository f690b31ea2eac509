"""Makes a pipeline give the same order on every worker, without anything being sent."""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.distribute.input.pipeline.caches import CACHES
from collective_strategy.distribute.input.pipeline.stages import AttrValue, Stage

# For each generator its two seeds, and how many numbers it has drawn.
States: TypeAlias = list[list[int]]

_WITH_GENERATOR = ("ShuffleDatasetV3", "ShuffleAndRepeatDatasetV2", "RandomDatasetV2")


def made_repeatable(stage: Stage) -> Stage:
    """Returns the stage with an order that `Shuffles` alone decide, and not timing or chance."""
    if "deterministic" in stage.attrs:
        return stage.with_attrs(deterministic=AttrValue(s=b"true"))
    if stage.op == "RandomDataset" and not any(map(int, stage.tensors)):  # It has no seeds.
        seed, seed2 = stage.inputs
        generator, _ = tf.raw_ops.AnonymousSeedGenerator(seed=seed, seed2=seed2, reshuffle=True)
        attrs = {**stage.attrs, "rerandomize_each_iteration": AttrValue(b=True)}
        return Stage("RandomDatasetV2", (seed, seed2, generator), attrs)
    return stage


class Shuffles:
    """The seed generators of a pipeline, from which each pass over the data takes its order.

    Attributes:
        fixed: The numbers of those that give the same order in every pass.
        cached: The numbers of those that come before a cache.
    """

    def __init__(self, last: Stage | None) -> None:
        stages = [each for each in last.walk() if each.op in _WITH_GENERATOR] if last else []
        self._generators = [each.inputs[-1] for each in stages]
        caches = [each for each in last.walk() if each.op in CACHES] if last else []
        before_a_cache = {stage for each in caches for stage in each.walk()}
        self.cached = [number for number, each in enumerate(stages) if each in before_a_cache]
        self.fixed = [
            number
            for number, each in enumerate(stages)
            if not each.attrs.get("reshuffle_each_iteration", AttrValue(b=True)).b
        ]

    def __len__(self) -> int:
        return len(self._generators)

    def read(self) -> States:
        return self._replace([[]] * len(self))

    def write(self, states: States) -> None:
        self._replace(states)

    def _replace(self, states: Sequence[Sequence[int]]) -> States:
        with tf.device(HOST):
            return [
                raw_ops.collective_strategy_shuffle_state(generator, state).numpy().tolist()
                for generator, state in zip(self._generators, states, strict=True)
            ]
