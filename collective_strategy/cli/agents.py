"""Starts an agent for each host of a job, and makes one job of their shares."""

import contextlib
import dataclasses
import math
import os
import queue
import signal
import time
from collections.abc import Sequence
from typing import cast

from collective_strategy.cli import ssh
from collective_strategy.cli.agent import Hello, Order
from collective_strategy.cli.agent_link import EXIT_SECONDS, AgentLink
from collective_strategy.cli.events import Audience, Event, Failure, Notice, Outcome
from collective_strategy.cli.hosts import Host
from collective_strategy.cli.shares import Share
from collective_strategy.cli.stopping import Stopper
from collective_strategy.cluster import host_names, settings
from collective_strategy.cluster.description import address_of

_TICK_SECONDS = 0.02
_RETRY_SECONDS = 5  # Between tries at a host that has gone away, before a restart.
_MOST_MESSAGES = 256  # With more than these unread, the agents have to wait.
_LOST_HOST_CODE = 255  # As ssh gives.
# An agent kills its workers once the owner has been silent for so many heartbeat timeouts.
_SILENT_TIMEOUTS = 6


def run_on_hosts(
    hosts: Sequence[Host], share: Share, restarts: int, audience: Audience, signals: list[int]
) -> Outcome:
    """Makes one attempt at a job, with each host's part of `share` in an agent there.

    Raises:
        OSError: If a host cannot be reached, or lacks the folder or the program.
        ValueError: If a host cannot run its part.
    """
    with contextlib.ExitStack() as stack:
        agents = _Agents(stack, hosts, audience, signals)
        hellos = agents.await_hellos(retries=restarts > 0)
        if signals:
            return Outcome(128 + signals[0])
        if len(hosts) > 1 and share.meeting is None:
            meeting = {"COLLECTIVE_COORDINATOR": _meeting_address(hosts, hellos)}
            share = dataclasses.replace(share, meeting=meeting)
        for index, host in enumerate(hosts):
            agents.links[host].send(_order(share, hosts, index, restarts, audience))
        return agents.watch(bool(share.elastic))


def _order(
    share: Share, hosts: Sequence[Host], index: int, restarts: int, audience: Audience
) -> Order:
    host, own = hosts[index], dataclasses.replace(share, host=index)
    if share.elastic and len(hosts) > 1:
        sizes = share.elastic._replace(host=host.name, has_the_chief=index == 0)
        own = dataclasses.replace(own, elastic=sizes)
    environment = ssh.portable(os.environ) if host.login else dict(os.environ)
    patience = _SILENT_TIMEOUTS * settings.heartbeat_timeout() if host.login else math.inf
    return Order(own, restarts, os.getcwd(), environment, audience.terminals, patience)


def _meeting_address(hosts: Sequence[Host], hellos: Sequence[Hello]) -> str:
    """Returns an address on the first host, at which all can reach it."""
    first = hosts[0]
    ours = [hello.owners_address for host, hello in zip(hosts, hellos, strict=True) if host.login]
    if first.login:
        name = ssh.real_name(first)
    elif not ours:
        name = host_names.LOOPBACK
    else:  # "localhost" would lead the other hosts to themselves.
        name = ours[0] if host_names.spells_loopback(first.name) and ours[0] else first.name
    return address_of(name, hellos[0].free_port)


class _Agents:
    """The agents of one attempt, and what has become of each."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        hosts: Sequence[Host],
        audience: Audience,
        signals: list[int],
    ) -> None:
        self._audience, self._signals = audience, signals
        self._inbox = queue.Queue[tuple[AgentLink, object]](_MOST_MESSAGES)
        self.links: dict[Host, AgentLink] = {}
        stack.callback(self._close)
        for host in hosts:
            self.links[host] = AgentLink(host, self._inbox)

    def await_hellos(self, retries: bool) -> list[Hello]:
        """Returns once all hosts have answered, so that no worker starts in vain, or on a signal.

        Args:
            retries: Whether to keep trying a host that cannot be reached, as it may be rebooting.
        """
        patience = settings.startup_timeout()
        deadline = time.monotonic() + patience
        hellos, retry_at = dict[Host, Hello](), dict[Host, float]()
        while (waiting := [x for x in self.links if x not in hellos]) and not self._signals:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{waiting[0].name} has not answered in {patience:g} s")
            for host in [x for x, when in retry_at.items() if when < time.monotonic()]:
                del retry_at[host]
                self.links[host].close()
                self.links[host] = AgentLink(host, self._inbox)
            match self._receive():
                case host, Hello() as hello:
                    hellos[host] = hello
                case host, None if retries:
                    hellos.pop(host, None)
                    retry_at[host] = time.monotonic() + _RETRY_SECONDS
                case host, None:
                    advice = ssh.NEEDS if host.login else ""
                    raise OSError(f"cannot start workers on {host.name}. {advice}")
        return [hellos[host] for host in self.links if host in hellos]

    def watch(self, is_elastic: bool) -> Outcome:
        """Relays both ways until all hosts are done, and stops them on a failure or a signal."""
        stopper, outcomes = Stopper(self._signals), dict[Host, Outcome]()
        give_up_at = math.inf
        while running := [link for host, link in self.links.items() if host not in outcomes]:
            messages: list[object] = [*self._audience.poll()]
            if number := stopper.due_signal():
                messages.append(number)
            if number == signal.SIGKILL:
                give_up_at = min(give_up_at, time.monotonic() + EXIT_SECONDS)
            for link in running:
                for message in messages:
                    link.send(message)
                if time.monotonic() > give_up_at:
                    link.cut()
            host, outcome = self._receive() or (None, None)
            if not host or host in outcomes:
                continue
            if not isinstance(outcome, Outcome):
                lost = Failure(f"host {host.name}", _LOST_HOST_CODE, "has lost its connection")
                outcome = Outcome(lost.exit_code, [] if is_elastic else [lost])
                if is_elastic:
                    self._audience.post(Notice(str(lost)))
            elif outcome.exit_code and not (outcome.failures or stopper.has_begun or is_elastic):
                # A signal was sent to the agent itself.
                stopped = Failure(f"host {host.name}", outcome.exit_code, "was stopped")
                outcome = outcome._replace(failures=[stopped])
            outcomes[host] = outcome
            if outcome.cause:
                stopper.note(outcome.cause)
        returns = [each for host in self.links for each in outcomes[host].returns]
        failures = [each for outcome in outcomes.values() for each in outcome.failures]
        codes = [outcome.exit_code for outcome in outcomes.values()]
        if is_elastic and not (self._signals or failures):
            # It does not matter what became of hosts that dropped out.
            final = [each.exit_code for each in outcomes.values() if each.saw_the_end]
            return Outcome(max(final or codes[-1:]), returns=returns)
        return stopper.outcome(failures, any(codes))._replace(returns=returns)

    def _receive(self) -> tuple[Host, Hello | Outcome | None] | None:
        """Passes events on for a moment. Returns any other message, with None for a link's end."""
        deadline = time.monotonic() + _TICK_SECONDS
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                link, message = self._inbox.get(timeout=left)
                if isinstance(message, Exception):
                    where = f"on {link.host.name}, " if link.host.login else ""
                    raise type(message)(f"{where}{message}")
                if message is None or isinstance(message, Hello | Outcome):
                    return link.host, message
                self._audience.post(cast(Event, message))
        return None

    def _close(self) -> None:
        for link in self.links.values():
            link.close()
