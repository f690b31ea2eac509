"""Finds out whether a veteran that has left its job is the one to offer the next roster."""

import time
from collections.abc import Iterable

from collective_strategy.cluster import settings
from collective_strategy.cluster.description import host_and_port
from collective_strategy.cluster.elastic import quorum
from collective_strategy.cluster.elastic.contacts import Contacts
from collective_strategy.cluster.elastic.door import Silence
from collective_strategy.cluster.elastic.records import Peer, Phase, Roster, Status
from collective_strategy.errors import Cause, blame

_SUSPECT_SECONDS = 0.5  # For an answer from a worker that has already been silent for too long.
_HEARTBEATS_TO_HEAL = 3  # So many timeouts the smaller side waits for a cut link to come back.
_ASKED_AT_ONCE = 8


class RegroupingError(RuntimeError):
    """This worker cannot go on in its elastic job."""


def cannot_go_on(why: str, cause: Cause, worker: int | None = None) -> RegroupingError:
    return blame(RegroupingError(why), cause, worker)


class Election:
    """One veteran's view of one regrouping. The veteran of the lowest rank leads.

    Args:
        sizes: How many workers the roster may have.
        admits: Whether newcomers can enter now.
        patience: The seconds after which a veteran that has not left the old job is left behind.
        suspect: A worker that is known to have been silent.
    """

    def __init__(
        self, contacts: Contacts, sizes: range, admits: bool, patience: float, suspect: Peer | None
    ) -> None:
        self._contacts, self._sizes, self._admits = contacts, sizes, admits
        # Another host's may only be behind a slow link, and so must have its full time.
        hosts = {host_and_port(x.address)[0] for x in (suspect, contacts.status.peer) if x}
        self._patience, self._suspect = patience, suspect if len(hosts) == 1 else None
        self._began = time.monotonic()
        contacts.read_notes()
        self._silent: dict[Peer, Silence] = {}  # They are not waited for a second time.
        self._has_lacked_quorum = False

    def next_roster(self) -> Roster | None:
        """Returns the roster to offer, with no address, or None if this worker has to wait.

        Raises:
            RegroupingError: If the job has gone on without this worker, or cannot go on.
        """
        self._require_place()
        own = self._contacts.status
        assert own.roster
        ahead = own.roster.peers[: own.roster.peers.index(own.peer)]
        turns = [ahead[i : i + _ASKED_AT_ONCE] for i in range(1, len(ahead), _ASKED_AT_ONCE)]
        for turn in (ahead[:1], *turns):
            if any(map(self._counts, self._ask(turn).values())):
                return None
        rosters, answers = self._survey()
        self._require_place(all(each.is_given_up for each in answers.values() if each.is_veteran))
        if rosters[0] != self._contacts.status.roster or not self._has_quorum(rosters, answers):
            return None
        veterans = [
            each for each in rosters[0].peers if each in answers and self._counts(answers[each])
        ]
        if veterans[0] != own.peer or not all(_is_free(answers[each]) for each in veterans):
            return None
        is_entering = any(each.phase == Phase.ENTERING for each in answers.values())
        if is_entering and self._waited < self._patience:  # It may yet turn out to be a veteran.
            return None
        wanted = {each.peer for each in self._contacts.visitors()} if self._admits else set()
        ready = [peer for peer, each in answers.items() if peer in wanted and _is_free(each)]
        ready = sorted(ready, key=lambda each: each.slot)[: self._sizes[-1] - len(veterans)]
        peers = (*veterans, *ready)
        if len(peers) < self._sizes[0]:
            self._contacts.search(peers)
            self._wait_for_more(len(peers))
            return None
        for each in (*ready, *wanted.intersection(self._silent)):
            self._contacts.note_try(each)
        number = max(each.number for each in rosters) + 1
        judged = tuple(each.key for each in rosters)
        return Roster(number, peers, "", own.roster.job, rosters[0].number, judged)

    def _require_place(self, are_all_given_up: bool = False) -> None:
        own, latest = self._contacts.status, self._contacts.latest
        assert own.roster
        if are_all_given_up or (latest and own.peer not in latest.peers):
            raise cannot_go_on(
                f"The job has gone on without this worker, its rank {self._rank(own.peer)}, which "
                "was frozen, cut off or stuck for too long. Start it again to have it join.",
                "silent",
                self._rank(own.peer),
            )

    def _counts(self, status: Status) -> bool:
        """Whether it is a veteran that has come, or is still waited for."""
        return status.is_veteran and (
            status.phase == Phase.WAITING or self._waited < self._patience
        )

    def _survey(self) -> tuple[list[Roster], dict[Peer, Status]]:
        """Asks the workers of all open rosters, which may tell of more, and any newcomers."""
        own = self._contacts.status
        answers, asked = {own.peer: own}, {own.peer}
        newcomers = {
            each.peer for each in self._contacts.visitors() if self._admits and _is_free(each)
        }
        while True:
            rosters = quorum.open_rosters(own, answers.values())
            due = {peer for each in rosters for peer in each.peers}.union(newcomers) - asked
            if not due:
                return rosters, answers
            answers |= self._ask(due)
            asked |= due

    def _ask(self, peers: Iterable[Peer]) -> dict[Peer, Status]:
        due = [each for each in peers if each not in self._silent]
        found = self._contacts.ask([x for x in due if x == self._suspect], _SUSPECT_SECONDS)
        self._suspect = None if found else self._suspect
        found |= self._contacts.ask(set(due) - set(found), settings.heartbeat_timeout())
        for peer in (each for each, answer in found.items() if answer is Silence.FROZEN):
            self._contacts.give_up(peer)
        self._silent |= {peer: each for peer, each in found.items() if isinstance(each, Silence)}
        return {peer: each for peer, each in found.items() if isinstance(each, Status)}

    def _has_quorum(self, rosters: list[Roster], answers: dict[Peer, Status]) -> bool:
        cut_off = [peer for peer, why in self._silent.items() if why is Silence.UNREACHABLE]
        here = [peer for peer, each in answers.items() if each.phase < Phase.FINISHED]
        if all(quorum.has_quorum(each, here, cut_off) for each in rosters):
            return True
        is_again, self._has_lacked_quorum = self._has_lacked_quorum, True
        if is_again and self._waited > _HEARTBEATS_TO_HEAL * settings.heartbeat_timeout():
            cut_off.sort(key=lambda each: (self._rank(each) is None, self._rank(each) or 0))
            ranks = [self._rank(each) for each in cut_off]
            names = [f"rank {rank} at {x.address}" for rank, x in zip(ranks, cut_off, strict=True)]
            raise cannot_go_on(
                f"This worker cannot reach {', '.join(names)}. The job may be going on there, so "
                "it must not go on here: after a cut link only the larger side does, or of two "
                "equal sides the one with the lowest rank.",
                "silent",
                ranks[0],
            )
        for peer in cut_off:
            del self._silent[peer]
        return False

    def _wait_for_more(self, count: int) -> None:
        if self._waited > settings.startup_timeout():
            raise cannot_go_on(
                f"The job has {count} worker(s) left, and needs {self._sizes[0]}. No others came "
                f"within {settings.startup_timeout():g} s, which COLLECTIVE_STARTUP_TIMEOUT sets.",
                "timeout",
            )
        self._silent = {k: v for k, v in self._silent.items() if v is Silence.DEAD}

    def _rank(self, peer: Peer) -> int | None:
        roster = self._contacts.status.roster
        return roster.peers.index(peer) if roster and peer in roster.peers else None

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._began


def _is_free(status: Status) -> bool:
    return status.phase == Phase.WAITING and not status.trying
