"""TCP message servers with plain Python handlers on a native event loop."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastreactor._core.connection import Connection
from fastreactor._core.group import Group
from fastreactor._core.timers import Timer
from fastreactor._core.tls_info import TlsInfo
from fastreactor._dispatch.listening import Heartbeat
from fastreactor._dispatch.router import Router
from fastreactor.errors import CloseReason, FramingError
from fastreactor.framing import TLV, Message
from fastreactor.limits import Limits
from fastreactor.server import Server
from fastreactor.stats import Stats

if TYPE_CHECKING:
    from fastreactor._dispatch.links import Link
    from fastreactor._dispatch.reactor import Reactor
    from fastreactor.client import AsyncClient, Client, ConnectionClosed, connect, connect_async
else:
    # Most servers use none of these, and start sooner without them.
    _LOADED_ON_USE = {"Link": "_dispatch.links", "Reactor": "_dispatch.reactor"} | dict.fromkeys(
        ["AsyncClient", "Client", "ConnectionClosed", "connect", "connect_async"], "client"
    )

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'fastreactor' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"fastreactor.{_LOADED_ON_USE[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LOADED_ON_USE})


__version__ = "0.1.0"

__all__ = [
    "TLV",
    "AsyncClient",
    "Client",
    "CloseReason",
    "Connection",
    "ConnectionClosed",
    "FramingError",
    "Group",
    "Heartbeat",
    "Limits",
    "Link",
    "Message",
    "Reactor",
    "Router",
    "Server",
    "Stats",
    "Timer",
    "TlsInfo",
    "connect",
    "connect_async",
]
