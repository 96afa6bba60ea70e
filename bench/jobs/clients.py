"""Clients of an echo server. Each sends `depth` messages, then takes and checks their answers."""

import asyncio
import importlib
import queue
import socket
import struct
from typing import Any

import fastreactor
from bench.formats import bodies, declared, frames
from bench.jobs import Step, expect, kept_open
from bench.servers import ECHO, protocols
from bench.servers.protocols import HEADER, pack

HOST = "127.0.0.1"
REPEATS = 200
"""Exchanges in a step, so that entering a loop costs next to nothing."""


def _plain_socket(port: int) -> socket.socket:
    sock = socket.create_connection((HOST, port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def blocking(who: str, depth: int, port: int) -> Step:
    batch = bodies(depth, 64)
    if who == "fastreactor":
        client = fastreactor.connect(HOST, port)

        def exchange() -> list[bytes]:
            if depth == 1:
                return [client.request(batch[0], id=ECHO).body]
            for body in batch:
                client.send(body, id=ECHO)
            return [client.receive().body for _ in batch]
    elif who == "fastreactor+send_many":
        client = fastreactor.connect(HOST, port)

        def exchange() -> list[bytes]:
            client.send_many(batch, id=ECHO)
            return [client.receive().body for _ in batch]
    else:
        sock = _plain_socket(port)
        read = sock.makefile("rb").read

        def exchange() -> list[bytes]:
            if who == "socket+batched":
                sock.sendall(b"".join([pack(ECHO, len(body)) + body for body in batch]))
            else:
                for body in batch:
                    sock.sendall(pack(ECHO, len(body)) + body)
            return [read(HEADER.unpack(read(4))[1]) for _ in batch]

    def step() -> int:
        expect(exchange(), batch)
        return depth

    return step


def blocking_large(who: str, size: int, port: int) -> Step:
    """One request at a time, with a body of `size` bytes."""
    (body,) = bodies(1, size)
    if who == "fastreactor":
        client = fastreactor.connect(HOST, port, framing=declared("tlv32"))

        def exchange() -> bytes:
            return client.request(body, id=ECHO).body
    else:
        sock, header = _plain_socket(port), struct.Struct("!HI")
        read = sock.makefile("rb").read

        def exchange() -> bytes:
            sock.sendall(header.pack(ECHO, len(body)) + body)
            return read(header.unpack(read(header.size))[1])

    def step() -> int:
        expect(exchange(), body)
        return 1

    return step


async def _async_client(batch: list[bytes], port: int) -> Any:
    client = await fastreactor.connect_async(HOST, port)

    async def exchange() -> list[bytes]:
        if len(batch) == 1:
            return [(await client.request(batch[0], id=ECHO)).body]
        for body in batch:
            await client.send(body, id=ECHO)
        return [(await client.receive()).body for _ in batch]

    return exchange


async def _streams(batch: list[bytes], port: int) -> Any:
    reader, writer = await asyncio.open_connection(HOST, port)

    async def exchange() -> list[bytes]:
        for body in batch:
            writer.write(pack(ECHO, len(body)) + body)
            await writer.drain()
        return [await reader.readexactly(HEADER.unpack(await reader.readexactly(4))[1]) for _ in batch]

    return exchange


def asynchronous(who: str, depth: int, port: int) -> Step:
    """`who` is `fastreactor+LOOP` or `LOOP+streams`."""
    first, second = who.split("+")
    loop_name, connect = (second, _async_client) if first == "fastreactor" else (first, _streams)
    loop, batch = importlib.import_module(loop_name).new_event_loop(), bodies(depth, 64)
    exchange = loop.run_until_complete(connect(batch, port))

    async def repeat() -> int:
        for _ in range(REPEATS):
            expect(await exchange(), batch)
        return REPEATS * depth

    return lambda: loop.run_until_complete(repeat())


def link(who: str, depth: int, port: int) -> Step:
    """An outgoing connection whose handler sends a new message for each answer."""
    return (_link if who == "fastreactor" else _protocol)(who, depth, port)


def _link(who: str, depth: int, port: int) -> Step:
    (wanted,), total, received = bodies(1, 64), REPEATS * depth, 0
    idle: queue.SimpleQueue[fastreactor.Connection] = queue.SimpleQueue()
    server = fastreactor.Server()
    server.on_connect(lambda conn: idle.put(conn))

    @server.on(ECHO)
    def handle(conn: fastreactor.Connection, message: fastreactor.Message) -> None:
        nonlocal received
        if message.body != wanted:
            expect(message.body, wanted)
        received += 1
        if received + depth <= total:
            conn.send(wanted, id=ECHO)
        elif received == total:
            idle.put(conn)

    server.connect(HOST, port)
    kept_open.enter_context(server)
    conn = idle.get(timeout=10)

    def step() -> int:
        nonlocal received
        received = 0
        conn.write(frames("tlv", 1, 64) * depth)
        idle.get(timeout=10)
        return received

    return step


def _protocol(who: str, depth: int, port: int) -> Step:
    (wanted,), total, received = bodies(1, 64), REPEATS * depth, 0
    loop = importlib.import_module(who.removesuffix("+batched")).new_event_loop()

    def handle(conn: protocols.Batched, id: int, body: bytes) -> None:
        nonlocal received
        if body != wanted:
            expect(body, wanted)
        received += 1
        if received + depth <= total:
            conn.send(ECHO, wanted)
        elif received == total:
            loop.stop()

    protocols.HANDLERS[ECHO] = handle
    transport, _ = loop.run_until_complete(loop.create_connection(protocols.Batched, HOST, port))

    def step() -> int:
        nonlocal received
        received = 0
        transport.write(frames("tlv", 1, 64) * depth)
        loop.run_forever()
        return received

    return step
