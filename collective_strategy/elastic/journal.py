"""Lets a newcomer run the program from its top, without the others, up to where they are.

The veterans keep a journal of the calls that the program has made on all workers, with their
results. A newcomer reads it, and takes each result in place of making the call.
"""

import contextlib
import math
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar, cast

import cloudpickle
import tensorflow as tf

from collective_strategy.cluster.elastic.leading import RegroupingError
from collective_strategy.compat import patching
from collective_strategy.compat.patches import Occasion
from collective_strategy.cross_device import Group, objects
from collective_strategy.cross_device.regrouping import (
    Keeper,
    Regrouper,
    as_op_error,
    warn_of_stale_read,
)
from collective_strategy.cross_device.shared_errors import open_reports, report
from collective_strategy.elastic.trainee import Traces, Trainee
from collective_strategy.errors import blame

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.2
_BYTES_FOR_ARRAYS = 64 << 20
_journals: dict[Group, "Journal"] = {}


class Size(NamedTuple):
    workers: int
    replicas: int


class _Entry(NamedTuple):
    """One call. The fields after `is_joinable` are as it ended."""

    name: str
    is_joinable: bool
    outcome: bytes | None = None  # A report of its result or its error. None while it runs.
    size: Size | None = None
    traces: Traces | None = None


class Running(Keeper, Protocol):
    """A call that a newcomer can enter, with the state that is its own."""

    def course(self) -> object:
        """Returns how far it has got, or None if it cannot be entered yet. Any thread may ask."""


class Journal:
    """This worker's copy of the journal, and the `Keeper` of all that a newcomer needs.

    Attributes:
        running: The call in progress, if it can be joined.
        course: What a newcomer has last heard of the progress of the call that it is in.
    """

    def __init__(self, regrouper: Regrouper) -> None:
        self.regrouper, self._member = regrouper, regrouper.member
        self.running: Running | None = None
        self.course: object = None
        self._entries = [_Entry("the start", False, b"", self._size())]
        self._next = 1  # The number of this worker's next call, or the open one.
        self._room: float = _BYTES_FOR_ARRAYS
        self._trainees: list[weakref.ref[Trainee]] = []
        self._traces: dict[int, Traces] = {}  # The job's, by the trainee's number.
        _journals[regrouper.group] = regrouper.for_newcomers = self
        self._member.contacts.answer_question = self._answer
        if self.is_behind:
            patching.install(Occasion.NEWCOMER)
            self._entries.clear()
            self._await(lambda: self._has_joinable_from(1))

    @property
    def is_behind(self) -> bool:
        """Whether this worker is a newcomer that has not entered the job yet."""
        return self._member.is_newcomer

    @property
    def is_at_top(self) -> bool:
        """Whether a call would be one of the program's own, and not part of another."""
        return not self.regrouper.is_in_call

    @property
    def apparent_size(self) -> Size | None:
        """On a newcomer, the size that the job had at this point of the program."""
        return self._entries[self._next - 1].size if self.is_behind else None

    def _size(self) -> Size:
        group = self.regrouper.group
        return Size(group.num_workers, group.launchers[0].size)

    # Making calls

    def record(
        self, name: str, work: Callable[[], _Result], trainee: Trainee | None = None
    ) -> _Result:
        """Returns what `work` does. A newcomer is told that, and does not call it."""
        if not self.is_at_top:
            return work()
        if self.is_behind:
            self.note(trainee)
            return cast(_Result, self.skip(name, trainee))
        with self.call(name, trainee, is_joinable=False) as results:
            results.append(result := work())
        return result

    def record_if_small(self, name: str, work: Callable[[], _Result], trainee: Trainee) -> _Result:
        """Does `record` for arrays, while there is room. A newcomer computes the others itself."""
        if self.is_behind:
            self.note(trainee)
            if kept := cast(list[_Result], self.skip(name, trainee)):
                return kept[0]
            warn_of_stale_read(self.regrouper.group)
            with self.unrecorded():
                return work()
        with self.call(name, trainee, is_joinable=False) as results:
            result = work()
            size = sum(getattr(each, "nbytes", math.inf) for each in tf.nest.flatten(result))
            results.append([result] if size <= self._room else [])
            self._room -= size if size <= self._room else 0
        return result

    @contextlib.contextmanager
    def call(self, name: str, trainee: Trainee | None, is_joinable: bool) -> Iterator[list[object]]:
        """Records the block as a call. Its result is the last item of the list that is yielded.

        If a newcomer has not entered the job by the block's end, it has to `skip` the call.
        """
        if not self.is_behind:
            self._entries.append(_Entry(name, is_joinable))
        results: list[object] = [None]
        outcome = None
        try:
            with self.unrecorded(trainee):
                yield results
        except Exception as error:
            outcome = report(error)
            raise
        except SystemExit as error:
            self._member.is_exiting_badly = bool(error.code)
            raise
        finally:
            self.running = None
            if not self.is_behind:
                outcome, traces = (
                    outcome or objects.encode(results[-1]),
                    trainee.traces() if trainee else None,
                )
                self._entries[self._next] = _Entry(name, is_joinable, outcome, self._size(), traces)
                self._next += 1

    @contextlib.contextmanager
    def in_order(self, name: str, block: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        """Runs a block that a newcomer runs too, but only once the job has."""
        if self.is_behind:
            self.record(name, lambda: None)
        is_recorded = self.is_at_top and not self.is_behind
        with self.call(name, None, False) if is_recorded else self.unrecorded(), block:
            yield

    @contextlib.contextmanager
    def unrecorded(self, trainee: Trainee | None = None) -> Iterator[None]:
        """Makes the calls in the block parts of another."""
        if self.is_at_top:
            self.regrouper.driver = threading.current_thread()
            self.note(trainee)
        outer, self.regrouper.is_in_call = self.regrouper.is_in_call, True
        try:
            yield
        finally:
            self.regrouper.is_in_call = outer

    def note(self, trainee: Trainee | None) -> None:
        """Numbers a trainee that the program uses, whose state every newcomer then gets."""
        if trainee and not any(each() is trainee for each in self._trainees):
            self._trainees.append(weakref.ref(trainee))

    # Following the job

    def reach(self, name: str) -> bool:
        """Waits until the job's next call can be entered, or has ended. Returns the former."""
        self._await(lambda: self.course is not None or self._has_joinable_from(self._next + 1))
        self._require_call(name)
        return self.course is not None

    def look(self) -> bool:
        """Asks the job how far it has got, and returns whether it is still in the open call."""
        since = min(self._next, len(self._entries))
        try:
            answer = self._member.ask_job(str(since).encode())
        except RegroupingError as error:
            raise as_op_error(error) from None
        entries, course, self._traces = pickle.loads(answer)
        self._entries[since:] = entries
        is_open = len(self._entries) == self._next + 1 and self._entries[-1].outcome is None
        self.course = course if is_open else None
        return self.course is not None

    def rehearse(self) -> None:
        """Makes the traces that the job was last heard to have."""
        for number, trainee in self._alive().items():
            trainee.rehearse(self._traces.get(number, {}))

    def skip(self, name: str, trainee: Trainee | None) -> object:
        """Returns the job's result of the next call, or raises its error.

        It waits for a later call that can be joined. With none, the rest of the program would run
        on an untrained model, and perhaps save it.
        """
        self._await(lambda: self._has_joinable_from(self._next + 1))
        entry = self._require_call(name)
        self.regrouper.has_stale_weights |= entry.is_joinable
        if trainee and entry.traces:
            with self.unrecorded():
                trainee.rehearse(entry.traces)
        self._next, self.course = self._next + 1, None
        return pickle.loads(open_reports([(0, entry.outcome or b"")], f"failed in {name}")[0])

    def _await(self, has_come: Callable[[], bool]) -> None:
        self.course = None
        while not has_come():
            if not self.look() and not has_come():
                time.sleep(_POLL_SECONDS)

    def _has_joinable_from(self, number: int) -> bool:
        return any(each.is_joinable for each in self._entries[number:])

    def _require_call(self, name: str) -> _Entry:
        entry = self._entries[self._next]
        if entry.name != name:
            message = (
                f"This worker cannot join the job: it has come to {name}, where the others called "
                f"{entry.name}. A replacement must make the calls that the first workers made."
            )
            raise blame(ValueError(message), "mismatch", None)
        return entry

    # Serving newcomers

    def _alive(self) -> dict[int, Trainee]:
        found = enumerate(each() for each in list(self._trainees))
        return {number: each for number, each in found if each}

    def _answer(self, question: bytes) -> bytes:
        running, entries = self.running, self._entries[int(question) :]
        course = running.course() if running and running is self.running else None
        traces = {number: each.traces() for number, each in self._alive().items()}
        return cloudpickle.dumps((entries, course, traces))

    def export(self) -> object:
        assert self.running
        return {n: each.export() for n, each in self._alive().items()}, self.running.export()

    def load(self, exported: object) -> None:
        assert self.running
        trainees, of_call = cast(tuple[dict[int, object], object], exported)
        self.running.load(of_call)
        for number, trainee in self._alive().items():
            if number in trainees:
                trainee.load(trainees[number])


def journal_of(group: Group) -> Journal | None:
    """Returns None unless this is the whole group of a strategy in an elastic job."""
    return _journals.get(group)
