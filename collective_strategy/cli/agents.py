"""Starts an agent for each host of a job, and makes one job of their shares."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from multiprocessing import connection

from collective_strategy.cli import ssh
from collective_strategy.cli.agent import GREETING, Hello, Order
from collective_strategy.cli.events import Audience, Failure, Notice, Outcome
from collective_strategy.cli.hosts import Host
from collective_strategy.cli.interpreter import python_running
from collective_strategy.cli.shares import Share
from collective_strategy.cli.stopping import Stopper
from collective_strategy.cluster import settings
from collective_strategy.cluster.description import address_of

_AGENT = "from collective_strategy.cli.agent import main; main()"
_TICK_SECONDS = 0.02
_EXIT_SECONDS = 10  # For an agent that was told to kill its workers, or has lost its owner.
_LOST_HOST_CODE = 255  # As ssh gives.


class _Agent:
    """One host's agent, and the process that leads to it: ssh, or the agent itself."""

    def __init__(self, stack: contextlib.ExitStack, host: Host, audience: Audience) -> None:
        self.host, self._audience = host, audience
        self.hello: Hello | None = None
        self.outcome: Outcome | None = None
        self.is_lost = False
        command = python_running(_AGENT)
        # In its own session, it gets Ctrl-C only from us.
        self._process = process = subprocess.Popen(
            ssh.command(host, command) if host.login else command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin and process.stdout and process.stderr
        with process.stdin, process.stdout:
            self._outgoing = connection.Connection(os.dup(process.stdin.fileno()), readable=False)
            self.incoming = connection.Connection(os.dup(process.stdout.fileno()), writable=False)
        self._errors = stack.enter_context(process.stderr)
        os.set_blocking(self._errors.fileno(), False)
        stack.callback(self._end)
        self._line: bytes | None = b""  # The line being read, until the greeting has come.

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` will find that it is gone.
            self._outgoing.send(message)

    def receive(self) -> None:
        """Takes the next message. Call it when `incoming` is readable."""
        try:
            if self._line is not None:
                return self._await_greeting()
            message = self.incoming.recv()
        except (EOFError, OSError):
            return self.lose("has lost its connection")
        if isinstance(message, Hello):
            self.hello = message
        elif isinstance(message, Outcome):
            self.outcome = message
        elif isinstance(message, Exception):
            raise type(message)(f"on {self.host.name}, {message}") if self.host.login else message
        else:
            self._audience.post(message)

    def relay_errors(self) -> None:
        """Shows what ssh, the login shell or the agent's Python has complained of."""
        for line in (self._errors.read() or b"").decode(errors="replace").splitlines():
            self._audience.post(Notice(f"{self.host.name}: {line}"))

    def lose(self, how: str) -> None:
        """Gives the host up."""
        self.relay_errors()
        self._process.kill()
        failure = Failure(f"host {self.host.name}", _LOST_HOST_CODE, how)
        self.outcome, self.is_lost = Outcome(failure.exit_code, [failure]), True

    def _await_greeting(self) -> None:
        """Reads one byte, so as to take none that follows the greeting."""
        if not (byte := os.read(self.incoming.fileno(), 1)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # For its last words.
            raise EOFError
        line = (self._line or b"") + byte
        if byte == b"\n" and line != GREETING and line.startswith(GREETING.rpartition(b" ")[0]):
            theirs, ours = (each.split()[-1].decode(errors="replace") for each in (line, GREETING))
            raise ValueError(f"{self.host.name} has collective_strategy {theirs}, not {ours}")
        self._line = None if line == GREETING else b"" if byte == b"\n" else line

    def _end(self) -> None:
        self._outgoing.close()  # On which it kills any workers that it still has.
        self.incoming.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if self.hello else 0)
        self._process.kill()
        self._process.wait()


def run_on_hosts(
    hosts: Sequence[Host], share: Share, restarts: int, audience: Audience, signals: list[int]
) -> Outcome:
    """Makes one attempt at a job, with each host's part of `share` in an agent there.

    Raises:
        OSError: If a host cannot be reached, or lacks the folder or the program.
        ValueError: If a host cannot run its part.
    """
    with contextlib.ExitStack() as stack:
        agents = [_Agent(stack, host, audience) for host in hosts]
        _await_hellos(agents, signals)
        if signals:
            return Outcome(128 + signals[0])
        if len(hosts) > 1 and share.meeting is None:
            share = dataclasses.replace(share, meeting={"COLLECTIVE_COORDINATOR": _meet(agents)})
        for index, agent in enumerate(agents):
            own = dataclasses.replace(share, host=index)
            if share.elastic and len(hosts) > 1:
                sizes = share.elastic._replace(host=agent.host.name, has_the_chief=index == 0)
                own = dataclasses.replace(own, elastic=sizes)
            environment = ssh.portable(os.environ) if agent.host.login else dict(os.environ)
            agent.send(Order(own, restarts, os.getcwd(), environment, audience.terminals))
        outcome = _watch(agents, bool(share.elastic), audience, signals)
        returns = [each for agent in agents if agent.outcome for each in agent.outcome.returns]
        return outcome._replace(returns=returns)


def _await_hellos(agents: Sequence[_Agent], signals: list[int]) -> None:
    """No worker starts until all hosts have answered."""
    patience = settings.startup_timeout()
    deadline = time.monotonic() + patience
    while (waiting := [agent for agent in agents if not agent.hello]) and not signals:
        _receive(waiting)
        if failed := next((agent.host for agent in waiting if agent.is_lost), None):
            raise OSError(
                f"cannot start workers on {failed.name}. {ssh.NEEDS * bool(failed.login)}"
            )
        if time.monotonic() > deadline:
            raise TimeoutError(f"{waiting[0].host.name} has not answered in {patience:g} s")


def _receive(agents: Sequence[_Agent]) -> None:
    ready = connection.wait([agent.incoming for agent in agents], _TICK_SECONDS)
    for agent in agents:
        agent.relay_errors()
        if agent.incoming in ready:
            agent.receive()


def _meet(agents: Sequence[_Agent]) -> str:
    """Returns an address on the first host, at which all can reach it."""
    first, hellos = agents[0].host, [x.hello for x in agents if x.hello]
    ours = [x.owners_address for agent, x in zip(agents, hellos, strict=True) if agent.host.login]
    if first.login:
        name = ssh.real_name(first)
    elif not ours:
        name = "127.0.0.1"
    else:  # "localhost" would lead the other hosts to themselves.
        name = ours[0] if first.is_loopback and ours[0] else first.name
    return address_of(name, hellos[0].free_port)


def _watch(
    agents: Sequence[_Agent], is_elastic: bool, audience: Audience, signals: list[int]
) -> Outcome:
    """Relays both ways until all hosts are done, and stops them on a failure or a signal."""
    stopper, outcomes = Stopper(signals), list[Outcome]()
    give_up_at = float("inf")
    while running := [agent for agent in agents if not agent.outcome]:
        _receive(running)
        messages: list[object] = [*audience.poll()]
        if number := stopper.due_signal():
            messages.append(number)
        if number == signal.SIGKILL:
            give_up_at = min(give_up_at, time.monotonic() + _EXIT_SECONDS)
        for agent in running:
            if not agent.outcome and time.monotonic() > give_up_at:
                agent.lose("does not answer")
            if not agent.outcome:
                for message in messages:
                    agent.send(message)
                continue
            outcome = agent.outcome
            if outcome.exit_code and not (outcome.failures or stopper.has_begun or is_elastic):
                # A signal was sent to the agent itself.
                stopped = Failure(f"host {agent.host.name}", outcome.exit_code, "was stopped")
                outcome = outcome._replace(failures=[stopped])
            outcomes.append(outcome)
            if outcome.cause and not is_elastic:
                stopper.note(outcome.cause)
            elif agent.is_lost:
                audience.post(Notice(str(outcome.cause)))
    if is_elastic and not signals:  # It does not matter what became of hosts that dropped out.
        codes = [each.exit_code for each in outcomes if each.saw_the_end]
        return Outcome(max(codes) if codes else outcomes[-1].exit_code)
    failures = [failure for each in outcomes for failure in each.failures]
    return stopper.outcome(failures, any(each.exit_code for each in outcomes))
