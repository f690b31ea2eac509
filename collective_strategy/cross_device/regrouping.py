"""Forms an elastic job's group anew when workers are lost or come, and repeats what that cut short.

Work that must outlast a worker is done in *attempts*, which all workers make in the same order.
Each has a collective, so after a fault no survivor is more than one attempt ahead of another. If
any has finished that attempt, the others take its outcome. Otherwise all make it again.
"""

import collections
import contextlib
import logging
import pickle
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar, cast

import cloudpickle
import tensorflow as tf

from collective_strategy import native
from collective_strategy.cluster.elastic.leading import RegroupingError
from collective_strategy.cluster.elastic.member import Member
from collective_strategy.cluster.elastic.records import Peer, Roster
from collective_strategy.cross_device import error_types
from collective_strategy.cross_device.group import Group
from collective_strategy.cross_device.workers import exchange_now, from_each_worker
from collective_strategy.errors import Fault, blame, disagreement, fault_of
from collective_strategy.logs import ParityWarning, warn_once

_Result = TypeVar("_Result")
_LOSSES = ("left", "silent", "aborted", "system", "closed")
_MOST_FAULTS_OF_NOBODY = 5  # In a row, that lose no worker. Regrouping does not mend those.
_PIECE_BYTES = 32 << 20
_LABEL = "regrouping"
_STALE_READ = (
    "This worker is on its way into the job, and has passed over some training. The program uses "
    "weights or metrics here that are not yet the job's, so what it makes of them differs on this "
    "worker. Keep such state in a callback, which a new worker is given."
)
_SHARDS_ARE_LOST = (
    "A lost worker held a part of a sharded table or optimizer. An elastic job can take that from "
    "a backup only during a `fit` of the sharded model, with BackupAndRestore."
)
_NO_PLACE = -1  # What a newcomer gives for the number of attempts that it has finished.
_regroupers: dict[Group, "Regrouper"] = {}


class Keeper(Protocol):
    """State that one worker can hand to another. Neither method may make a collective."""

    def export(self) -> object:
        """Returns the state as something to pickle."""

    def load(self, exported: object) -> None:
        """Replaces the state by another worker's."""


class _Outcome(NamedTuple):
    """What an attempt has returned, and what it has changed."""

    result: object
    state: object


class Regrouper:
    """Keeps the group of a strategy in an elastic job.

    Args:
        connect: Returns this worker's communicators in a job. All its workers call it.
        patience: How many seconds to wait for a worker that is busy when the others regroup.

    Attributes:
        generation: How often the group has been formed anew. What was built for an earlier one
            has the wrong ranks.
        after_reopening: Called each time, before any state is handed over.
        for_newcomers: All that a worker needs to enter the job.
        shards: Variables of which each worker has a part that no other has.
        has_stale_weights: Whether this is a newcomer that has passed over some training.
        is_in_call: Whether a call of the package's is running, and not the program's own code.
        driver: The only thread whose calls are attempts.
    """

    def __init__(
        self,
        group: Group,
        member: Member,
        connect: Callable[[native.Job], list[native.Communicator]],
        patience: float,
    ) -> None:
        self.group, self.member, self._connect, self._patience = group, member, connect, patience
        self.generation, self.local_rank, self.driver = 0, 0, threading.current_thread()
        self.after_reopening: list[Callable[[], None]] = []
        self.for_newcomers: Keeper | None = None
        self.shards: weakref.WeakValueDictionary[int, tf.Variable] = weakref.WeakValueDictionary()
        self.has_stale_weights = self.is_in_call = False
        self._finished, self._is_in_attempt = 0, False
        self._last: tuple[object, Keeper | None] = None, None
        self._missed: _Outcome | None = None
        _regroupers[group], member.is_abandoned = self, self._is_abandoned

    def _is_abandoned(self) -> bool:
        threads = self.driver, threading.main_thread()
        return not any(each.is_alive() for each in threads) and self.group.has_ended

    # Attempts

    def attempt(
        self, work: Callable[[], _Result], changes: Keeper | None = None, admits: bool = False
    ) -> _Result:
        """Returns what `work` does, whichever workers are lost during it.

        Args:
            work: Makes at least one collective, and returns the same on all workers. If it fails,
                it must have changed nothing that matters.
            changes: What it changes if it succeeds.
            admits: Whether newcomers can enter just before it, and it needs enough workers.
        """
        if self._is_in_attempt or threading.current_thread() is not self.driver:
            return work()
        faults_of_nobody = 0
        with self.unprotected():
            while not self._missed:
                if admits and self._needs_newcomers():
                    self._regroup(admits)
                    continue
                try:
                    self._last = work(), changes
                    break
                except tf.errors.OpError as error:
                    fault = self.loss_behind(error)
                    if not fault or faults_of_nobody == _MOST_FAULTS_OF_NOBODY:
                        raise
                    if self.shards:
                        message = f"{_SHARDS_ARE_LOST}\n{error.message}"
                        raise blame(type(error)(None, None, message), *fault) from None
                peers = self.member.peers
                self._regroup(admits, fault)
                faults_of_nobody += peers == self.member.peers and fault.cause != "left"
        if missed := self._missed:
            self._missed, self._last = None, (missed.result, changes)
            if changes:
                changes.load(missed.state)
        self._finished += 1
        return cast(_Result, self._last[0])

    @contextlib.contextmanager
    def unprotected(self) -> Iterator[None]:
        """Has a fault in the block raise its error, though the block makes attempts."""
        outer, self._is_in_attempt = self._is_in_attempt, True
        try:
            yield
        finally:
            self._is_in_attempt = outer

    def vote(self) -> None:
        """Returns once all workers have the last attempt's changes. Then users' code may run.

        A worker that missed them would otherwise be given that code's changes too, and then make
        them a second time.
        """
        if self._last[1] and not self._is_in_attempt:
            self.attempt(lambda: exchange_now(self.group, b"done", "the vote on a step"))

    def loss_behind(self, error: BaseException) -> Fault | None:
        """Returns the fault that an error reports, if regrouping is the answer to it."""
        fault = fault_of(error)
        is_loss = fault and fault.cause in _LOSSES and self.group.has_ended
        return fault if is_loss and self.member.is_at_work else None

    def _needs_newcomers(self) -> bool:
        if self.member.is_newcomer or self.shards:
            return False
        is_short = len(self.member.peers) < self.member.least
        return is_short or (self.group.worker == 0 and self.member.has_newcomers)

    # Regrouping

    def start_over(self, fault: Fault | None) -> None:
        """Regroups workers that have all given up their attempts, and lets newcomers in."""
        with self.unprotected():
            self._regroup(True, fault, starts_over=True)

    def enter(self, offer: Roster) -> bool:
        """Takes this newcomer into the job. Returns False if it has to wait for another offer."""
        with self.unprotected(), _as_tensorflow_error():
            job = self.member.enter(offer)
            failure = job and self._take_up(job, starts_over=False)
        if job and not failure:
            self.member.note_state()
            self.has_stale_weights = False
            return True
        self.member.withdraw()
        if isinstance(failure, tf.errors.InvalidArgumentError):
            raise failure
        if job:
            self.group.close()
            self._reopen(native.Job())
        return False

    def _regroup(self, admits: bool, fault: Fault | None = None, starts_over: bool = False) -> None:
        before, was_silent = self.member.peers, bool(fault and fault.cause == "silent")
        failures = collections.Counter[tuple[Peer, ...]]()
        while True:
            self.group.close()
            suspect = fault.worker if fault and fault.cause == "silent" else None
            with _as_tensorflow_error():
                job = self.member.regroup(admits, self._patience, suspect)
            if not (failure := self._take_up(job, starts_over)):
                return _report(before, self.member, was_silent)
            fault = fault_of(failure)
            failures[self.member.peers] += 1
            if failures[self.member.peers] > _MOST_FAULTS_OF_NOBODY:
                raise failure

    def _take_up(self, job: native.Job, starts_over: bool) -> tf.errors.OpError | None:
        """Makes the group that of `job`, with all at one place. Returns any error that stops it."""
        try:
            self._reopen(job)
            self._catch_up(starts_over)
        except native.Error as error:
            return error_types.as_op_error(error, self.group.launchers[0].queue_key)
        except tf.errors.OpError as error:
            if not self.loss_behind(error):
                raise
            return error.with_traceback(None)
        return None

    def _reopen(self, job: native.Job) -> None:
        self.group.reopen(self._connect(job))
        self.generation, self.local_rank = self.generation + 1, job.local_rank
        for launcher in self.group.launchers:
            launcher.start()
        for notify in self.after_reopening:
            notify()

    def _catch_up(self, starts_over: bool) -> None:
        """Brings newcomers to where rank 0 is, and gives all the furthest worker's outcome."""
        is_new = self.member.is_newcomer
        own = _NO_PLACE if is_new else 0 if starts_over else self._finished
        counts = from_each_worker(self.group, own, _LABEL)
        places = [counts[0] if each == _NO_PLACE else each for each in counts]
        furthest, place = max(places), places[self.group.worker]
        if min(places) < furthest - 1:
            late = places.index(min(places))
            message = f"rank {late} is elsewhere in the program than rank {places.index(furthest)}."
            raise disagreement(late, f"The workers cannot regroup, because {message}")
        everything = missed = None
        if _NO_PLACE in counts and self.for_newcomers:
            everything = self._send(0, self.for_newcomers.export, is_new)
        if min(places) < furthest:
            missed = self._send(counts.index(furthest), self._last_outcome, place < furthest)
        if is_new and self.for_newcomers:
            self.for_newcomers.load(everything)
        self._finished = place
        self._missed = cast("_Outcome | None", missed)
        if starts_over or is_new:
            self._last = None, None

    def _last_outcome(self) -> _Outcome:
        result, changes = self._last
        return _Outcome(result, changes.export() if changes else None)

    def _send(self, root: int, make: Callable[[], object], is_wanted: bool) -> object:
        """Returns the object that the worker `root` makes, on those that want it."""
        data = cloudpickle.dumps(make()) if self.group.worker == root else b""
        received = bytearray()
        for start in range(0, from_each_worker(self.group, len(data), _LABEL)[root], _PIECE_BYTES):
            piece = exchange_now(self.group, data[start : start + _PIECE_BYTES] or b"-", _LABEL)
            received += piece[root] if is_wanted else b""
        return pickle.loads(received) if is_wanted else None


def regrouper_of(group: Group) -> Regrouper | None:
    """Returns None unless this is the whole group of a strategy in an elastic job."""
    return _regroupers.get(group)


def has_stale_weights() -> bool:
    """Whether this worker is a newcomer that has passed over some of a job's training."""
    return any(each.has_stale_weights for each in list(_regroupers.values()))


def must_not_save() -> bool:
    """Whether this worker's weights are not the job's yet, so that they would spoil its files."""
    if is_stale := has_stale_weights():
        warn_once("This worker has not joined the job yet, so it leaves saving to the others.")
    return is_stale


def warn_of_stale_read(group: Group) -> None:
    """Warns if the program reads what a newcomer has not been given yet."""
    regrouper = regrouper_of(group)
    if regrouper and regrouper.has_stale_weights and not regrouper.is_in_call:
        warnings.warn(_STALE_READ, ParityWarning, stacklevel=1)


def generation_of(group: Group) -> int:
    return regrouper.generation if (regrouper := regrouper_of(group)) else 0


def may_have_peers(group: Group) -> bool:
    """Whether the group has several workers, or may come to."""
    return group in _regroupers or group.num_workers > 1


def attempt(group: Group, work: Callable[[], _Result], changes: Keeper | None = None) -> _Result:
    """Does `Regrouper.attempt` in an elastic job, and just calls `work` in any other."""
    return regrouper.attempt(work, changes) if (regrouper := regrouper_of(group)) else work()


def from_survivors(group: Group, value: _Result, label: str) -> list[_Result]:
    """Does `from_each_worker` as an attempt. A worker in the list may have been lost since."""
    return attempt(group, lambda: from_each_worker(group, value, label))


def _report(before: tuple[Peer, ...], member: Member, was_silent: bool) -> None:
    """Has rank 0 say who has gone and who has come."""
    now = member.peers
    gone = [f"rank {rank}" for rank, each in enumerate(before) if each not in now]
    come = [f"rank {rank}" for rank, each in enumerate(now) if each not in before]
    news = [f"lost {', '.join(gone)} ({'silent' if was_silent else 'left'})"] * bool(gone)
    news += [f"gained {', '.join(come)}"] * bool(come)
    if news and now[0] == member.peer:
        left = f"{len(now)} worker(s)"
        outlook = (
            f"goes on with {left}" if len(now) >= member.least else f"is too small with {left}"
        )
        logging.getLogger("collective_strategy").warning(
            "The job has %s, and %s.", " and ".join(news), outlook
        )


@contextlib.contextmanager
def _as_tensorflow_error() -> Iterator[None]:
    """Makes a failed regrouping raise what a failed collective would."""
    try:
        yield
    except RegroupingError as error:
        raise as_op_error(error) from None


def as_op_error(error: RegroupingError) -> tf.errors.OpError:
    cause, worker = fault_of(error) or Fault("left", None)
    kind = tf.errors.DeadlineExceededError if cause == "timeout" else tf.errors.UnavailableError
    return blame(kind(None, None, str(error)), cause, worker)
