"""Twisted, running the same parsers as the asyncio peers. Its one word is `batched`."""

from typing import Any

from twisted.internet import protocol, reactor

from bench.servers import BACKLOG, begin
from bench.servers.protocols import Batched, Plain


def serve(port: int, parser: Any, reactor: Any) -> None:
    class Echo(protocol.Protocol):
        dataReceived, send = parser.data_received, parser.send
        transport: Any

        def connectionMade(self) -> None:
            self.transport.setTcpNoDelay(True)
            self.write, self.rest = self.transport.write, b""

    reactor.listenTCP(port, protocol.Factory.forProtocol(Echo), BACKLOG, "127.0.0.1")
    reactor.run()


if __name__ == "__main__":
    options = begin()
    serve(options.port, Batched if "batched" in options.words else Plain, reactor)
