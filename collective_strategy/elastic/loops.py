"""Runs a step of the user's own over a dataset, as `fit` runs a model's."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import cast

import tensorflow as tf

from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input.global_batch import read_batch
from collective_strategy.elastic.joining import CallHasEndedError, JoinableCall
from collective_strategy.elastic.journal import Journal, journal_of
from collective_strategy.elastic.steps import take_step
from collective_strategy.elastic.trainee import Trainee
from collective_strategy.partition import PartitionedFunction

_NAME = "`run_steps`"
_Steps = Iterator[tuple[int, Nest]]


class Loop(Trainee):
    """Holds the traces of one step. See `CollectiveStrategy.run_steps`."""

    def __init__(self, strategy: GroupStrategy, step: Callable[[Nest], Nest]) -> None:
        autograph = tf.__internal__.autograph
        converted = autograph.tf_convert(step, autograph.control_status_ctx())
        self._strategy = strategy
        self._function = PartitionedFunction(strategy, converted, is_compiled=False)

    def functions(self) -> Mapping[str, PartitionedFunction]:
        return {"step": self._function}

    def run(self, dataset: tf.distribute.DistributedDataset) -> _Steps:
        """Yields the number and the result of each step of one pass."""
        group = self._strategy.group
        if not (journal := journal_of(group)):
            iterator = iter(dataset)
            batches = iter(lambda: read_batch(group, iterator), None)
            yield from enumerate(map(self._function, batches))
        elif not journal.is_at_top:
            yield from self._elastic_steps(journal, iter(dataset), None)
        else:
            yield from self._joinably(journal, dataset)

    def _joinably(self, journal: Journal, dataset: tf.distribute.DistributedDataset) -> _Steps:
        journal.note(self)
        if not journal.is_behind or journal.reach(_NAME):
            with contextlib.suppress(CallHasEndedError), journal.call(_NAME, self, True) as last:
                for last[0] in self._elastic_steps(journal, iter(dataset), JoinableCall(journal)):
                    yield cast(tuple[int, Nest], last[0])
                return
        # The code after the loop may use its variables.
        if last_step := journal.skip(_NAME, self):
            with journal.unrecorded():
                yield cast(tuple[int, Nest], last_step)

    def _elastic_steps(
        self, journal: Journal, iterator: Iterator[Nest], call: JoinableCall | None
    ) -> _Steps:
        regrouper = journal.regrouper
        for number in itertools.count():
            if call and not call.begin_round(iterator, 1):
                continue
            results = take_step(regrouper, iterator, self._function, self, admits=bool(call))
            regrouper.vote()
            if not results:
                return
            yield number, results[0]
