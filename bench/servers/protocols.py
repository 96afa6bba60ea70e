"""TLV protocols for the peers, from the plainest to those tuned by hand."""

import asyncio
import queue
import struct
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from bench.servers import ECHO

HEADER = struct.Struct("!HH")
pack, unpack_from = HEADER.pack, HEADER.unpack_from


def echo(conn: Any, id: int, body: bytes) -> None:
    conn.send(id, body)


HANDLERS: dict[int, Callable[[Any, int, bytes], None]] = {ECHO: echo}

replies: list[bytes] = []
"""The answers to the read in hand."""


class Peer(asyncio.Protocol):
    __slots__ = ("rest", "write")
    write: Callable[[bytes], object]

    def connection_made(self, transport: Any) -> None:
        self.write, self.rest = transport.write, b""


class Plain(Peer):
    """One write for each reply, as the peers' docs show."""

    __slots__ = ()

    def send(self, id: int, body: bytes) -> None:
        self.write(pack(id, len(body)) + body)

    def data_received(self, data: bytes) -> None:
        if self.rest:
            data = self.rest + data
        at, size = 0, len(data)
        while size - at >= 4:
            id, length = unpack_from(data, at)
            end = at + 4 + length
            if end > size:
                break
            HANDLERS[id](self, id, data[at + 4 : end])
            at = end
        self.rest = data[at:]


class Batched(Plain):
    """One write for all the replies to a read."""

    __slots__ = ()

    def send(self, id: int, body: bytes) -> None:
        replies.append(pack(id, len(body)) + body)

    def data_received(self, data: bytes) -> None:
        Plain.data_received(self, data)
        if replies:
            self.write(b"".join(replies))
            replies.clear()


class Buffered(asyncio.BufferedProtocol):
    """For large bodies: reads into one buffer that grows to fit, and never joins a header to its body."""

    __slots__ = ("filled", "transport", "view")
    header: ClassVar[struct.Struct] = HEADER

    def connection_made(self, transport: Any) -> None:
        self.transport, self.view, self.filled = transport, memoryview(bytearray(1 << 17)), 0

    def send(self, id: int, body: bytes) -> None:
        replies.extend((self.header.pack(id, len(body)), body))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.view[self.filled :]

    def buffer_updated(self, nbytes: int) -> None:
        view, header, size = self.view, self.header, self.filled + nbytes
        at = end = 0
        while size - at >= header.size:
            id, length = header.unpack_from(view, at)
            end = at + header.size + length
            if end > size:
                break
            HANDLERS[id](self, id, view[end - length : end].tobytes())
            at = end
        if end - at > len(view):
            self.view = memoryview(bytearray(end - at))
        self.filled = size - at
        if at or self.view is not view:
            self.view[: self.filled] = view[at:size]
        if replies:
            self.transport.writelines(replies.copy())
            replies.clear()


class Buffered32(Buffered):
    __slots__ = ()
    header = struct.Struct("!HI")


class Threaded(Plain):
    """Handlers run on a logic thread behind a queue, and post each reply back to the loop."""

    __slots__ = ()

    def connection_made(self, transport: Any) -> None:
        post, write = asyncio.get_running_loop().call_soon_threadsafe, transport.write
        self.write, self.rest = lambda frame: post(write, frame), b""

    @staticmethod
    def start_logic_thread() -> None:
        jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        HANDLERS[ECHO] = lambda *job: jobs.put(job)

        def work() -> None:
            while True:
                echo(*jobs.get())

        threading.Thread(target=work, daemon=True).start()


class ThreadedBatched(Threaded):
    """The logic thread is handed whole reads, and posts back one write for each."""

    __slots__ = ()
    reads: ClassVar[queue.SimpleQueue[Any]] = queue.SimpleQueue()
    send = Batched.send

    def data_received(self, data: bytes) -> None:
        self.reads.put((self, data))

    @staticmethod
    def start_logic_thread() -> None:
        def work() -> None:
            while True:
                Batched.data_received(*ThreadedBatched.reads.get())

        threading.Thread(target=work, daemon=True).start()


async def stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    header = HEADER
    try:
        while True:
            id, length = header.unpack(await reader.readexactly(4))
            writer.write(pack(id, length) + await reader.readexactly(length))
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()
