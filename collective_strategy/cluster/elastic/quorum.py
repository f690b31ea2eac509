"""Decides who may go on, such that the two sides of a cut link never both do."""

from collections.abc import Collection

from collective_strategy.cluster.elastic.records import Peer, Roster, Status


def has_quorum(roster: Roster, here: Collection[Peer], unreachable: Collection[Peer]) -> bool:
    """Whether those of the roster that are `here` outnumber those that may be going on elsewhere.

    Workers that are known to be dead or frozen count for neither side. Of two equal sides, the one
    with the lowest rank wins.
    """
    sides = [peer in here for peer in roster.peers if peer in here or peer in unreachable]
    ours, theirs = sides.count(True), sides.count(False)
    return ours > theirs or (ours == theirs and sides[:1] != [False])


def open_rosters(own: Status, others: Collection[Status]) -> list[Roster]:
    """Returns the rosters that a new one needs a quorum of: the last, and all offered since.

    An offer's rendezvous may have been completed for some of its workers, who then go by it.
    """
    assert own.roster
    offers = {each.key: each for status in (own, *others) for each in status.offers}
    return [own.roster, *(each for each in offers.values() if each.base >= own.roster.number)]


def may_accept(own: Status, offer: Roster) -> bool:
    """Whether an offer was made in the knowledge of every roster that this worker may be in."""
    if own.roster and own.roster.number > offer.base:
        return False
    rivals = [each for each in own.offers if each.base >= offer.base > 0]
    return all(each.key in offer.judged for each in rivals)
