"""Reads the hosts that `-H` or `--hostfile` lists, and places workers on them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from collective_strategy.cluster.host_names import leads_here

# A name or a user never starts with "-", which ssh would take for an option.
_ENTRY = re.compile(
    r"(?:(?P<user>\w[\w.-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[\w:.%]+)\])"
    r"(?:(?:\s*:\s*|\s+slots\s*=\s*)(?P<slots>\d{1,6}))?(?:\s+max[_-]slots\s*=\s*\d+)?",
    re.ASCII,
)


class Login(NamedTuple):
    """What to tell ssh. Whatever is None is left to its configuration."""

    user: str | None = None
    port: int | None = None
    identity_file: str | None = None


class Host(NamedTuple):
    """A host of a job. `login` is None for the one that this process is on."""

    name: str = "localhost"
    login: Login | None = None


def parse(text: str, source: str, login: Login, default_slots: int = 1) -> dict[Host, int]:
    """Returns each host and how many workers it takes, in the order given.

    Args:
        text: Entries such as "a:4" or "a slots=4", between commas or on lines, with "#" comments.
            A host that is listed again gets the sum, as in the files that PBS and LSF write.
        source: Where the text is from, for errors.
        login: How to reach the hosts that are not this one.
    """
    slots: dict[tuple[str | None, str], int] = {}
    entries = [x.strip() for line in text.splitlines() for x in line.partition("#")[0].split(",")]
    for entry in filter(None, entries):
        match = _ENTRY.fullmatch(entry)
        if not match or not (count := int(match["slots"] or default_slots)):
            raise ValueError(
                f"{source} has {entry!r}, which is not a host and its number of workers, as in "
                "'node1:4' or 'node1 slots=4'"
            )
        key = match["user"], match["name"] or match["ipv6"]
        slots[key] = slots.get(key, 0) + count
    if not slots:
        raise ValueError(f"{source} lists no host")
    return {
        Host(name, None if not user and leads_here(name) else login._replace(user=user)): count
        for (user, name), count in slots.items()
    }


def fill(slots: Sequence[int], workers: int) -> list[int]:
    """Places workers on as few hosts as possible. Hosts that get none are left off the end."""
    counts = [min(each, workers - sum(slots[:index])) for index, each in enumerate(slots)]
    return [count for count in counts if count > 0]


def spread(slots: Sequence[int], workers: int) -> list[int]:
    """Places workers on the hosts in turn. Hosts that get none are left off the end."""
    places = sorted((turn, host) for host, count in enumerate(slots) for turn in range(count))
    taken = [host for _, host in places[:workers]]
    return [taken.count(host) for host in range(max(taken) + 1)]
