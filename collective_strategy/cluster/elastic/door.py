"""Carries one question and its answer between two workers, signed with the job's token."""

import contextlib
import enum
import hmac
import io
import os
import secrets
import socket
import socketserver
import threading
import time
from collections.abc import Callable

from collective_strategy.cluster.description import host_and_port

_GREETING, _NOTE = b"collective door1", b"collective note1"
_NONCE_BYTES, _LENGTH_BYTES, _SIGNATURE_BYTES = 16, 8, 32
_LONGEST_NOTE, _LONGEST_QUESTION, _LONGEST_ANSWER = 1 << 10, 4 << 20, 16 << 30
_CONNECT_SECONDS = 3.0
_VISIT_SECONDS = 10.0  # So long a visitor may keep a thread of the door waiting.
_TRIES = 20  # A process that is dying first accepts connections, and then resets them.


class Silence(enum.Enum):
    """Why there is no answer."""

    DEAD = "no worker listens there"
    FOREIGN = "it has another COLLECTIVE_TOKEN, or another number or list of workers"
    FROZEN = "it does not answer"
    UNREACHABLE = "it cannot be reached"  # Only such a worker may still be training.


class Door(socketserver.ThreadingTCPServer):
    """Answers other workers from threads of its own, whatever the program is doing.

    Attributes:
        notes: What others have left while this process was frozen. Once a later visitor has been
            answered, all of it is here.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, host: str, port: int, secret: bytes, answer: Callable[[bytes], bytes]):
        self.address_family, _, _, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        self._secret, self._answer, self.notes = secret, answer, set[bytes]()
        super().__init__((str(address[0]), port), socketserver.BaseRequestHandler)
        # A child that kept the port would make a dead worker look frozen.
        os.register_at_fork(after_in_child=self.socket.close)

    def server_bind(self) -> None:
        if self.server_address[0] == "::":  # All interfaces, with their IPv4 addresses too.
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def open(self) -> None:
        threading.Thread(target=self.serve_forever, name="door", daemon=True).start()

    def verify_request(
        self, request: socket.socket | tuple[bytes, socket.socket], client_address: object
    ) -> bool:
        """Takes a note in, before the next visitor. Nothing else is sent ahead of the greeting."""
        assert isinstance(request, socket.socket)
        with contextlib.suppress(OSError, EOFError):
            early = io.BytesIO(request.recv(_LONGEST_NOTE, socket.MSG_DONTWAIT))
            if _read(early, len(_NOTE)) == _NOTE:
                self.notes |= {_receive(early, self._secret, _LONGEST_NOTE) or b""}
            return False
        return True

    def finish_request(
        self, request: socket.socket | tuple[bytes, socket.socket], client_address: object
    ) -> None:
        assert isinstance(request, socket.socket)
        request.settimeout(_VISIT_SECONDS)
        with contextlib.suppress(OSError, EOFError), request.makefile("rb") as stream:
            request.sendall(_GREETING + (ours := secrets.token_bytes(_NONCE_BYTES)))
            theirs = _read(stream, _NONCE_BYTES)
            question = _receive(stream, self._secret + ours, _LONGEST_QUESTION)
            if question is None:
                return request.sendall(_signed(b"", b""))
            request.sendall(_signed(self._answer(question), self._secret + theirs + ours))


def knock(address: str, secret: bytes, question: bytes, seconds: float) -> bytes | Silence:
    """Returns the answer of the door at `address`, which has so many seconds for it."""
    deadline = time.monotonic() + 2 * seconds
    for _ in range(_TRIES):
        connection = _connect(address)
        if isinstance(connection, Silence):
            return connection
        try:
            with connection:
                connection.settimeout(seconds)
                return _converse(connection, secret, question)
        except TimeoutError:
            # The host of a frozen worker still accepts connections. Behind a cut link it does not.
            if isinstance(again := _connect(address), Silence):
                return again
            again.close()
            return Silence.FROZEN
        except (OSError, EOFError):
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
    return Silence.UNREACHABLE


def leave_note(address: str, secret: bytes, note: bytes) -> None:
    """Has a frozen worker's host keep a note for it, which outlasts this process."""
    if not isinstance(connection := _connect(address), Silence):
        with connection, contextlib.suppress(OSError):
            connection.sendall(_NOTE + _signed(note, secret))


def _connect(address: str) -> socket.socket | Silence:
    try:
        connection = socket.create_connection(host_and_port(address), _CONNECT_SECONDS)
    except ConnectionRefusedError:
        return Silence.DEAD
    except OSError:
        return Silence.UNREACHABLE
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # It must not block a port.
    return connection


def _converse(connection: socket.socket, secret: bytes, question: bytes) -> bytes | Silence:
    """Waits to be greeted first, so that nothing is sent to another program that has the port."""
    if connection.getsockname() == connection.getpeername():  # An unused port can reach itself.
        return Silence.DEAD
    with connection.makefile("rb") as stream:
        if _read(stream, len(_GREETING)) != _GREETING:
            return Silence.DEAD
        try:
            theirs, ours = _read(stream, _NONCE_BYTES), secrets.token_bytes(_NONCE_BYTES)
            connection.sendall(ours + _signed(question, secret + theirs))
            answer = _receive(stream, secret + ours + theirs, _LONGEST_ANSWER)
        except TimeoutError:  # It has greeted, so the link may be what is at fault.
            raise EOFError from None
    return Silence.FOREIGN if answer is None else answer


def _signed(message: bytes, key: bytes) -> bytes:
    return len(message).to_bytes(_LENGTH_BYTES, "big") + message + _signature(message, key)


def _signature(message: bytes, key: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def _receive(stream: io.BufferedIOBase, key: bytes, longest: int) -> bytes | None:
    """Returns the next message, or None if it is too long or not signed with `key`."""
    length = int.from_bytes(_read(stream, _LENGTH_BYTES), "big")
    if length > longest:
        return None
    message, signature = _read(stream, length), _read(stream, _SIGNATURE_BYTES)
    return message if hmac.compare_digest(signature, _signature(message, key)) else None


def _read(stream: io.BufferedIOBase, count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise EOFError
    return data
