"""Decides where a worker's door listens, and which address the others are given for it."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from collective_strategy import native
from collective_strategy.cluster import host_names, settings
from collective_strategy.cluster.description import Cluster, address_of, host_and_port
from collective_strategy.cluster.elastic.door import Door
from collective_strategy.logs import warn_once

_RETRY_SECONDS = 0.2


class Entrance(NamedTuple):
    """A door that listens.

    Attributes:
        address: Where the other workers call.
        host: The one IP address that it listens on, or None if it listens on all.
    """

    door: Door
    address: str
    host: str | None

    @property
    def own_address(self) -> str:
        """Where this worker itself can call. A service's address may not lead back."""
        return address_of(self.host or host_names.LOOPBACK, self.door.server_address[1])

    def host_for(self, addresses: Iterable[str]) -> str:
        """Returns the IP address at which the workers at `addresses` can reach this host."""
        if self.host:
            return self.host
        for address in addresses:
            with contextlib.suppress(OSError):
                if not host_names.spells_loopback(own := _route_to(address)[0]):
                    return own
        return host_names.LOOPBACK


def open_entrance(cluster: Cluster, own: str | None, make: Callable[[str, int], Door]) -> Entrance:
    """Listens at this worker's `own` address, or if it has none, towards rank 0.

    Args:
        make: Makes a door that listens on a host and port.

    Raises:
        ValueError: If it cannot.
    """
    try:
        return _at(own, cluster, make) if own else _towards_rank_0(cluster, make)
    except OSError as error:
        where = own or f"the interface that leads to {cluster.addresses[0]}"
        raise ValueError(
            f"This worker of an elastic job cannot listen on {where}: {error}"
        ) from None


def _at(address: str, cluster: Cluster, make: Callable[[str, int], Door]) -> Entrance:
    host, port = host_and_port(address)
    if why := _why_listen_everywhere(address, cluster):
        return Entrance(_everywhere(port, f"{address} {why}", make), address, None)
    door = make(host, port)
    return Entrance(door, address, str(door.server_address[0]))


def _towards_rank_0(cluster: Cluster, make: Callable[[str, int], Door]) -> Entrance:
    """Listens on the interface that leads to the coordinator.

    One worker of each other host takes the coordinator's port. The job then finds it again
    after a restart, even if the coordinator's host is gone.
    """
    coordinator = cluster.addresses[0]
    host, port = host_and_port(coordinator)
    own, theirs = _await_route_to(coordinator)
    is_loopback = host_names.spells_loopback(own)
    if is_loopback and (why := _why_listen_everywhere(coordinator, cluster)):
        # The name is this host's own, and other hosts know it by that.
        door = _everywhere(0, f"{coordinator} {why}", make)
        return Entrance(door, address_of(host, door.server_address[1]), None)
    if own != theirs and not is_loopback and not cluster.is_beside_rank_0:
        with contextlib.suppress(OSError):
            return Entrance(make(own, port), address_of(own, port), own)
    door = make(own, 0)
    return Entrance(door, address_of(own, door.server_address[1]), own)


def _why_listen_everywhere(address: str, cluster: Cluster) -> str:
    seconds = settings.startup_timeout()
    return native._why_listen_everywhere(address, cluster.is_on_one_host, seconds)


def _everywhere(port: int, why: str, make: Callable[[str, int], Door]) -> Door:
    risk = " With no COLLECTIVE_TOKEN, anyone who reaches it can join the job."
    warn_once(f"{why}, so this worker listens on all interfaces.{'' if settings.token() else risk}")
    return make("::" if socket.has_dualstack_ipv6() else "0.0.0.0", port)


def _await_route_to(address: str) -> tuple[str, str]:
    """Tries until the start-up's deadline, as a name may be unknown or stale while pods start."""
    deadline = time.monotonic() + settings.startup_timeout()
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return _route_to(address)
        time.sleep(_RETRY_SECONDS)
    return _route_to(address)


def _route_to(address: str) -> tuple[str, str]:
    """Returns the IP addresses of this end and the other, in a connection to `address`."""
    family, *_, theirs = socket.getaddrinfo(*host_and_port(address), type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(theirs)  # It sends nothing.
        return probe.getsockname()[0], str(theirs[0])
