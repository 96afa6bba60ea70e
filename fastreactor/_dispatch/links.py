"""Outgoing connections: resolving, connecting and reconnecting, on a thread that no handler can block."""

import errno
import random
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fastreactor._core.connection import Connection
from fastreactor._core.hub import Endpoint
from fastreactor._core.reporting import Reporter, describe, escape
from fastreactor._core.timers import Timer
from fastreactor._dispatch.reactor import Reactor
from fastreactor._dispatch.router import Router
from fastreactor._poll import configure_tcp, socket_error

Target = tuple[socket.AddressFamily, Any]
# Hands a connected socket to a loop. Returns a function that drops it, unless its handshake is over.
Adopt = Callable[[int, Endpoint], Callable[[], None]]

FIRST_DELAY = 0.1
LONGEST_DELAY = 10.0
# A connection that lasts this long was healthy, so the back-off starts afresh.
STABLE_SECONDS = 5.0
# The least time that one of a name's addresses is given.
SHORTEST_TRY = 2.0


class Link:
    """An outgoing connection, made by `Server.connect`. Each reconnect is a new `Connection`."""

    def __init__(
        self,
        address: tuple[str, int] | str,
        reconnect: bool,
        timeout: float,
        router: Router,
        make_endpoint: Callable[["Dialer | None"], Endpoint],
    ) -> None:
        self.address = address
        self.error: BaseException | None = None
        """Why the last attempt failed, if it did."""
        self._reconnect = reconnect
        self._timeout = timeout
        self._router = router
        self._make_endpoint = make_endpoint
        self._framing = make_endpoint(None).framing  # a bad option is an error here, not at the first attempt
        self._connection: Connection | None = None
        self._closed = False  # by its user, for good
        self._ended = False  # for this run of the server
        self._dialer: Dialer | None = None

    def __repr__(self) -> str:
        state = "closed" if self.closed else "connected" if self.connection else "connecting"
        return f"<Link to {describe(self.address)} {state}>"

    @property
    def connection(self) -> Connection | None:
        """The connection, from just before its `on_connect` until it closes; else None."""
        conn = self._connection
        return None if conn is None or conn.closed else conn

    @property
    def closed(self) -> bool:
        """Whether it will make no further attempt in this run of the server."""
        return self._closed or self._ended

    def close(self) -> None:
        """Close the connection, delivering what is queued, and never dial again. Any thread."""
        self._closed = True
        if (conn := self._connection) is not None:
            conn.close()
        if (dialer := self._dialer) is not None:
            dialer.reactor.call_soon(dialer.end)


class Connector:
    """All the links of one running server."""

    def __init__(self, reporter: Reporter, keepalive: float, adopt: Adopt) -> None:
        self.reporter = reporter
        self.keepalive = keepalive
        self.adopt = adopt
        self.reactor = Reactor()
        self.resolvers = ThreadPoolExecutor(8, "fastreactor-resolver")
        self.lookups: set[Future[list[Target]]] = set()  # unfinished, though their links may have given up
        self.dialers: set[Dialer] = set()
        self._thread = threading.Thread(target=self.reactor.run, name="fastreactor-connector", daemon=True)
        self._thread.start()

    def add(self, link: Link) -> None:
        link._dialer = dialer = Dialer(self, link)
        self.dialers.add(dialer)
        self.reactor.call_soon(dialer.dial)

    def look_up(self, host: str, port: int) -> Future[list[Target]]:
        lookup = self.resolvers.submit(resolve, host, port, 0)
        self.lookups.add(lookup)
        lookup.add_done_callback(self.lookups.discard)
        return lookup

    def close(self) -> None:
        """Make no more attempts. Connections that are up stay up."""
        self.reactor.call_soon(self.reactor.stop)
        self._thread.join()
        self.resolvers.shutdown(wait=not self.lookups, cancel_futures=True)
        for dialer in list(self.dialers):
            dialer.end()
        self.reactor.close()


class Dialer:
    """One link's attempts. Apart from what the engine calls, it runs on the connector's thread."""

    def __init__(self, connector: Connector, link: Link) -> None:
        self.connector = connector
        self.reactor = connector.reactor
        self.link = link
        self.resolving: Future[list[Target]] | None = None
        self.targets: list[Target] = []
        self.sock: socket.socket | None = None
        self.timer: Timer | None = None
        self.drop_handshake: Callable[[], None] | None = None
        self.deadline = self.connected_at = 0.0
        self.delay = FIRST_DELAY

    # The engine calls these three, from its own threads.

    def opened(self, conn: Connection) -> None:
        self.connected_at = time.monotonic()
        self.link._connection, self.link.error = conn, None
        if self.link.closed:
            conn.close()

    def closed(self) -> None:
        self.link._connection = None
        if time.monotonic() - self.connected_at > STABLE_SECONDS:
            self.delay = FIRST_DELAY
        self.reactor.call_soon(self.retry)

    def failed(self, error: BaseException) -> None:
        self.reactor.call_soon(self.fail, error)

    def dial(self) -> None:
        if self.link.closed:
            return self.end()
        self.deadline = time.monotonic() + self.link._timeout
        if isinstance(self.link.address, str):
            assert sys.platform != "win32"
            return self.try_targets([(socket.AF_UNIX, self.link.address)])
        try:
            targets = resolve(*self.link.address, socket.AI_NUMERICHOST)
        except (OSError, ValueError):
            self.resolving = self.connector.look_up(*self.link.address)
            self.set_timer(self.link._timeout, self.fail, TimeoutError("timed out looking up its address"))
            self.resolving.add_done_callback(lambda done: self.reactor.call_soon(self.resolved, done))
        else:
            self.try_targets(targets)

    def resolved(self, done: Future[list[Target]]) -> None:
        if done is not self.resolving:
            return
        if (error := done.exception()) is not None:
            return self.fail(error)
        self.try_targets(done.result())

    def try_targets(self, targets: list[Target]) -> None:
        self.abandon_attempt()
        (family, address), *self.targets = targets
        try:
            self.sock = socket.socket(family)
            self.sock.setblocking(False)
            configure_tcp(self.sock, self.connector.keepalive)
            code = self.sock.connect_ex(address)
            if code not in (0, errno.EINPROGRESS) and (code != errno.EWOULDBLOCK or sys.platform != "win32"):
                raise socket_error(code)
            self.reactor.add_writer(self.sock, self.check_socket, self.sock)
        except OSError as error:
            return self.try_next(error)
        left = self.deadline - time.monotonic()
        share = min(left, max(SHORTEST_TRY, left / len(targets)))
        self.set_timer(share, self.try_next, TimeoutError(f"timed out after {self.link._timeout:g} s"))

    def try_next(self, error: OSError) -> None:
        if self.targets and time.monotonic() < self.deadline:
            self.try_targets(self.targets)
        else:
            self.fail(error)

    def check_socket(self, sock: socket.socket) -> None:
        code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        try:
            if code:
                raise socket_error(code)
            # With nothing listening, a local port that the kernel happens to pick for us answers itself.
            if sock.getpeername() == sock.getsockname():
                raise socket_error(errno.ECONNREFUSED)
        except OSError as error:
            return self.try_next(error)
        self.reactor.remove_writer(sock)
        self.sock = None
        self.abandon_attempt()
        self.drop_handshake = self.connector.adopt(sock.detach(), self.link._make_endpoint(self))

    def fail(self, error: BaseException) -> None:
        self.link.error = error
        if not self.link.closed:
            address = describe(self.link.address)
            outlook = "trying again" if self.link._reconnect else "giving up"
            self.connector.reporter.warn(
                "failed links", "cannot connect to %s: %s; %s", address, escape(error), outlook
            )
        self.retry()

    def retry(self) -> None:
        self.abandon_attempt()
        if self.link.closed or not self.link._reconnect:
            return self.end()
        # Jitter keeps clients that lost a server together from returning together.
        self.set_timer(random.uniform(self.delay / 2, self.delay), self.dial)
        self.delay = min(2 * self.delay, LONGEST_DELAY)

    def end(self) -> None:
        self.abandon_attempt()
        if self.drop_handshake is not None:
            self.drop_handshake()
        self.link._ended = True
        self.connector.dialers.discard(self)

    def set_timer(self, delay: float, function: Callable[..., None], *args: object) -> None:
        self.timer = self.reactor.call_later(delay, function, *args)

    def abandon_attempt(self) -> None:
        lookup, self.resolving = self.resolving, None
        if lookup is not None:
            lookup.cancel()  # or retries would queue up behind a resolver that is stuck
        if self.timer is not None:
            self.timer.cancel()
        if self.sock is not None:
            self.reactor.remove_writer(self.sock)
            self.sock.close()
        self.timer = self.sock = None


def resolve(host: str, port: int, flags: int) -> list[Target]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=flags)
    return [(family, address) for family, _, _, _, address in found]
