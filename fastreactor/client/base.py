"""What both clients share: their options, their attributes and how long a close waits."""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from fastreactor._core.reporting import describe, logger
from fastreactor._poll import configure_tcp
from fastreactor.client.conversation import Conversation
from fastreactor.client.kernel import unacknowledged
from fastreactor.framing import Framing
from fastreactor.limits import Limits, check_count, check_seconds

if TYPE_CHECKING:
    from ssl import SSLContext, SSLObject

    from _typeshed import ReadableBuffer, StrOrBytesPath

    from fastreactor.client.tls import Tls

LIMITS = Limits()


class BaseClient:
    peer: Any
    """The server's address: `(host, port)`, or a path."""
    local: Any
    """This end's address, which the server sees as `conn.peer`."""

    def __init__(
        self,
        host: str,
        port: int | None,
        path: StrOrBytesPath | None,
        framing: Framing,
        ssl: SSLContext | bool | None,
        server_hostname: str | None,
        timeout: float | None,
        max_unread: int,
    ) -> None:
        _check_address(host, port, path)
        if not isinstance(framing, Framing):
            raise TypeError(f"framing must be a framing such as fastreactor.TLV, not {framing!r}")
        if timeout is not None:
            check_seconds("timeout", timeout)
        check_count("max_unread", max_unread)
        self._framing = framing
        self._encode = framing.encode
        self._host, self._port = host, port
        self._path = None if path is None else os.fsdecode(os.fsencode(path))  # Exactly a str.
        self._name = self._path or describe((host, port))
        self._tls = _make_tls(ssl, server_hostname, host if path is None else None)
        self._conversation = Conversation(framing, self._name, self._tls, max_unread)
        self.timeout = timeout

    @property
    def timeout(self) -> float | None:
        """Seconds that each call may take unless it says otherwise. None is no limit."""
        return self._conversation.timeout

    @timeout.setter
    def timeout(self, timeout: float | None) -> None:
        self._conversation.timeout = timeout

    @property
    def framing(self) -> Framing:
        return self._framing

    @property
    def closed(self) -> bool:
        """Whether `close` or `abort` has been called."""
        return self._conversation.closed

    @property
    def ssl_object(self) -> SSLObject | None:
        """The TLS session, for the server's certificate or the ALPN protocol. None without TLS."""
        return None if self._tls is None else self._tls.session

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'closed' if self.closed else 'to'} {self._name}>"

    def _adopt(self, sock: socket.socket) -> None:
        self.peer, self.local = sock.getpeername(), sock.getsockname()
        if self._path is None:
            self.peer, self.local = self.peer[:2], self.local[:2]
        configure_tcp(sock, LIMITS.keepalive)

    def _encode_many(self, bodies: Iterable[ReadableBuffer], id: Any, fields: dict[str, Any]) -> bytes:
        if isinstance(bodies, (bytes, bytearray, memoryview, str)):
            raise TypeError(f"send_many takes an iterable of bodies, not {type(bodies).__name__}; use send")
        encode = self._encode
        if fields:
            return b"".join([encode(body, id, **fields) for body in bodies])
        return b"".join([encode(body, id) for body in bodies])

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._conversation.named(error, "cannot connect to") from None
        except UnicodeError:  # From the IDNA codec, as for "10.0..1".
            invalid = OSError(errno.EINVAL, "not a valid host name")
            raise self._conversation.named(invalid, "cannot connect to") from None

    def _start_lingering(self, timeout: float | None) -> Linger:
        if timeout is None and not self.timeout:
            timeout = LIMITS.close_timeout
        return Linger(self._conversation.patience(timeout), self._name)


class Linger:
    """How long a close waits. Only output progress extends its deadline, up to a hard cap."""

    def __init__(self, patience: float, server: str) -> None:
        self._patience = patience
        self._server = server
        self._outstanding = 0
        self._deadline = monotonic() + patience
        self._last_moment = monotonic() + max(LIMITS.max_close_time, patience)

    def time_left(self, unsent: int, fd: int, input_ended: bool) -> float:
        """Seconds to wait yet, given the output that the client still holds. Not above 0 when done."""
        # Once input has ended nothing can provoke a reset, and the kernel will finish by itself.
        # Until then its count includes our FIN.
        before = self._outstanding
        self._outstanding = unsent + (0 if input_ended else max(unacknowledged(fd) - 1, 0))
        if input_ended and not unsent:
            return 0
        if self._outstanding < before:
            self._deadline = min(monotonic() + self._patience, self._last_moment)
        return self._deadline - monotonic()

    def finish(self) -> bool:
        """Log what was not delivered. True if there was none."""
        if self._outstanding:
            logger.warning("closed with %d bytes not delivered to %s", self._outstanding, self._server)
        return not self._outstanding


def _check_address(host: object, port: object, path: object) -> None:
    if (port is None) == (path is None):
        raise TypeError("give either a host and a port, or path= for a Unix socket")
    if not isinstance(host, str):
        raise TypeError(f"host must be a string, not {host!r}; write connect(host, port)")
    if port is None:
        if not hasattr(socket, "AF_UNIX"):
            raise ValueError("path= needs Unix sockets, which Python lacks on this platform")
    elif isinstance(port, bool) or not isinstance(port, int):
        raise TypeError(f"port must be an integer, not {port!r}")
    elif not 0 < port <= 65535:
        raise ValueError(f"port must be from 1 to 65535, not {port}")


def _make_tls(ssl: SSLContext | bool | None, server_hostname: str | None, host: str | None) -> Tls | None:
    if ssl is None or ssl is False:
        if server_hostname is not None:
            raise ValueError("server_hostname is only for TLS: pass ssl=True or an ssl.SSLContext as well")
        return None
    from ssl import SSLContext

    from fastreactor.client.tls import Tls

    if ssl is not True and not isinstance(ssl, SSLContext):
        raise TypeError(f"ssl must be True or an ssl.SSLContext, not {ssl!r}")
    return Tls(None if ssl is True else ssl, server_hostname or host)
