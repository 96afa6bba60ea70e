"""How connections enter one run of a server: its listening sockets and its links."""

import itertools
import os
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from fastreactor._core.hub import Endpoint
from fastreactor._core.reporting import Reporter
from fastreactor._dispatch.crew import Crew
from fastreactor._dispatch.listening import Listener, bind
from fastreactor.limits import Limits

if TYPE_CHECKING:
    from fastreactor._dispatch.links import Connector, Link

EndpointFor = Callable[[Listener, str | None], Endpoint]


class Doors:
    """Listeners are bound before `on_start`, but nothing is accepted or dialled until `admit`."""

    def __init__(self, crew: Crew, reporter: Reporter, limits: Limits, lasting_links: "list[Link]") -> None:
        self._crew = crew
        self._reporter = reporter
        self._limits = limits
        self.addresses: list[tuple[str, int] | str] = []
        self.lock = threading.RLock()  # over everything below
        self.is_open = False  # to more listeners
        self._has_opened = self._has_admitted = False
        self._listening = ExitStack()
        self._unarmed: list[tuple[socket.socket, Endpoint]] = []
        self.lasting_links = lasting_links  # made while the server was not running, so every run dials them
        self._waiting_links: list[Link] = []
        self._connector: Connector | None = None
        self._lanes = itertools.count()

    # Any thread.

    def add_listener(self, listener: Listener, endpoint_for: EndpointFor) -> None:
        """Holding `lock`, while `is_open`."""
        with ExitStack() as cleanup:
            sockets = bind(listener, self._limits, cleanup)
            self._listening.push(cleanup.pop_all())
        for sock in sockets:
            name = sock.getsockname()
            address = name[:2] if isinstance(name, tuple) else listener.path or os.fsdecode(name)
            self.addresses.append(address)
            self._unarmed.append(
                (sock, endpoint_for(listener, address if isinstance(address, str) else None))
            )
        if self._has_admitted:
            self._arm_listeners()

    def add_link(self, link: "Link") -> None:
        with self.lock:
            if not self._has_opened:
                return self.lasting_links.append(link)
            if not self.is_open:
                return link.close()
            self._waiting_links.append(link)
            if self._has_admitted:
                self._dial_links()

    # The home thread, in this order.

    def open(self, listeners: list[Listener], endpoint_for: EndpointFor) -> None:
        """Call `unbind` afterwards even if this fails."""
        with self.lock:
            for listener in listeners:
                self.add_listener(listener, endpoint_for)
            self.is_open = self._has_opened = True
            self.lasting_links[:] = self._waiting_links = [
                link for link in self.lasting_links if not link._closed
            ]
            for link in self._waiting_links:
                link._ended = False

    def admit(self) -> None:
        with self.lock:
            self._has_admitted = True
            self._arm_listeners()
            self._dial_links()

    def close(self) -> None:
        """No new listeners or links from here on."""
        with self.lock:
            self.is_open = False
            connector, self._connector = self._connector, None
            while self._waiting_links:  # on_start failed, so they were never dialled
                self._waiting_links.pop()._ended = True
        if connector is not None:
            connector.close()

    def unbind(self) -> None:
        """Once no loop watches the listening sockets."""
        self._listening.close()

    def disown(self) -> None:
        """In a forked child, where the lock's holder and the connector's thread do not exist."""
        self.lock, self._connector = threading.RLock(), None
        self.unbind()

    def _arm_listeners(self) -> None:
        unarmed, self._unarmed = self._unarmed, []
        first_loop = self._crew.loops[0]
        for sock, endpoint in unarmed:
            first_loop.submit(partial(first_loop.listen, sock.fileno(), endpoint))

    def _dial_links(self) -> None:
        if self._waiting_links and self._connector is None:
            from fastreactor._dispatch.links import Connector

            self._connector = Connector(self._reporter, self._limits.keepalive, self._adopt)
        while self._waiting_links and self._connector is not None:
            self._connector.add(self._waiting_links.pop(0))

    def _adopt(self, fd: int, endpoint: Endpoint) -> Callable[[], None]:
        def adopt() -> None:
            try:
                loop.adopt(fd, endpoint)
            except (OSError, MemoryError) as error:
                endpoint.link.failed(error)

        loop = self._crew.loops[next(self._lanes) % len(self._crew.loops)]
        loop.submit(adopt)
        return partial(loop.submit, partial(loop.drop_handshake, fd, endpoint))
