"""Lets newcomers enter a call that trains, at the start of one of its rounds.

A *round* is what the call does between two callbacks: one step, or with Keras's
`steps_per_execution` several. A newcomer runs the call too, but passes over its rounds until it is
where the job is. The others train meanwhile, and stop only to hand over their state.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from collective_strategy.cluster.elastic.records import Roster
from collective_strategy.cross_device.regrouping import Keeper
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input.elastic import ElasticIterator, Origin
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.elastic.journal import Journal

_NEAR_SECONDS = 0.5  # A newcomer that has caught up so quickly is ready.


class CallHasEndedError(BaseException):
    """The job has left the call that this newcomer is in. No handler of users' is to catch it."""


class Course(NamedTuple):
    """How far a call has got.

    Attributes:
        arguments, start: Those of the `JoinableCall`.
        round: The number of the last that has begun.
        ends: The rounds that found the data at its end.
        origin: That of the first round's pass over the data.
        must_be_read: Whether a newcomer has to load the batches that it passes over.
    """

    arguments: object = None
    start: object = None
    round: int = -1
    ends: frozenset[int] = frozenset()
    origin: Origin | None = None
    must_be_read: bool = False


class JoinableCall:
    """Counts the rounds of one call, and takes a newcomer through those that it has missed.

    Attributes:
        arguments: What the job was given, which a newcomer has to go by.
        start: Whatever a newcomer must know before the first round, such as its epoch.
        guest: The call's own state, such as that of its callbacks.
        before_entering: Is called on a newcomer when it has got to where the others wait for it.
        starts_over: Whether all begin the call again when a newcomer enters, which then has no
            rounds to pass over.
    """

    def __init__(
        self, journal: Journal, arguments: object = None, starts_over: bool = False
    ) -> None:
        self.journal, self.starts_over = journal, starts_over
        given = self._seen if journal.is_behind else Course(arguments)
        self.arguments, self.start = given.arguments, given.start
        self.guest: Keeper | None = None
        self.before_entering: Callable[[], None] = lambda: None
        self._round, self._ends = -1, frozenset[int]()
        self._iterator: ElasticIterator | None = None
        self._origin: Origin | None = None
        self._offer: Roster | None = None
        self._looked, self._lag = time.monotonic(), math.inf
        journal.running = self

    def begin_round(self, iterator: Iterator[Nest], steps: int) -> bool:
        """Returns whether to take the round's steps, which a newcomer may have passed over.

        Raises:
            StopIteration: On a newcomer, if the job found the data at its end here.
            CallHasEndedError: On a newcomer that is too late.
        """
        source = on_host(iterator)
        self._iterator = source if isinstance(source, ElasticIterator) else None
        if self.journal.is_behind and self._round < 0:
            self.journal.rehearse()
        if self._iterator and self._round < 0:
            if self.journal.is_behind and (origin := self._seen.origin):
                self._iterator.take_origin(origin)
            self._origin = self._iterator.origin
        self._round += 1
        while self.journal.is_behind:
            if self._round == self._seen.round:
                self._approach()
            elif self._round > self._seen.round:  # A new rank 0 is still one round behind.
                self._offer = None
                self.journal.regrouper.member.withdraw()
                time.sleep(_NEAR_SECONDS)
                self._look()
            elif self._round in self._seen.ends:
                self._pass_over(1)
                self.note_end_of_data()
                raise StopIteration
            else:
                self._pass_over(steps)
                return False
        return True

    def note_end_of_data(self) -> None:
        self._ends |= {self._round}

    def enter_at_start(self) -> None:
        """Takes a newcomer into a call that `starts_over`."""
        self.journal.rehearse()
        while self.journal.is_behind:
            self._approach()

    @property
    def _seen(self) -> Course:
        return cast(Course, self.journal.course)

    def _pass_over(self, steps: int) -> None:
        assert self._iterator
        self._iterator.pass_over(steps, self._seen.must_be_read)

    def _approach(self) -> None:
        """Takes the next move of a newcomer that is where it last heard the job to be."""
        regrouper = self.journal.regrouper
        if offer := self._offer:
            self._offer = None
            self.before_entering()
            regrouper.enter(offer)
            return
        lag, last_lag = time.monotonic() - self._looked, self._lag
        self._looked, self._lag = time.monotonic(), lag
        if lag < _NEAR_SECONDS or lag > last_lag:  # It would get no nearer.
            self._offer = regrouper.member.await_offer(self._look)
        try:
            self._look()  # With an offer out, rank 0 stands still.
        except CallHasEndedError:
            regrouper.member.withdraw()
            raise
        self.journal.rehearse()

    def _look(self) -> None:
        if not self.journal.look():
            raise CallHasEndedError

    # For newcomers

    def course(self) -> Course | None:
        if self.starts_over:
            return Course(self.arguments)
        number, ends, iterator = self._round, self._ends, self._iterator
        if not iterator or number < 0:
            return None
        return Course(self.arguments, self.start, number, ends, self._origin, iterator.must_be_read)

    def export(self) -> object:
        iterator = None if self.starts_over else self._iterator
        place = iterator and (self._round, iterator.position, iterator.origin)
        return place, self.guest and self.guest.export()

    def load(self, exported: object) -> None:
        place, guest = cast(tuple[tuple[int, int, Origin] | None, object], exported)
        if place and self._iterator:
            number, self._iterator.position, origin = place
            assert number == self._round, f"The job is in round {number}, not {self._round}."
            self._iterator.take_origin(origin)
        if self.guest:
            self.guest.load(guest)
