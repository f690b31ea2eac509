"""Takes one worker through an elastic job: it founds it or enters it later, and regroups."""

import atexit
import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from collective_strategy import native
from collective_strategy.cluster import loopback, settings
from collective_strategy.cluster.description import Cluster
from collective_strategy.cluster.elastic import reports
from collective_strategy.cluster.elastic.contacts import BRIEF_SECONDS, Contacts, may_have_state
from collective_strategy.cluster.elastic.door import Silence
from collective_strategy.cluster.elastic.leading import Election, RegroupingError, cannot_go_on
from collective_strategy.cluster.elastic.records import Peer, Phase, Roster, Status
from collective_strategy.logs import warn_once

_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.02, 0.2
_SCOUTING_SECONDS = 1.0


class Member:
    """A worker's side of an elastic job.

    Attributes:
        least: The fewest workers that may train.
        is_newcomer: Whether the job ran without this worker, which does not have its state yet.
        is_exiting_badly: Whether a SystemExit with an error code has been seen, as no hook does.
        is_abandoned: Says whether the program has ended, though some thread keeps it from exiting.
    """

    def __init__(self, cluster: Cluster, least: int) -> None:
        if least > cluster.num_workers:
            raise ValueError(
                f"COLLECTIVE_MIN_WORKERS is {least}, but the job has {cluster.num_workers} workers."
            )
        self.least, self._most, self.is_newcomer = least, cluster.num_workers, False
        if hint := cluster.take_place():
            warn_once(hint)
        self.contacts = Contacts(cluster)
        self._process = os.getpid()
        self.is_exiting_badly = False
        self.is_abandoned: Callable[[], bool] = lambda: False
        atexit.register(self._exit)
        threading.Thread(target=self._scout, name="scout", daemon=True).start()

    @property
    def peer(self) -> Peer:
        return self.contacts.status.peer

    @property
    def peers(self) -> tuple[Peer, ...]:
        """The workers of the job that this one last entered, by rank."""
        roster = self.contacts.status.roster
        return roster.peers if roster else ()

    @property
    def has_newcomers(self) -> bool:
        """Whether any worker is ready to enter, and there is room. Only rank 0 knows."""
        visitors = self.contacts.visitors() if len(self.peers) < self._most else ()
        return any(each.phase == Phase.WAITING for each in visitors)

    @property
    def is_at_work(self) -> bool:
        """Whether this worker has neither left the job nor given it up."""
        return self.contacts.status.phase < Phase.FINISHED

    def note_state(self) -> None:
        """Records that this worker has the training state, and so can pass it on."""
        self.is_newcomer = False
        self.contacts.update(lambda own: own._replace(has_state=True, phase=Phase.BUSY))

    def leave(self, phase: Phase = Phase.FINISHED) -> None:
        """Stops taking part, and lets newcomers know that they need not wait."""
        own = self.contacts.status
        if own.phase >= Phase.FINISHED or os.getpid() != self._process:
            return
        self._set_phase(phase)
        if own.has_state and phase == Phase.FINISHED:
            for each in self.contacts.visitors(settings.startup_timeout()):
                self.contacts.call(each.peer.address, BRIEF_SECONDS)

    def _exit(self) -> None:
        has_failed = self.is_exiting_badly or hasattr(sys, "last_value")
        self.leave(Phase.FAILED if has_failed else Phase.FINISHED)

    # Starting

    def found(self) -> native.Job | None:
        """Forms the first roster with the other founders, or returns None if the job runs already.

        Raises:
            RegroupingError: If neither happens in time.
        """
        contacts, began = self.contacts, time.monotonic()
        with self._giving_up():
            while not contacts.latest or contacts.offer():
                briefing = reports.read_briefing() or reports.Briefing([*range(self._most)], [])
                here = {
                    x.peer.slot: x.peer for x in contacts.visitors() if x.phase == Phase.FOUNDING
                }
                here[self.peer.slot] = self.peer
                missing = [slot for slot in briefing.founders if slot not in here]
                if briefing.founders[:1] == [self.peer.slot] and not missing:
                    number = len(contacts.status.offers) + 1
                    peers = tuple(here[slot] for slot in briefing.founders)
                    job = self._propose(Roster(number, peers, "", job=self.peer.id))
                else:
                    job = self.enter(offer) if (offer := contacts.offer()) else None
                if job:
                    return job
                self._look_for_job(briefing)
                if not contacts.latest and time.monotonic() - began > settings.startup_timeout():
                    raise self._not_started(briefing.founders, missing)
                contacts.pause(0 if contacts.latest else _SLOW_POLL_SECONDS / 2)
        self.is_newcomer = True
        self._set_phase(Phase.BUSY)
        return None

    def _look_for_job(self, briefing: reports.Briefing) -> None:
        """Calls on the first founder, and if that is not founding, on any others that are known."""
        contacts = self.contacts
        first = contacts.addresses.get(briefing.founders[0]) if briefing.founders else None
        if first and first != self.peer.address:
            status, _ = contacts.call(first, BRIEF_SECONDS)
            if status is Silence.FOREIGN:
                raise cannot_go_on(
                    f"The worker at {first} is not of this job: {status.value}.", "invalid"
                )
            if isinstance(status, Status) and status.phase == Phase.FOUNDING:
                return
        may_be_running = contacts.search([self.peer], briefing.addresses)
        if not (briefing.founders or may_be_running or contacts.latest):
            raise cannot_go_on("The job that this worker was to join has ended.", "left")

    def _not_started(self, founders: list[int], missing: list[int]) -> RegroupingError:
        late = missing if founders[:1] == [self.peer.slot] else founders[:1]
        who = ", ".join(f"rank {each}" for each in late)
        return cannot_go_on(
            f"rank {self.peer.slot} waited {settings.startup_timeout():g} s, but found no job that "
            f"runs{f', and {who} did not start one with it' if late else ''}."
            f"{self.contacts.objection} COLLECTIVE_STARTUP_TIMEOUT sets how long it waits.",
            "timeout",
            next(iter(late), None),
        )

    # Veterans

    def regroup(self, admits: bool, patience: float, silent: int | None = None) -> native.Job:
        """Forms the next job with the other veterans. The caller must have left the last one.

        Args:
            admits: Whether newcomers can enter now. If so, it waits for at least `least` workers.
            patience: How many seconds to wait for a veteran that is still in the last job.
            silent: The rank of a worker that has been found silent.

        Raises:
            RegroupingError: If the job has gone on without this worker, or cannot go on.
        """
        suspect = None if silent is None else self.peers[silent]
        sizes = range(self.least if admits else 1, self._most + 1)
        election = Election(self.contacts, sizes, admits, patience, suspect)
        began = time.monotonic()
        self._set_phase(Phase.WAITING)
        with self._giving_up():
            while True:
                offer = self.contacts.offer()
                if offer and (job := self.enter(offer)):
                    return job
                if (roster := election.next_roster()) and (job := self._propose(roster)):
                    return job
                is_recent = time.monotonic() - began < 1
                self.contacts.pause(_POLL_SECONDS if is_recent else _SLOW_POLL_SECONDS)

    def _scout(self) -> None:
        """Has rank 0 call where workers once were, as a restarted one may not know where it is."""
        while self.is_at_work:
            time.sleep(_SCOUTING_SECONDS)
            if self.is_abandoned():
                self._exit()
            if self.contacts.status.is_veteran and (peers := self.peers)[0] == self.peer:
                self.contacts.search(peers)

    # Newcomers

    def ask_job(self, question: bytes = b"") -> bytes:
        """Returns the first veteran's answer.

        Raises:
            SystemExit: If the job has finished, so that this worker is not needed.
            RegroupingError: If the job has failed, or cannot be reached.
        """
        contacts, began = self.contacts, time.monotonic()
        with self._giving_up():
            while True:
                roster, silences = contacts.latest, []
                assert roster
                for peer in (each for each in roster.peers if each != self.peer):
                    status, answer = contacts.call(
                        peer.address, settings.heartbeat_timeout(), question
                    )
                    if contacts.latest is not roster:
                        break
                    if isinstance(status, Status) and status.is_veteran:
                        return answer
                    silences.append(may_have_state(status))
                else:
                    is_late = time.monotonic() - began > settings.startup_timeout()
                    if contacts.has_job_finished and not any(silences):
                        break
                    if is_late or not any(silences):
                        what = "cannot be reached" if any(silences) else "has ended"
                        raise cannot_go_on(f"The job that this worker was to join {what}.", "left")
                    time.sleep(_SLOW_POLL_SECONDS)
        logging.getLogger("collective_strategy").warning(
            "The job has finished before this worker could join it."
        )
        raise SystemExit(0)

    def await_offer(self, look: Callable[[], object]) -> Roster:
        """Says that this newcomer is ready, and waits until the veterans can let it in.

        Args:
            look: Is called now and then. It must use `ask_job`, and may raise to end the wait.
        """
        self._set_phase(Phase.WAITING)
        try:
            while not (offer := self.contacts.offer()):
                look()
                self.contacts.pause(_SLOW_POLL_SECONDS)
        except BaseException:
            self.withdraw()
            raise
        return offer

    def withdraw(self) -> None:
        """Takes back this newcomer's readiness, and gives up any offer."""
        if self.is_at_work:
            self.contacts.update(lambda own: own._replace(phase=Phase.BUSY, trying=""))

    # The rendezvous

    def _propose(self, roster: Roster) -> native.Job | None:
        with contextlib.ExitStack() as stack:
            host = self.contacts.entrance.host_for(each.address for each in roster.peers[1:])
            offer = roster._replace(address=loopback.reserve_address(stack, host))
            if not self.contacts.accept(offer):
                return None
            if self._is_in_vain(offer):  # Asking the others is what makes them the offer.
                self.contacts.update(lambda own: own._replace(trying=""))
                return None
            return self.enter(offer)

    def enter(self, offer: Roster) -> native.Job | None:
        """Meets the workers of an offer that this one has accepted. Returns None if that fails."""
        checked = time.monotonic()

        def abandon() -> bool:
            nonlocal checked
            if time.monotonic() - checked < _SLOW_POLL_SECONDS:
                return False
            is_in_vain, checked = self._is_in_vain(offer), time.monotonic()
            return is_in_vain

        addresses, rank = [offer.address] * len(offer.peers), offer.peers.index(self.peer)
        try:
            job = Cluster({"worker": addresses}, "worker", rank, offer.key).rendezvous(0, abandon)
        except (native.PeerError, native.AbortedError, native.DeadlineError):
            self.contacts.update(lambda own: own._replace(trying=""))
            return None
        self._set_phase(Phase.BUSY if self.contacts.status.has_state else Phase.ENTERING)
        self.contacts.note_entered(offer)
        return job

    def _is_in_vain(self, offer: Roster) -> bool:
        """Whether a worker will not come. Rank 0 asks all the others, and they ask rank 0."""
        others = offer.peers[1:] if offer.peers[0] == self.peer else offer.peers[:1]
        return not all(
            isinstance(each, Status) and (each.trying == offer.key or each.roster == offer)
            for each in self.contacts.ask(others, settings.heartbeat_timeout()).values()
        )

    def _set_phase(self, phase: Phase) -> None:
        self.contacts.update(lambda own: own._replace(phase=phase))

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        """Keeps the others from waiting for a worker that has failed to meet them."""
        try:
            yield
        except BaseException as error:
            is_in_vain = isinstance(error, RegroupingError) and not self.contacts.status.has_state
            self.leave(Phase.FOUND_NO_JOB if is_in_vain else Phase.FAILED)
            raise


_members: list[Member] = []


def member_of(cluster: Cluster) -> Member | None:
    """Returns this process's side of the job, or None if the job is not elastic."""
    least = settings.min_workers()
    if least and cluster.addresses and not _members:
        _members.append(Member(cluster, least))
    return _members[0] if least and cluster.addresses else None
