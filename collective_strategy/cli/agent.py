"""Runs one host's share of a job on behalf of another process: `run -H` over ssh, or `launch`.

The two exchange pickles on the agent's standard input and output:

    agent: the line GREETING, then `Hello`
    owner: `Order`
    agent: any number of events, then an `Outcome` or an error
    owner, meanwhile: replies, the numbers of signals, and None to show that it is there

So the command, the environment and the token are on no command line, and pass through no shell.
"""

import contextlib
import os
import queue
import signal
import socket
import threading
import time
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import NamedTuple

from collective_strategy import __version__
from collective_strategy.cli.events import Event, Outcome, Reply, Terminals
from collective_strategy.cli.shares import Share, run_share
from collective_strategy.cli.stopping import collecting_signals
from collective_strategy.cluster import settings
from collective_strategy.cluster.environment import without_job

# What comes before this line was printed by the login shell.
GREETING = f"collective-strategy agent {__version__}\n".encode()
_LEAST_PATIENCE = 3  # Seconds. The owner shows once a second that it is there.


class Hello(NamedTuple):
    """What only the agent can know."""

    free_port: int  # On its host, for rank 0.
    owners_address: str  # Where its ssh connection came from, if it has one.


class Order(NamedTuple):
    """What the agent is to do. It adds `environment` to its own.

    `patience` is the seconds of silence after which it takes the owner for gone. Until the order
    has come, that is the start-up timeout.
    """

    share: Share
    restarts: int
    folder: str
    environment: Mapping[str, str]
    terminals: Terminals
    patience: float


class _Owner:
    """The `Audience` of an agent.

    When the owner is gone, the agent exits at once, even if it is stuck in writing to the owner.
    Its workers are then killed and swept up, as when `run` is killed.
    """

    def __init__(self, signals: list[int]) -> None:
        self.terminals: Terminals = None, None
        self._signals = signals
        self._orders, self._replies = queue.SimpleQueue[Order](), queue.SimpleQueue[Reply]()
        self._incoming = Connection(os.dup(0), writable=False)
        self._outgoing = Connection(os.dup(1), readable=False)
        # Nothing else must read or write those two.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.write(self._outgoing.fileno(), b"\n" + GREETING)
        self._patience, self._silence = max(settings.startup_timeout(), _LEAST_PATIENCE), 0
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._watch, args=[os.getppid()], daemon=True).start()

    def await_order(self) -> Order:
        order = self._orders.get()
        self.terminals = order.terminals
        return order

    def post(self, event: Event | Hello | Outcome | Exception) -> None:
        with contextlib.suppress(OSError):  # `_listen` will find that the owner is gone.
            self._outgoing.send(event)

    def poll(self) -> list[Reply]:
        return [self._replies.get() for _ in range(self._replies.qsize())]

    def _listen(self) -> None:
        try:
            while True:
                message, self._silence = self._incoming.recv(), 0
                if isinstance(message, Order):
                    self._patience = message.patience
                    self._orders.put(message)
                elif isinstance(message, int):
                    self._signals.append(message)
                elif message:
                    self._replies.put(message)
        except (EOFError, OSError):  # An empty message, the owner's last, gives EOFError too.
            pass
        except Exception:
            traceback.print_exc()
        os._exit(1)

    def _watch(self, parent: int) -> None:
        """The pipe stays open behind a cut link, and in a child that the owner has forked."""
        while os.getppid() == parent and self._silence <= self._patience:
            time.sleep(1)
            self._silence += 1  # Not by the clock, which runs on while this host is suspended.
        os._exit(1)


def main() -> None:
    """Serves one order."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit codes are lost.
    with collecting_signals() as signals, socket.socket() as holder:
        owner = _Owner(signals)
        # Bound but not listening, this keeps the port from others, and rank 0 can still take it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        owners_address = os.environ.get("SSH_CONNECTION", "").partition(" ")[0]
        owner.post(Hello(holder.getsockname()[1], owners_address))
        order = owner.await_order()
        try:
            for name in os.environ.keys() - without_job(os.environ).keys():
                del os.environ[name]  # As when a login to a Slurm node is adopted by a job.
            os.environ.update(order.environment)
            os.chdir(order.folder)
            owner.post(run_share(order.share, order.restarts, owner, signals))
        except (ValueError, OSError) as error:
            owner.post(error)
