"""Gathers the state of something that is trained in steps, for a worker that lacks it."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from collective_strategy.distribute.handover import Variables
from collective_strategy.partition import PartitionedFunction
from collective_strategy.partition.agreement import Draws
from collective_strategy.partition.function import TraceKey
from collective_strategy.partition.tracer import Signature

Traces = dict[str, list[Signature]]


class _Exported(NamedTuple):
    traces: Traces
    variables: list[np.ndarray]
    also_used: list[np.ndarray]
    draws: dict[str, dict[TraceKey, Draws]]


class Trainee:
    """The `Keeper` of some steps, of all that they use, and of any variables besides."""

    def functions(self) -> Mapping[str, PartitionedFunction]:
        """Returns the steps that exist so far, by name."""
        raise NotImplementedError

    def variables(self) -> list[tf.Variable]:
        """Returns those that count whether or not a step uses them."""
        return []

    def traces(self) -> Traces:
        """Returns what each step has been traced for. Any thread may call it."""
        return {name: list(each.tracer.signatures) for name, each in self.functions().items()}

    def rehearse(self, traces: Traces) -> None:
        """Traces the steps as another worker has, which also builds whatever they build."""
        for name, signatures in traces.items():
            self.functions()[name].tracer.rehearse(signatures)

    def export(self) -> object:
        draws = {name: each.draws() for name, each in self.functions().items()}
        values = Variables(self.variables()).export(), self._also_used().export()
        return _Exported(self.traces(), *values, draws)

    def load(self, exported: object) -> None:
        traces, variables, also_used, draws = cast(_Exported, exported)
        self.rehearse(traces)
        Variables(self.variables()).load(variables)
        # One worker's summaries may use more. A step compares its variables anyway when planned.
        if (others := self._also_used()).fits(also_used):
            others.load(also_used)
        for name, function in self.functions().items():
            function.take_draws(draws.get(name, {}))

    def _also_used(self) -> Variables:
        own = set(map(id, self.variables()))
        functions = (each for _, each in sorted(self.functions().items()))
        used = {id(x): x for each in functions for x in each.tracer.variables() if id(x) not in own}
        return Variables(list(used.values()))
