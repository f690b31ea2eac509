"""Keeps a worker's own status, and what it has heard of the others'.

Two workers that talk always tell each other their status, whichever of them has called.
"""

import hashlib
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterable

from collective_strategy.cluster import settings
from collective_strategy.cluster.description import Cluster
from collective_strategy.cluster.elastic import addressing, quorum, reports
from collective_strategy.cluster.elastic.door import Door, Silence, knock, leave_note
from collective_strategy.cluster.elastic.records import Peer, Phase, Roster, Status
from collective_strategy.logs import warn_once

BRIEF_SECONDS = 2.0  # For an answer that can be done without.
_MOST_CALLS_AT_ONCE, _ADDRESSES_A_SEARCH = 64, 16
_MOST_TRIES, _PUT_OFF_SECONDS = 4, 60
_FRESH_SECONDS = 2  # A worker that waits to be let in calls more often than this.


class Contacts:
    """This worker's door, and its view of the job. Any thread may use it.

    Attributes:
        status: This worker's.
        entrance: Where this worker listens.
        addresses: For each slot, where its worker was last known to be.
        latest: The newest roster that any veteran is known to have entered.
        has_job_finished: Whether a veteran has said that its program has ended well.
        objection: The last sign that a worker belongs to another job, for an error's text.
        answer_question: Answers what a newcomer asks about the job's progress.
    """

    def __init__(self, cluster: Cluster) -> None:
        name = f"{cluster.num_workers} of {cluster.name}"
        self._secret = hashlib.sha256(name.encode(errors="replace")).digest() + settings.token()
        self._changed = threading.Condition()
        self._visitors: dict[Peer, tuple[Status, float]] = {}
        self._tries: dict[Peer, tuple[int, float]] = {}  # How many, and when the last was.
        self.latest: Roster | None = None
        self.has_job_finished, self.objection = False, ""
        self.answer_question: Callable[[bytes], bytes] = lambda _: b""
        given = cluster.addresses
        # A cluster manager may have named only rank 0's address, and repeated that.
        self.addresses = {
            slot: each for slot, each in enumerate(given) if not slot or each != given[0]
        }
        self._elsewhere = cluster.other_addresses  # Where the worker of slot 0 may be.
        self._detours: dict[str, str] = {}  # For its address, which of those has led to it.
        self.entrance = addressing.open_entrance(
            cluster,
            self.addresses.get(cluster.rank),
            lambda host, port: Door(host, port, self._secret, self._answer),
        )
        self.status = Status(Peer(secrets.token_hex(8), cluster.rank, self.entrance.address))
        self.update()
        self.entrance.door.open()

    # This worker

    def update(self, change: Callable[[Status], Status] = lambda status: status) -> None:
        with self._changed:
            self.status = change(self.status)
            reports.write_status(self.status)
            self._changed.notify_all()

    def offer(self) -> Roster | None:
        """Returns the offer that this worker has accepted, and not yet given up."""
        status = self.status
        return status.offers[-1] if status.trying else None

    def accept(self, offer: Roster) -> bool:
        """Takes an offer if this worker is free to, and returns whether it has."""
        with self._changed:
            own = self.status
            is_free = own.phase == (Phase.WAITING if offer.base else Phase.FOUNDING)
            is_new = own.peer in offer.peers and offer not in own.offers
            if not (is_free and is_new and not own.trying and quorum.may_accept(own, offer)):
                return False
            self.update(lambda _: own._replace(offers=(*own.offers, offer), trying=offer.key))
            return True

    def note_entered(self, roster: Roster) -> None:
        """Records that the roster's rendezvous has been completed, with this worker in it."""

        def entered(own: Status) -> Status:
            later = tuple(each for each in own.offers if each.base >= roster.number)
            trying = own.trying if any(each.key == own.trying for each in later) else ""
            return own._replace(roster=roster, offers=later, trying=trying, is_given_up=False)

        self._note_roster(roster)
        self.update(entered)

    def read_notes(self) -> None:
        """Finds out whether the others have given this worker up. They may all be gone by now."""
        own = self.status
        knock(self.entrance.own_address, self._secret, own.encode(), BRIEF_SECONDS)
        if self._note_for(own.peer) in self.entrance.door.notes:
            self.update(lambda status: status._replace(is_given_up=True))

    def give_up(self, frozen: Peer) -> None:
        """Lets a frozen worker know, if it ever wakes, that the job may have gone on without it."""
        leave_note(self._way_to(frozen.address), self._secret, self._note_for(frozen))

    def _note_for(self, peer: Peer) -> bytes:
        roster = self.status.roster
        return f"{peer.id} in {roster and roster.key}".encode()

    def pause(self, seconds: float) -> None:
        """Sleeps, but no longer than until an offer comes."""
        with self._changed:
            self._changed.wait_for(lambda: self.status.trying, seconds)

    # The others

    def ask(self, peers: Iterable[Peer], seconds: float) -> dict[Peer, Status | Silence]:
        """Calls on some workers at once. One whose address another has taken is dead."""
        peers = list(peers)
        answers = self.ask_at([each.address for each in peers], seconds)
        return {
            peer: Silence.DEAD if isinstance(answer, Status) and answer.peer != peer else answer
            for peer, answer in zip(peers, answers, strict=True)
        }

    def ask_at(self, addresses: list[str], seconds: float) -> list[Status | Silence]:
        """Calls at some addresses at once."""

        def call(address: str) -> Status | Silence:
            return self.call(address, seconds)[0]

        if len(addresses) < 2:
            return list(map(call, addresses))
        # An executor would refuse once the main thread has ended, while another may still train.
        answers: list[Status | Silence] = [Silence.UNREACHABLE] * len(addresses)

        def call_some(first: int) -> None:
            answers[first::_MOST_CALLS_AT_ONCE] = map(call, addresses[first::_MOST_CALLS_AT_ONCE])

        firsts = range(min(len(addresses), _MOST_CALLS_AT_ONCE))
        threads = [threading.Thread(target=call_some, args=[x], daemon=True) for x in firsts]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
        return answers

    def search(self, passed_over: Iterable[Peer], more: Iterable[str] = ()) -> bool:
        """Calls at some other addresses where workers have been, as any may have been restarted.

        Returns:
            Whether there may be a veteran at one of them.
        """
        known = {*self.addresses.copy().values(), *more, *(() if self.latest else self._elsewhere)}
        known -= {each.address for each in passed_over}
        # A large job's workers must not all call all. The program's own seed is left alone.
        some = random.SystemRandom().sample([*known], min(len(known), _ADDRESSES_A_SEARCH))
        answers = self.ask_at(some, BRIEF_SECONDS)
        return len(some) < len(known) or any(map(may_have_state, answers))

    def call(
        self, address: str, seconds: float, question: bytes = b""
    ) -> tuple[Status | Silence, bytes]:
        """Returns the status of the worker at `address`, and its answer to any question."""
        message = self.status.encode() + b"\n" + question
        reply = knock(self._way_to(address), self._secret, message, seconds)
        if reply is Silence.FOREIGN:
            self.objection = f" Whoever listens at {address} was passed over: {reply.value}."
        if isinstance(reply, Silence):
            return reply, b""
        status, _, answer = reply.partition(b"\n")
        theirs = Status.decode(status)
        if theirs.peer.slot == 0 and address in self._elsewhere:
            self._detours[theirs.peer.address] = address
        return self._hear(theirs), answer

    def _way_to(self, address: str) -> str:
        return self._detours.get(address, address)

    def visitors(self, seconds: float = _FRESH_SECONDS) -> list[Status]:
        """Returns the workers with no state that have been heard from in the last seconds."""
        with self._changed:
            since = time.monotonic() - seconds
            recent = (status for status, when in self._visitors.values() if when > since)
            return [each for each in recent if not self._is_put_off(each.peer)]

    def note_try(self, newcomer: Peer) -> None:
        """Counts a try to let a newcomer in. After a few it must wait, so that training goes on."""
        with self._changed:
            count = self._tries.get(newcomer, (0, 0))[0] + 1
            self._tries[newcomer] = count, time.monotonic()
        if count == _MOST_TRIES:
            warn_once(
                f"The worker at {newcomer.address} has failed to join the job {count} times. Each "
                "worker must be able to connect to every other, on any port."
            )

    def _is_put_off(self, newcomer: Peer) -> bool:
        count, when = self._tries.get(newcomer, (0, 0))
        return count >= _MOST_TRIES and time.monotonic() - when < _PUT_OFF_SECONDS

    def _answer(self, message: bytes) -> bytes:
        status, _, question = message.partition(b"\n")
        self._hear(Status.decode(status))
        own = self.status
        answer = self.answer_question(question) if question and own.has_state else b""
        return own.encode() + b"\n" + answer

    def _hear(self, theirs: Status) -> Status:
        with self._changed:
            own, roster = self.status, theirs.roster
            if roster and self.latest and roster.job != self.latest.job:
                return theirs._replace(has_state=False, phase=Phase.FAILED)  # It is none of ours.
            self.addresses[theirs.peer.slot] = theirs.peer.address
            self._visitors = {k: v for k, v in self._visitors.items() if k.slot != theirs.peer.slot}
            if not theirs.has_state:
                self._visitors[theirs.peer] = theirs, time.monotonic()
            self.has_job_finished |= theirs.has_state and theirs.phase == Phase.FINISHED
            if roster and (theirs.has_state or own.has_state):
                self._note_roster(roster)
            if theirs.heard_of and theirs.phase < Phase.FINISHED and not self.latest:
                self._note_roster(theirs.heard_of)
            if roster in own.offers and roster.key != own.trying and own.has_state:
                self.note_entered(roster)  # It was completed, but the word did not get here.
            if theirs.trying and theirs.offers[-1].peers[0] == theirs.peer:
                self.accept(theirs.offers[-1])
        return theirs

    def _note_roster(self, roster: Roster) -> None:
        with self._changed:
            if not self.latest or roster.number > self.latest.number:
                self.latest = roster
                self.addresses.update((each.slot, each.address) for each in roster.peers)
                is_outside = self.status.peer not in roster.peers
                self.update(lambda own: own._replace(heard_of=roster if is_outside else None))


def may_have_state(answer: Status | Silence) -> bool:
    """Whether the worker that has given this answer, or none, may be a veteran."""
    if isinstance(answer, Status):
        return answer.is_veteran
    return answer in (Silence.FROZEN, Silence.UNREACHABLE)
