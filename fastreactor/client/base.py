"""What the blocking client and the asyncio client share, apart from the inbox."""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from fastreactor._core.reporting import describe, logger
from fastreactor._poll import configure_tcp
from fastreactor.client.inbox import ConnectionClosed, Inbox
from fastreactor.client.kernel import unacknowledged
from fastreactor.framing import Framing
from fastreactor.limits import Limits, check_count, check_seconds

if TYPE_CHECKING:
    from asyncio import Future
    from ssl import SSLContext, SSLObject

    from fastreactor.client.tls import Tls

LIMITS = Limits()


def settle(waiter: Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class BaseClient:
    peer: Any
    """The server's address: `(host, port)`, or a path."""
    local: Any
    """This end's address, which the server sees as `conn.peer`."""

    def __init__(
        self,
        host: str,
        port: int | None,
        path: str | os.PathLike[str] | None,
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
        self.timeout = timeout
        """Seconds that each call may take unless it says otherwise. None is no limit."""
        self._framing = framing
        self._encode = framing.encode
        self._host, self._port = host, port
        self._path = None if path is None else os.fspath(path)
        self._name = self._path or describe((host, port))
        self._tls = _make_tls(ssl, server_hostname, host if path is None else None)
        self._inbox = Inbox(framing, self._name, max_unread)
        self._kept = self._inbox.kept
        self._feed = self._inbox.feed if self._tls is None else self._feed_encrypted
        self._closed = False
        self._broken = False
        self._write_error: OSError | None = None  # Why nothing more can be sent.

    @property
    def framing(self) -> Framing:
        return self._framing

    @property
    def closed(self) -> bool:
        """Whether `close` or `abort` has been called."""
        return self._closed

    @property
    def ssl_object(self) -> SSLObject | None:
        """The TLS session, for the server's certificate or the ALPN protocol. None without TLS."""
        return None if self._tls is None else self._tls.session

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'closed' if self._closed else 'to'} {self._name}>"

    def _adopt(self, sock: socket.socket) -> None:
        self.peer, self.local = sock.getpeername(), sock.getsockname()
        if self._path is None:
            self.peer, self.local = self.peer[:2], self.local[:2]
        configure_tcp(sock, LIMITS.keepalive)

    def _feed_encrypted(self, data: bytes) -> None:
        assert self._tls is not None
        if self._inbox.error is not None:
            return
        try:
            self._tls.decrypt(data, self._inbox.feed)
        except OSError as error:
            self._fail(error)
        if self._tls.ended:
            self._inbox.feed_eof()

    def _named(self, error: OSError, action: str) -> OSError:
        """The same kind of error, with the server's address in its text."""
        if type(error).__module__ == "ssl":  # These carry attributes that a copy would lose.
            return error
        if error.errno is None:
            return type(error)(f"{action} {self._name}: {str(error) or 'timed out'}")
        return type(error)(error.errno, f"{action} {self._name}: {error.strerror}")

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._named(error, "cannot connect to") from None
        except UnicodeError:  # From the IDNA codec, as for "10.0..1".
            raise self._named(OSError(errno.EINVAL, "not a valid host name"), "cannot connect to") from None

    def _fail(self, error: OSError) -> None:
        self._broken = True
        self._write_error = error = self._named(error, "lost the connection to")
        self._inbox.end(error)

    def _timed_out(self, waiting_for: str, timeout: float | None) -> TimeoutError:
        timeout = self.timeout if timeout is None else timeout
        return TimeoutError(f"timed out after {timeout:g} s waiting for {waiting_for} {self._name}")

    def _mark_closed(self) -> None:
        self._closed = True
        self._write_error = ConnectionClosed(f"the client of {self._name} is closed")
        self._inbox.end(self._write_error)

    def _start_lingering(self, timeout: float | None) -> Linger:
        return Linger((self.timeout or LIMITS.close_timeout) if timeout is None else timeout, self._name)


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
