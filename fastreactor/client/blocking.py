"""The blocking client."""

from __future__ import annotations

import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from fastreactor.client.base import LIMITS, BaseClient
from fastreactor.client.inbox import ConnectionClosed
from fastreactor.client.readiness import waiter
from fastreactor.client.stream import Stream
from fastreactor.framing import TLV, Framing, Message
from fastreactor.limits import GIB

if TYPE_CHECKING:
    from ssl import SSLContext

    from _typeshed import ReadableBuffer, StrOrBytesPath

HANDSHAKE_READ_SIZE = 64 * 1024


class Client(BaseClient):
    """A connection made by `connect`. Any number of threads may use it at once."""

    def _open(self) -> None:
        deadline = None if self.timeout is None else monotonic() + self.timeout
        with self._connecting(), ExitStack() as on_failure:
            if sys.platform != "win32" and self._path is not None:
                self._sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                self._sock.settimeout(self.timeout)
                self._sock.connect(self._path)
            else:
                address = (self._host, self._port or 0)
                self._sock = on_failure.enter_context(socket.create_connection(address, self.timeout))
            self._adopt(self._sock)
            self._shake_hands(deadline)
            self._stream = Stream(self._conversation, self._sock, self._encode)
            on_failure.pop_all()

    def _shake_hands(self, deadline: float | None) -> None:
        if self._tls is None:
            return
        deadline = deadline or monotonic() + LIMITS.handshake_timeout
        self._sock.sendall(self._tls.shake_hands(b""))
        while not self._tls.established:
            if not waiter(self._sock, True, False)(1000 * max(deadline - monotonic(), 0)):
                raise TimeoutError("timed out in the TLS handshake")
            if not (received := self._sock.recv(HANDSHAKE_READ_SIZE)):
                raise ConnectionClosed("it closed the connection in the TLS handshake")
            self._sock.sendall(self._tls.shake_hands(received))
        self._conversation.feed(b"")

    def send(
        self, body: ReadableBuffer, /, id: Any = None, *, timeout: float | None = None, **fields: Any
    ) -> None:
        """Send one message, and return once the kernel has it. After a time-out it is still sent, whole."""
        self._stream.write(self._encode(body, id, **fields) if fields else self._encode(body, id), timeout)

    def send_many(
        self,
        bodies: Iterable[ReadableBuffer],
        /,
        id: Any = None,
        *,
        timeout: float | None = None,
        **fields: Any,
    ) -> None:
        """Send a message for each body, in one system call. If one does not fit the framing, none is sent."""
        self._stream.write(self._encode_many(bodies, id, fields), timeout)

    def write(self, raw: ReadableBuffer, /, *, timeout: float | None = None) -> None:
        """Send bytes as they are."""
        self._stream.write(raw if type(raw) is bytes else bytes(memoryview(raw)), timeout)

    def receive(self, timeout: float | None = None) -> Message:
        """Return the next message that no request has claimed. Raises ConnectionClosed after the last."""
        return self._stream.receive(timeout)

    def request(
        self,
        body: ReadableBuffer,
        /,
        id: Any = None,
        *,
        expect: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Message:
        """Send one message and return its answer: the next with its id (or `expect`) and `echo` fields."""
        return self._stream.request(body, id, expect, fields, timeout)

    def __iter__(self) -> Iterator[Message]:
        """Messages, until the connection is closed."""
        with suppress(ConnectionClosed):
            while True:
                yield self.receive()

    def write_eof(self, timeout: float | None = None) -> None:
        """Tell the server that nothing more will be sent. Its messages can still be received."""
        self._stream.write_eof(timeout)

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what was sent, and wait for the server to close too, discarding further messages.

        Gives up after `timeout` seconds without progress. Returns whether the server did close in order.
        """
        linger, stream, sock = self._start_lingering(timeout), self._stream, self._sock
        if self.closed:
            return False
        try:
            stream.queue_eof()
            self._conversation.close()
            while (left := linger.time_left(stream.unsent_size(), sock.fileno(), stream.eof_received)) > 0:
                if not stream.linger(left):
                    return False
            return linger.finish() and stream.eof_received and not self._conversation.broken
        finally:
            self.abort()

    def abort(self) -> None:
        """Close at once. What the server has not yet read may be lost."""
        self._conversation.close()
        self._stream.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.abort()
        else:
            self.close()


def connect(
    host: str = "127.0.0.1",
    port: int | None = None,
    *,
    path: StrOrBytesPath | None = None,
    framing: Framing = TLV,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    timeout: float | None = None,
    max_unread: int = GIB,
) -> Client:
    """Connect to a server at `host` and `port`, or to the Unix socket at `path`.

    `ssl=True` verifies the server against the system's certificates. `timeout` applies to connecting
    and to each later call. `max_unread` bounds the memory of messages that wait for `receive`.
    """
    client = Client(host, port, path, framing, ssl, server_hostname, timeout, max_unread)
    client._open()
    return client
