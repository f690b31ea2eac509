"""Keeps what is needed to read a distributed dataset again, from any step of any pass."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.input.elements import Source
from collective_strategy.distribute.input.pipeline.counters import Counters
from collective_strategy.distribute.input.pipeline.shuffles import Shuffles, States


class Replay(NamedTuple):
    """What is known about going through a dataset again.

    Attributes:
        units: Has as many elements, and loads as little as it can.
        is_harmless: Reading `units` is cheap, and changes no state but that of the shuffles.
        must_finish: Later passes depend on this one's having been read to its end.
        is_by_chance: Unseeded draws choose the rows, so no pass can be repeated.
        has_hidden_state: It runs code, such as a generator's, that may not do the same again.
    """

    units: tf.data.Dataset | None = None
    is_harmless: bool = False
    must_finish: bool = False
    is_by_chance: bool = False
    has_hidden_state: bool = False


class Feed:
    """Stands behind a distributed dataset, and begins a `Pass` for each of its iterators.

    Args:
        batches: The user's dataset. It owns the shuffles' generators, so it must stay alive.
        source: Returns the source without its first so many steps, which it does not load.
        replay: Is called when an iterator first has to skip, or is saved.
        syncs_shuffles: Whether all workers have the same shuffles, and take rank 0's state.

    Attributes:
        first: The source from its first step on.
        length: The number of this worker's batches, as `cardinality` gives it.
        is_trusted: Whether a sample has shown that the workers load from the same data.
        counters: The variables that the pipeline changes. Only an elastic job looks for them.
        replan: In an elastic job, returns the feed for the workers that there are now.
    """

    counters = Counters()
    replan: Callable[[], "Feed"]

    def __init__(
        self,
        group: Group,
        batches: tf.data.Dataset,
        source: Callable[[int], Source],
        shuffles: Shuffles | None = None,
        replay: Callable[[], Replay] = Replay,
        syncs_shuffles: bool = False,
    ) -> None:
        self.group, self.batches, self.source = group, batches, source
        self.shuffles = Shuffles(None) if shuffles is None else shuffles
        self.first, self.replay = source(0), functools.cache(replay)
        self.length = int(batches.cardinality())
        self.is_trusted = False
        self._syncs_shuffles = syncs_shuffles
        self._at_last_start: States = []
        self._cached_from: dict[int, list[int]] = {}

    def begin(self) -> "Pass":
        """Returns the next pass. It must be called just before its iterator is made."""
        states = self.shuffles.read()
        if self._syncs_shuffles:  # One worker may have looked at the dataset in between.
            states = from_each_worker(self.group, states, "the start of a pass over a dataset")[0]
            self.shuffles.write(states)
        for number in self.shuffles.cached if self._at_last_start else ():
            if states[number] != self._at_last_start[number]:
                self._cached_from[number] = self._at_last_start[number]
        return Pass(self, states)

    def note_start(self, states: States) -> None:
        """Records the shuffles' states at the start of the last pass that was read."""
        self._at_last_start = states

    def renewed(self) -> "Feed":
        """Returns the feed that takes this one's place. All workers must call it."""
        feed = self.replan()
        feed._at_last_start, feed._cached_from = self._at_last_start, self._cached_from
        return feed

    def states_to_save(self, at_start: States) -> States:
        """Returns the states with which a new process would repeat a pass.

        A pass that reads a complete cache draws nothing from the shuffles before it. The new
        process has to fill that cache, and in the order that it has here.
        """
        now = self.shuffles.read()
        return [
            self._cached_from.get(number, state) if state == now[number] else state
            for number, state in enumerate(at_start)
        ]


class Pass:
    """One iterator's run through the data, in the order that `states` decide.

    Attributes:
        must_open: Whether `open` has to be called before the first step, even with none to skip.
    """

    must_open = False

    def __init__(self, feed: Feed, states: States) -> None:
        self.feed, self.states = feed, states

    @property
    def can_reopen(self) -> bool:
        """Whether a second `open` would give the same batches."""
        replay = self.feed.replay()
        return not (replay.has_hidden_state or replay.is_by_chance)

    def open(self, skip: int) -> Source:
        """Returns the source from step `skip` on. Its iterator must be made at once."""
        self._rewind()
        return self.feed.source(skip) if skip else self.feed.first

    def count_steps(self) -> Iterator[object] | None:
        """Returns an iterator over as many items as the pass has steps, which loads nothing.

        It is None if there is no such way, or if it would change what `open` gives.
        """
        return self._units() if self.feed.replay().is_harmless else None

    def rehearse(self) -> bool:
        """Leaves the pipeline's state as this pass would, loading nothing. Returns if it could."""
        if self.feed.replay().units is None:
            return False
        for _ in self._units():
            if not self.feed.replay().must_finish:  # A shuffle draws its seeds as the pass begins.
                break
        return True

    def _units(self) -> Iterator[object]:
        self._rewind()
        return iter(cast(tf.data.Dataset, self.feed.replay().units))

    def _rewind(self) -> None:
        self.feed.shuffles.write(self.states)
        self.feed.note_start(self.states)
