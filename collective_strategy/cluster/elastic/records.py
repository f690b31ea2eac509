"""What the workers of an elastic job tell each other about themselves. It travels as JSON."""

import enum
import json
from typing import NamedTuple


class Peer(NamedTuple):
    """One process. Its replacement has the same slot, and perhaps the same address."""

    id: str
    slot: int  # Its rank in the cluster's description.
    address: str  # Of its door.


class Roster(NamedTuple):
    """The workers of one job in the series.

    Attributes:
        peers: By rank.
        address: Where rank 0 waits for the rendezvous.
        job: The same in all rosters of one series, and in no other.
        base: The number of the roster that it follows, or 0 for the first.
        judged: The keys of the rosters of which it has a quorum.
    """

    number: int
    peers: tuple[Peer, ...]
    address: str
    job: str
    base: int = 0
    judged: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Tells it from any other, since two workers may offer rosters of one number."""
        return f"roster {self.number} of {self.peers[0].id}"


class Phase(enum.IntEnum):
    """What a worker is doing."""

    FOUNDING = 0  # It has just started, and has found no job that runs.
    BUSY = 1  # It trains, or is not yet ready to.
    WAITING = 2  # It takes an offer of a new roster.
    ENTERING = 3  # It has no state yet, but is in a job that is about to give it some.
    FINISHED = 4  # Its program has ended without an exception.
    FAILED = 5
    FOUND_NO_JOB = 6  # Starting it again would be of no use.


class Status(NamedTuple):
    """A worker's account of itself.

    Attributes:
        has_state: Whether it is a *veteran*, which has what a *newcomer* needs to train.
        roster: The last whose rendezvous was completed with it.
        offers: Those that it has accepted since. For all it knows, any may have been completed.
        trying: The key of the offer whose rendezvous it is on its way to.
        heard_of: On a newcomer, the newest roster that it knows of, for others that seek the job.
        is_given_up: Whether a veteran has found it frozen since it entered its roster.
    """

    peer: Peer
    phase: Phase = Phase.FOUNDING
    has_state: bool = False
    roster: Roster | None = None
    offers: tuple[Roster, ...] = ()
    trying: str = ""
    heard_of: Roster | None = None
    is_given_up: bool = False

    @property
    def is_veteran(self) -> bool:
        """Whether it has the state, and is still at work."""
        return self.has_state and self.phase < Phase.FINISHED

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @staticmethod
    def decode(text: bytes) -> "Status":
        peer, phase, has_state, last, offers, trying, heard, is_given_up = json.loads(text)
        last, heard = (each and _roster_from(*each) for each in (last, heard))
        offers = tuple(_roster_from(*each) for each in offers)
        return Status(
            Peer(*peer), Phase(phase), has_state, last, offers, trying, heard, is_given_up
        )


def _roster_from(
    number: int,
    peers: list[tuple[str, int, str]],
    address: str,
    job: str,
    base: int,
    judged: list[str],
) -> Roster:
    return Roster(number, tuple(Peer(*each) for each in peers), address, job, base, tuple(judged))
