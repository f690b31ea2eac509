"""Runs one host's share of a job on behalf of another process: `run -H` over ssh, or `launch`.

The two exchange pickles on the agent's standard input and output:

    agent: the line GREETING, then `Hello`
    owner: `Order`
    agent: any number of events, then an `Outcome` or an error
    owner, meanwhile: replies, and the numbers of signals

So the command, the environment and the token are on no command line, and pass through no shell.
"""

import contextlib
import os
import signal
import socket
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import NamedTuple

from collective_strategy import __version__
from collective_strategy.cli.events import Event, Outcome, Reply, Terminals
from collective_strategy.cli.shares import Share, run_share
from collective_strategy.cli.stopping import collecting_signals
from collective_strategy.cluster.environment import without_job

# What comes before this line was printed by the login shell.
GREETING = f"collective-strategy agent {__version__}\n".encode()


class Hello(NamedTuple):
    """What only the agent can know."""

    free_port: int  # On its host, for rank 0.
    owners_address: str  # Where its ssh connection came from, if it has one.


class Order(NamedTuple):
    """What the agent is to do. It adds `environment` to its own."""

    share: Share
    restarts: int
    folder: str
    environment: Mapping[str, str]
    terminals: Terminals


class _Owner:
    """The `Audience` of an agent. When the owner is gone, the workers are killed."""

    def __init__(self, signals: list[int]) -> None:
        self.terminals: Terminals = None, None
        self._signals = signals
        self._is_gone = False
        self._incoming = Connection(os.dup(0), writable=False)
        self._outgoing = Connection(os.dup(1), readable=False)
        # Nothing else must read or write those two.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.write(self._outgoing.fileno(), b"\n" + GREETING)

    def await_order(self) -> Order:
        order: Order = self._incoming.recv()
        self.terminals = order.terminals
        return order

    def post(self, event: Event | Hello | Outcome | Exception) -> None:
        with contextlib.suppress(OSError):  # `poll` will find that the owner is gone.
            self._outgoing.send(event)

    def poll(self) -> list[Reply]:
        replies = []
        try:
            while not self._is_gone and self._incoming.poll():
                if isinstance(message := self._incoming.recv(), int):
                    self._signals.append(message)
                else:
                    replies.append(message)
        except (EOFError, OSError):
            self._is_gone = True
            self._signals.append(signal.SIGKILL)
        return replies


def main() -> None:
    """Serves one order."""
    with collecting_signals() as signals, socket.socket() as holder:
        owner = _Owner(signals)
        # Bound but not listening, this keeps the port from others, and rank 0 can still take it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        owners_address = os.environ.get("SSH_CONNECTION", "").partition(" ")[0]
        owner.post(Hello(holder.getsockname()[1], owners_address))
        try:
            order = owner.await_order()
        except EOFError:
            return  # Another host could not be reached.
        try:
            for name in os.environ.keys() - without_job(os.environ).keys():
                del os.environ[name]  # As when a login to a Slurm node is adopted by a job.
            os.environ.update(order.environment)
            os.chdir(order.folder)
            owner.post(run_share(order.share, order.restarts, owner, signals))
        except (ValueError, OSError) as error:
            owner.post(error)
