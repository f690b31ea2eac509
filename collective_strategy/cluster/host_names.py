"""Names of hosts, and Slurm's lists of them."""

import ipaddress
import re
import socket
from collections.abc import Iterator
from itertools import islice

LOOPBACK = "127.0.0.1"

_PATTERN = r"(?:[\w.-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+"
_MOST_HOSTS = 1 << 16


def expand(hosts: str, variable: str) -> list[str]:
    """Returns the hosts of a list like `gpu[08-11,14],big2`, which came from `variable`."""
    names: list[str] = []
    if re.fullmatch(rf"{_PATTERN}(?:,{_PATTERN})*", hosts, re.ASCII):
        everyone = (name for each in re.findall(_PATTERN, hosts) for name in _spell_out(each))
        names = list(islice(everyone, _MOST_HOSTS + 1))
    if not 0 < len(names) <= _MOST_HOSTS:
        raise ValueError(f"{variable} is {hosts!r}, which is not a list of hosts")
    return names


def _spell_out(pattern: str) -> Iterator[str]:
    prefix, bracket, rest = pattern.partition("[")
    if not bracket:
        yield pattern
        return
    ranges, _, suffix = rest.partition("]")
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        for number in range(int(first), int(last or first) + 1):
            yield from (f"{prefix}{number:0{len(first)}}{end}" for end in _spell_out(suffix))


def spells_loopback(host: str) -> bool:
    """Whether `host` means loopback on every machine, unlike a machine's own name."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.partition(".")[0] == "localhost"


def is_own_name(host: str) -> bool:
    """Whether `host` is this machine's name, with or without a domain."""
    return host.partition(".")[0].lower() == socket.gethostname().partition(".")[0].lower()


def leads_here(host: str) -> bool:
    """Whether `host` is this machine's name, or means one of its addresses."""
    if host == socket.gethostname():
        return True
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # It sends nothing, and only picks the address to send from.
            own = probe.getsockname()[0]
    except (OSError, UnicodeError):
        return False
    return own == address[0] or ipaddress.ip_address(address[0]).is_loopback
