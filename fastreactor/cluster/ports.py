"""How workers come to share their listeners.

Linux spreads connections evenly over sockets that have SO_REUSEPORT, so there each worker binds its own.
Elsewhere that option does not balance, and for a Unix socket it does not exist: the supervisor listens,
and all accept from its socket.
"""

import errno
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from fastreactor._dispatch.listening import Listener, bind, bind_port, cannot_listen
from fastreactor.limits import Limits

KERNEL_BALANCES = sys.platform == "linux"
NUMERIC = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV

# Both go through JSON. A wish is a path, or a host and a range of ports. A grant has an entry for each
# socket: a host and port to bind, or None for the next of the sockets that were sent.
Wish: TypeAlias = Sequence[Any]
Grant: TypeAlias = list[tuple[str, int] | None]


class Holding(NamedTuple):
    grant: Grant
    shared: list[socket.socket]


def wishes_of(listeners: Sequence[Listener]) -> list[Wish]:
    return [wish_of(listener) for listener in listeners if listener.sock is None]


def wish_of(listener: Listener) -> Wish:
    if listener.port is None:
        return [listener.path]
    ports = listener.port if isinstance(listener.port, range) else range(listener.port, listener.port + 1)
    return [listener.host, int(ports.start), ports.stop, ports.step]


class Ports:
    """The supervisor's side. It keeps each address, so that a replacement gets the port 0 of the first."""

    def __init__(self) -> None:
        self._held: dict[tuple[Any, ...], Holding] = {}
        self._cleanup = ExitStack()

    def claim(self, wishes: Sequence[Wish], limits: Limits) -> list[Holding]:
        """Raises OSError, naming the address, if another program has one."""
        keys = [(wishes[:index].count(wish), *wish) for index, wish in enumerate(wishes)]
        for key, wish in zip(keys, wishes, strict=True):
            if key not in self._held:
                self._held[key] = self._bind(wish, limits)
        holdings = [self._held[key] for key in keys]
        check_distinct(holdings)
        return holdings

    def close(self) -> None:
        self._cleanup.close()

    def _bind(self, wish: Wish, limits: Limits) -> Holding:
        listener = Listener(path=wish[0]) if len(wish) == 1 else Listener(host=wish[0], port=range(*wish[1:]))
        if not (KERNEL_BALANCES and isinstance(listener.port, range)):
            shared = bind(listener, limits, self._cleanup)
            return Holding([None] * len(shared), shared)
        # Without SO_REUSEPORT, or a second copy of the server would silently take half of the clients.
        # These never listen, so they get no connections themselves.
        held = [sock for port in listener.port for sock in bind_port(wish[0], port, self._cleanup, False)]
        names = [socket.getnameinfo(sock.getsockname(), NUMERIC)[0] for sock in held]
        return Holding([(name, sock.getsockname()[1]) for name, sock in zip(names, held, strict=True)], [])


def check_distinct(holdings: Sequence[Holding]) -> None:
    """The kernel would let two listeners of one app share a port, and mix up their protocols."""
    hosts_by_port: dict[int, list[str]] = {}
    for host, port in filter(None, (address for holding in holdings for address in holding.grant)):
        for other in hosts_by_port.setdefault(port, []):
            if (":" in host) == (":" in other) and (host == other or {host, other} & {"0.0.0.0", "::"}):
                raise cannot_listen((host, port), OSError(errno.EADDRINUSE, "the server listens there twice"))
        hosts_by_port[port].append(host)


def adopt(
    listeners: Sequence[Listener],
    grants: Sequence[Grant],
    shared: Sequence[socket.socket],
    limits: Limits,
    cleanup: ExitStack,
) -> Iterator[Listener]:
    """The worker's side: the same listeners, on sockets that `cleanup` will close."""
    next_grant, next_shared = iter(grants), map(cleanup.enter_context, shared)
    for listener in listeners:
        if listener.sock is not None:
            yield listener
            continue
        for address in next(next_grant):
            if address is None:
                sock = next(next_shared)
            else:
                [sock] = bind(Listener(host=address[0], port=address[1]), limits, cleanup, reuse_port=True)
            yield replace(listener, port=None, path=None, sock=sock)
