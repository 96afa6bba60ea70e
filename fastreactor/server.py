"""The server as its user declares it: handlers, listeners, links and groups."""

import os
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from fastreactor._core.backplane import Backplane
from fastreactor._core.group import GroupOwner
from fastreactor._core.hub import Endpoint
from fastreactor._dispatch.launcher import Launcher
from fastreactor._dispatch.listening import (
    Listener,
    check_heartbeat,
    check_port,
    check_protocol,
    check_type,
)
from fastreactor._dispatch.router import Callback, Router, async_callbacks, is_async
from fastreactor._dispatch.settings import Dispatch, Settings
from fastreactor.framing import TLV, Framing
from fastreactor.limits import Limits, check_seconds
from fastreactor.stats import Stats

if TYPE_CHECKING:
    from ssl import SSLContext

    from _typeshed import ReadableBuffer

    from fastreactor._dispatch.links import Link

ServerHook = TypeVar("ServerHook", bound=Callable[[], object])


class Server(Router, GroupOwner):
    """A TCP message server. docs/api.md describes the options. A stopped one may be started again."""

    def __init__(
        self,
        framing: Framing = TLV,
        *,
        threads: int = 1,
        dispatch: Dispatch = "inline",
        pool_size: int | None = None,
        idle_timeout: float | None = None,
        heartbeat: tuple[float, bytes] | None = None,
        limits: Limits = Limits(),  # noqa: B008 (it is frozen)
        poller: str | None = None,
        busy_poll: float | None = None,
    ) -> None:
        GroupOwner.__init__(self)
        Router.__init__(self)
        self._settings = Settings(
            framing=framing,
            threads=threads,
            dispatch=dispatch,
            pool_size=pool_size,
            idle_timeout=idle_timeout,
            heartbeat=check_heartbeat(heartbeat, framing),
            limits=limits,
            poller=poller,
            busy_poll=busy_poll,
        )
        self.listeners: list[Listener] = []
        self.backplane: Backplane | None = None
        """Carries groups between processes, if set before the server starts."""
        self._groups.learn(framing)
        self._launcher = Launcher(self, self._settings)

    @property
    def framing(self) -> Framing:
        return self._settings.framing

    @property
    def limits(self) -> Limits:
        return self._settings.limits

    @property
    def addresses(self) -> list[Any]:
        """`(host, port)` for each bound socket, or a Unix socket's path. Empty until the server starts."""
        return list(self._launcher.engine.doors.addresses)

    def on_start(self, hook: ServerHook) -> ServerHook:
        """After binding, and before any connection or timer. An exception keeps the server from starting."""
        self._add_hook("on_start", hook)
        return hook

    def on_stopping(self, hook: ServerHook) -> ServerHook:
        """After the last message, while goodbyes can be sent."""
        self._add_hook("on_stopping", hook)
        return hook

    def on_stop(self, hook: ServerHook) -> ServerHook:
        """After the last `on_close`."""
        self._add_hook("on_stop", hook)
        return hook

    def listen(
        self,
        port: int | range | None = None,
        host: str = "127.0.0.1",
        *,
        framing: Framing | None = None,
        router: Router | None = None,
        ssl: "SSLContext | None" = None,
        proxy_protocol: bool = False,
        heartbeat: tuple[float, bytes] | None = None,
        path: str | os.PathLike[str] | None = None,
        sock: socket.socket | None = None,
    ) -> None:
        """Accept connections there. Binds when the server starts, or at once if it is running."""
        listener = Listener(
            port=port,
            host=host,
            path=None if path is None else os.fsdecode(path),
            sock=sock,
            framing=framing,
            router=router,
            ssl=ssl,
            proxy_protocol=proxy_protocol,
            heartbeat=check_heartbeat(heartbeat, framing or self.framing),
        )
        doors = self._launcher.next.doors
        with doors.lock:
            if doors.is_open:
                self._launcher.check_can_await(async_callbacks(router or self))
                doors.add_listener(listener, self._endpoint_for)
            self.listeners.append(listener)

    def connect(
        self,
        host: str | None = None,
        port: int | None = None,
        *,
        framing: Framing | None = None,
        router: Router | None = None,
        ssl: "SSLContext | bool | None" = None,
        reconnect: bool = False,
        server_hostname: str | None = None,
        timeout: float = 30.0,
        idle_timeout: float | None = None,
        heartbeat: tuple[float, bytes] | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> "Link":
        """Make an outgoing connection, without blocking. One made while not running is made in every run."""
        from fastreactor._dispatch.links import Link

        address = link_address(host, port, path)
        context = client_context(ssl, server_hostname or host)
        check_protocol(framing, router, context, server_side=False)
        check_seconds("timeout", timeout)
        routes = router or self
        self._launcher.expect_link(routes)
        options: dict[str, Any] = {
            "ssl": context,
            "server_hostname": server_hostname or host,
            "idle_timeout": idle_timeout,
            "handshake_timeout": timeout,
            "heartbeat": check_heartbeat(heartbeat, framing or self.framing),
            "path": address if path else None,
        }

        def make_endpoint(dialer: object) -> Endpoint:
            return self._endpoint(framing, routes, link=dialer, **options)

        link = Link(address, reconnect, timeout, routes, make_endpoint)
        self._launcher.next.doors.add_link(link)
        return link

    def broadcast(self, body: "ReadableBuffer", /, id: Any = None, **fields: Any) -> int:
        """Send to every accepted connection. Returns how many in this process that was."""
        return self._groups.broadcast(body, id, fields)

    def stats(self) -> Stats:
        """Figures for the current run, or else the last one. Any thread."""
        return self._launcher.engine.stats()

    def run(self) -> None:
        """Serve in this thread until `stop()`, SIGINT or SIGTERM, and then stop gracefully."""
        self._launcher.run()

    async def serve(self) -> None:
        """Serve inside the running asyncio loop until `stop()`. Cancelling it stops gracefully."""
        await self._launcher.serve()

    def stop(self) -> None:
        """Begin a graceful stop. Never blocks, and is safe anywhere, signal handlers included.

        If the server is not running, its next `run()` or `serve()` stops as soon as it has started.
        """
        self._launcher.next.request_stop()

    def __enter__(self) -> Self:
        """Serve in the background, listening on return."""
        self._launcher.start_thread()
        return self

    def __exit__(self, *_: object) -> None:
        self._launcher.end_thread()

    async def __aenter__(self) -> Self:
        """`serve()` in a task of its own, listening on return."""
        await self._launcher.start_task()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._launcher.end_task()

    def _check(self, role: str, callback: Callback, parameters: Sequence[str]) -> None:
        super()._check(role, callback, parameters)
        if self._launcher.is_running and is_async(callback):
            self._launcher.check_can_await([callback])

    def _framings_by_router(self) -> dict[Router, list[Framing]]:
        framings: dict[Router, list[Framing]] = {self: []}
        for listener in self.listeners:
            framings.setdefault(listener.router or self, []).append(listener.framing or self.framing)
        for link in self._launcher.next.doors.lasting_links:
            if not link._closed:
                framings.setdefault(link._router, []).append(link._framing)
        return framings

    def _server_hooks(self, name: str) -> Sequence[Callback]:
        return tuple(self._hook_lists.get(name, ()))

    def _endpoint_for(self, listener: Listener, path: str | None) -> Endpoint:
        # The server's heartbeat is a frame in the server's framing, and would corrupt any other.
        # A framing's repr is its whole description, so one that is written out twice still matches.
        is_alike = repr(listener.framing or self.framing) == repr(self.framing)
        inherited = self._settings.heartbeat if is_alike else None
        return self._endpoint(
            listener.framing,
            listener.router or self,
            ssl=listener.ssl,
            proxy_protocol=listener.proxy_protocol,
            idle_timeout=self._settings.idle_timeout,
            heartbeat=listener.heartbeat or inherited,
            path=path,
        )

    def _endpoint(self, framing: Framing | None, router: Router, **options: Any) -> Endpoint:
        framing = framing or self.framing
        self._groups.learn(framing)
        return Endpoint(framing, router._handlers, router._hooks, **options)


def link_address(host: object, port: Any, path: str | os.PathLike[str] | None) -> tuple[str, int] | str:
    if path is not None:
        if host is not None or port is not None:
            raise TypeError("connect() takes a host and a port, or path=, but not both")
        return Listener(path=os.fsdecode(path)).path or ""
    check_type("host", host, str, "a string")
    check_port(port)
    return str(host), port


def client_context(ssl: "SSLContext | bool | None", hostname: str | None) -> "SSLContext | None":
    if ssl is True:
        from ssl import create_default_context

        ssl = create_default_context()
    if ssl and getattr(ssl, "check_hostname", False) and not hostname:
        raise ValueError("TLS needs server_hostname= to check the certificate against")
    return ssl or None
