from collections.abc import Callable
from ssl import SSLContext
from typing import Any, Self, final

from fastreactor._core.connection import Connection
from fastreactor._core.reporting import Reporter
from fastreactor._core.wire import Wire
from fastreactor.framing import Framing
from fastreactor.limits import Limits

@final
class Hub:
    limits: Limits
    reporter: Reporter
    tasks: object
    slow_handler_ms: int
    is_pausing: bool
    wires: list[Wire]
    endpoints: list[Endpoint]
    loop_threads: set[int]
    roster: list[Connection]
    def __new__(cls, limits: Limits, reporter: Reporter, previous: Hub | None) -> Self: ...
    def counters(self) -> dict[str, Any]: ...
    def count_progress(self) -> int: ...
    def forget_handlers(self) -> None: ...
    def note_pulse(self) -> None: ...
    def count_sockets(self) -> int: ...

@final
class Endpoint:
    framing: Framing
    handlers: dict[object, Callable[..., object]]
    hooks: dict[str, Callable[..., object]]
    ssl: SSLContext | None
    server_hostname: str | None
    link: Any
    path: str | None
    def __new__(
        cls,
        framing: Framing,
        handlers: dict[object, Callable[..., object]],
        hooks: dict[str, Callable[..., object]],
        *,
        ssl: SSLContext | None = None,
        server_hostname: str | None = None,
        proxy_protocol: bool = False,
        idle_timeout: float | None = None,
        heartbeat: tuple[float, bytes] | None = None,
        link: object = None,
        path: str | None = None,
        handshake_timeout: float = ...,
    ) -> Self: ...
