"""The end in `run` of its workers' debuggers. The other end is `collective_strategy._debugger`."""

import contextlib
import os
import socket
import time
import uuid
from pathlib import Path

from collective_strategy import _debugger
from collective_strategy.cli.events import Answer, Audience, Debugging, Prompt, Reply

_REQUEST_SECONDS = 5
_YEAR_SECONDS = 365 * 24 * 3600


class Debuggers:
    """Passes on each request for a line, which is one connection, and later its answer."""

    def __init__(self, stack: contextlib.ExitStack, scratch: Path, audience: Audience) -> None:
        self._scratch, self._audience = scratch, audience
        self._asking: dict[str, socket.socket] = {}
        self.door = stack.enter_context(socket.socket(socket.AF_UNIX))
        with _debugger.address_in(str(scratch)) as address:
            self.door.bind(address)
        self.door.listen()
        stack.callback(self._hang_up)

    def admit(self) -> None:
        """Takes a request. Call it when `door` is readable."""
        connection, _ = self.door.accept()
        connection.settimeout(_REQUEST_SECONDS)
        self._asking[ticket := uuid.uuid4().hex] = connection
        with contextlib.suppress(OSError), connection.makefile("rb") as request:
            name, _, rest = request.read().partition(b"\n")
            debugger, _, text = rest.partition(b"\n")
            self._audience.post(Prompt(name.decode(), (name + debugger).decode(), ticket, text))

    def handle(self, reply: Reply) -> None:
        match reply:
            case Answer(ticket, line) if ticket in self._asking:  # Else it is another host's.
                with contextlib.suppress(OSError), self._asking.pop(ticket) as connection:
                    connection.sendall(line)
            case Debugging(is_on):
                # The workers' timeouts count from this file's time: see native/core/debugging.h.
                (mark := self._scratch / "debugged").touch()
                os.utime(mark, (0, time.time() + _YEAR_SECONDS * is_on))

    def _hang_up(self) -> None:
        for connection in self._asking.values():
            connection.close()
