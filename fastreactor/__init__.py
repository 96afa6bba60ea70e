"""TCP message servers with plain Python handlers on a native event loop."""

from fastreactor._core.connection import Connection
from fastreactor._core.group import Group
from fastreactor._core.timers import Timer
from fastreactor._core.tls_info import TlsInfo
from fastreactor._dispatch.links import Link
from fastreactor._dispatch.listening import Heartbeat
from fastreactor._dispatch.reactor import Reactor
from fastreactor._dispatch.router import Router
from fastreactor.client import AsyncClient, Client, ConnectionClosed, connect, connect_async
from fastreactor.errors import CloseReason, FramingError
from fastreactor.framing import TLV, Message
from fastreactor.limits import Limits
from fastreactor.server import Server
from fastreactor.stats import Stats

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
