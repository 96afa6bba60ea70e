"""Clients for scripts and tests: `connect` blocks, and `connect_async` is for asyncio."""

from fastreactor.client.asynchronous import AsyncClient, connect_async
from fastreactor.client.blocking import Client, connect
from fastreactor.client.inbox import ConnectionClosed

__all__ = ["AsyncClient", "Client", "ConnectionClosed", "connect", "connect_async"]
