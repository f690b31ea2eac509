"""The owner's end of the link to one agent."""

import contextlib
import os
import queue
import subprocess
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO

from collective_strategy.cli import ssh
from collective_strategy.cli.agent import GREETING
from collective_strategy.cli.events import Notice
from collective_strategy.cli.hosts import Host
from collective_strategy.cli.interpreter import python_running

_AGENT = "from collective_strategy.cli.agent import main; main()"
_HEARTBEAT_SECONDS = 1
EXIT_SECONDS = 10  # For an agent that was told to kill its workers, or has lost its owner.


class AgentLink:
    """One host's agent, and the process that leads to it: ssh, or the agent itself.

    Threads do the reading and writing, so that a link that stalls holds up nothing else. They put
    `(link, message)` in the inbox, and `(link, None)` when the link has ended.
    """

    def __init__(self, host: Host, inbox: "queue.Queue[tuple[AgentLink, object]]") -> None:
        self.host, self._inbox = host, inbox
        self._outbox = queue.SimpleQueue[object]()
        self._has_greeted, self._is_closed = False, threading.Event()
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
        self._complaints = _start(self._read_complaints, process.stderr)
        self._threads = _start(self._read, process.stdout), _start(self._write, process.stdin)

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def cut(self) -> None:
        """Ends the link at once."""
        self._process.kill()

    def close(self) -> None:
        """Ends the link, on which the agent kills any workers that it still has."""
        self._is_closed.set()
        self._outbox.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS if self._has_greeted else 0)
        self._process.kill()
        self._process.wait()
        for thread in self._threads:
            thread.join(_HEARTBEAT_SECONDS)

    def _write(self, pipe: IO[bytes]) -> None:
        with pipe, _connection_over(pipe) as connection, contextlib.suppress(OSError):
            while True:
                try:
                    message = self._outbox.get(timeout=_HEARTBEAT_SECONDS)
                except queue.Empty:
                    message = None
                if self._is_closed.is_set():
                    # A child that this process has forked would keep the pipe open.
                    return connection.send_bytes(b"")
                connection.send(message)

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe, _connection_over(pipe) as connection:
            try:
                self._await_greeting(pipe)
                while True:
                    self._deliver(connection.recv())
            except (EOFError, OSError):
                self._complaints.join(_HEARTBEAT_SECONDS)  # For the last words of ssh.
            except Exception as error:
                self._deliver(ValueError(f"its agent is not understood: {error}"))
        self._deliver(None)

    def _await_greeting(self, pipe: IO[bytes]) -> None:
        """Skips what the login shell prints. The pipe has no buffer, so nothing more is taken."""
        while (line := pipe.readline()) != GREETING:
            if not line:
                raise EOFError
            if line.startswith(GREETING.rpartition(b" ")[0]):
                theirs, ours = (x.split()[-1].decode(errors="replace") for x in (line, GREETING))
                raise ValueError(f"it has version {theirs} of collective_strategy, not {ours}")
        self._has_greeted = True

    def _read_complaints(self, pipe: IO[bytes]) -> None:
        """Passes on what ssh, the login shell or the agent's Python prints as an error."""
        with pipe:
            for line in pipe:
                self._deliver(Notice(f"{self.host.name}: {line.decode(errors='replace').rstrip()}"))

    def _deliver(self, message: object) -> None:
        while not self._is_closed.is_set():
            with contextlib.suppress(queue.Full):
                return self._inbox.put((self, message), timeout=0.1)


def _start(work: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=work, args=[pipe], daemon=True)
    thread.start()
    return thread


def _connection_over(pipe: IO[bytes]) -> Connection:
    return Connection(os.dup(pipe.fileno()), readable=pipe.readable(), writable=pipe.writable())
