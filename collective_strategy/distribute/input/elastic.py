"""The distributed dataset of an elastic job, whose iterators go on with other workers.

When the workers change, an iterator is made anew at the same step, for the new shares. Where that
would give other rows, as for a Python generator, every worker loads whole batches anyway. The
iterator then stays, and only the cutting changes.
"""

import warnings
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import Regrouper, from_survivors
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.input import elements
from collective_strategy.distribute.input.agreement import Agreement, Step
from collective_strategy.distribute.input.disposal import dispose
from collective_strategy.distribute.input.elements import Delivery, Element, Sharing
from collective_strategy.distribute.input.feeds import Feed, Pass
from collective_strategy.distribute.input.pipeline.shuffles import States
from collective_strategy.distribute.input.shared_batches import (
    SharedBatches,
    SharedBatchIterator,
    new_cells,
)
from collective_strategy.distribute.input.staging import stage
from collective_strategy.logs import ParityWarning

_DRAFT = -1  # The generation of a feed that the workers have not yet planned together.
_STOPPING_SECONDS = 0.2
_OTHER_BATCHES = (
    "Rank 0 was lost, and the workers' batches have been found to differ. So those from here on "
    "are not the ones of an unbroken run. Seed what chooses or changes the rows. A worker that has "
    "joined later also lacks what callbacks did to the data before that."
)


class Origin(NamedTuple):
    """What decides the batches of a pass, as it begins."""

    shuffles: States
    counters: States  # The values of the variables that the pipeline changes.


class ElasticBatches(SharedBatches):
    """Plans its feed with whichever workers there are when it is first read, and anew with others.

    Attributes:
        origin: That of the first pass.
        has_differed: Whether rank 0 has had to send its batch, because another worker's differed.
    """

    _feed: Feed

    def __init__(self, regrouper: Regrouper, draft: Feed, delivery: Delivery) -> None:
        super().__init__(regrouper.group, draft.first, draft)
        self.regrouper, self.delivery = regrouper, delivery
        self.origin: Origin | None = None
        self.has_differed = False
        self._generation, self._leader = _DRAFT, regrouper.member.peers[:1]

    def note_workers(self) -> None:
        """Warns if the batches are now those of another rank 0, and that matters."""
        before, self._leader = self._leader, self.regrouper.member.peers[:1]
        if self.has_differed and before not in ((), self._leader):
            warnings.warn(_OTHER_BATCHES, ParityWarning, stacklevel=1)

    @property
    def feed(self) -> Feed:
        return self._feed

    def current_feed(self) -> Feed:
        """Returns the feed for the workers that there are now. All of them must call it."""
        if self._generation != self.regrouper.generation:
            with tf.init_scope(), tf.device(HOST), self.regrouper.unprotected():
                self._feed = self._feed.renewed()
            self._source, self._layout = self._feed.first
            self._generation = self.regrouper.generation
        return self._feed

    def rewind_to(self, origin: Origin) -> None:
        """Makes the next pass the one that has this origin, unless it is of another dataset."""
        if _fits(origin, _now(self._feed)):
            self._feed.shuffles.write(origin.shuffles)
            self._feed.counters.write(origin.counters)

    def _components(self) -> tuple[tf.data.Dataset, ...]:
        return (self.current_feed().first.dataset,)

    def __iter__(self) -> SharedBatchIterator:
        if not tf.executing_eagerly():
            self.current_feed()
            return super().__iter__()
        with tf.device(HOST):
            label = "the start of a pass over a dataset"
            self.rewind_to(Origin(*from_survivors(self._group, _now(self._feed), label)[0]))
            origin = _now(self._feed)
            self.origin = self.origin or origin
            iterator = ElasticIterator(self, self._feed.begin(), origin, self._generation)
        iterator.unread = self.own_length or self._feed.length
        return iterator


class ElasticIterator(SharedBatchIterator):
    """Can read its last step again, or skip it, after the workers have changed."""

    current_pass: Pass

    def __init__(self, batches: ElasticBatches, own: Pass, origin: Origin, generation: int) -> None:
        dataset, layout = own.feed.first
        group = batches.regrouper.group
        super().__init__(group, layout, iter(dataset), new_cells(layout, own.feed))
        self.current_pass, self._batches, self._generation = own, batches, generation
        self._counters = origin.counters
        self._taken = 0  # The step that the source gives next.
        self._last: Element | None = None
        self._is_recut = False

    @property
    def position(self) -> int:
        """The number of steps before the next. It may be set only as the workers change."""
        return self._steps

    @position.setter
    def position(self, steps: int) -> None:
        self._steps = steps

    @property
    def origin(self) -> Origin:
        current = self.current_pass
        return Origin(current.feed.states_to_save(current.states), self._counters)

    def take_origin(self, origin: Origin) -> None:
        """Makes this the pass of another worker, unless it is of another dataset."""
        if _fits(origin, Origin(self.current_pass.states, self._counters)):
            self.current_pass.states, self._counters = origin
            self.current_pass.feed.note_start(origin.shuffles)

    @property
    def must_be_read(self) -> bool:
        """Whether the only way to a step is to load all those before it."""
        return not self.current_pass.can_reopen

    def pass_over(self, count: int, reading: bool) -> None:
        """Moves a newcomer past some steps, which it loads if `reading`. It is alone meanwhile."""
        for _ in range(count):
            if reading:
                self.read()
            else:
                self._steps += 1

    def read(self, note: bytes = b"") -> Step | None:
        step = super().read(note)
        self._batches.has_differed |= self._agreement.has_differed
        return step

    def _read_own(self) -> Element | None:
        while self._taken <= self._steps:
            if not (element := super()._read_own()):
                return None
            self._last, self._taken = element, self._taken + 1
        if not (self._is_recut and self._last):
            return self._last
        element = elements.whole_element(self._group, self._last.batch)
        if not self._layout.is_staged:
            return element
        rows = map(stage, element.rows, self._group.devices, self._layout.rows)
        return element._replace(rows=tuple(rows))

    def _begin(self) -> None:
        regrouper = self._batches.regrouper
        if self._has_begun and self._generation == regrouper.generation:
            return
        with tf.init_scope(), tf.device(HOST), regrouper.unprotected():
            if self._generation != regrouper.generation:
                self._renew()
                self._generation = regrouper.generation
            else:
                super()._begin()
                self._taken = self._steps

    def _renew(self) -> None:
        """Has all workers go on with their sources, or all make new ones."""
        can_go_on = self._last is not None and self._layout.sharing == Sharing.WHOLE
        own = can_go_on, can_go_on and self.must_be_read, self.origin
        can, must, origins = zip(*from_each_worker(self._group, own, "the input"), strict=True)
        self._batches.note_workers()
        if all(can) and any(must):
            return self._cut_anew()
        self._stop_source()
        self.current_pass.feed = self._batches.current_feed()
        self.take_origin(Origin(*origins[0]))
        self.current_pass.feed.counters.write(self._counters)
        self._open_at(self._steps)
        self._has_begun, self._taken, self._is_recut = True, self._steps, False
        if (length := self._batches.own_length or self.current_pass.feed.length) > self._steps:
            self.unread = length - self._steps
        return None

    def _cut_anew(self) -> None:
        batches, delivery = self.current_pass.feed.batches, self._batches.delivery
        layout = elements.of_whole_batches(self._group, batches, delivery).layout
        self._layout = layout._replace(differs_by_chance=self._layout.differs_by_chance)
        self._agreement, self._is_recut = Agreement(self._group, self._layout), True

    def _stop_source(self) -> None:
        """Ends the pipeline, which would go on drawing from the shuffles, or holding a cache."""
        holder: list[object] = [self._source]
        self._source, self._last, self.unread = None, None, tf.data.UNKNOWN_CARDINALITY
        if not self.current_pass.feed.replay().must_finish:
            dispose(holder, _STOPPING_SECONDS)

    def _components(self) -> tuple[tf.data.Iterator | tf.Tensor, ...]:
        components = super()._components()
        if self._is_recut:
            raise NotImplementedError(
                "The workers have changed during this pass, so a tf.function cannot read the rest "
                "of it. Call `next` outside the function, or use `strategy.run_steps`."
            )
        return components

    def deserialize(self, string_value: str) -> None:
        self._begin()
        super().deserialize(string_value)
        self._taken, self._last = self._steps, None


def _now(feed: Feed) -> Origin:
    return Origin(feed.shuffles.read(), feed.counters.read())


def _fits(one: Origin, other: Origin) -> bool:
    return all(list(map(len, a)) == list(map(len, b)) for a, b in zip(one, other, strict=True))
