"""What the server tests share: the dispatch modes, a raw-socket peer, and waiting on a condition."""

import asyncio
import inspect
import itertools
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

import fastreactor

KIB, MIB = 1 << 10, 1 << 20

# Long enough for a crowded machine. Only a failing test waits this long.
PATIENCE = 10.0

MODES = {
    "inline": {},
    "threads": {"threads": 2},
    "queue": {"dispatch": "queue"},
    "strand": {"dispatch": "strand", "pool_size": 3},
    "async": {},
    "async-threads": {"threads": 2},
}
ASYNC_MODES = ("async", "async-threads")


def wait_until(condition, timeout=PATIENCE):
    """Return the first true value of `condition()`, or fail the test."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.001)
    return value


def frame(id, body=b""):
    """A TLV frame, made without the code under test."""
    return struct.pack(">HH", id, len(body)) + body


class Peer(socket.socket):
    """A blocking client that knows nothing of fastreactor."""

    def __init__(self, address, *, receive_buffer=None):
        is_path = isinstance(address, str)
        super().__init__(
            socket.AF_UNIX if is_path else socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        )
        self._senders = []
        try:
            if not is_path:
                self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if receive_buffer:
                self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
            self.settimeout(PATIENCE)
            self.connect(address)
        except OSError:
            super().close()
            raise

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            chunk = self.recv(min(size - len(data), MIB))
            if not chunk:
                raise EOFError(f"EOF after {len(data)} of {size} bytes")
            data += chunk
        return bytes(data)

    def read_frame(self):
        id, size = struct.unpack(">HH", self.read(4))
        return id, self.read(size)

    def read_to_eof(self):
        """Everything up to a clean EOF. A reset raises."""
        return b"".join(iter(lambda: self.recv(MIB), b""))

    def expect(self, data):
        __tracebackhide__ = True
        received = self.read(len(data))
        if received != data:  # pytest would take minutes to explain megabytes
            at = next(at for at in range(len(data)) if received[at] != data[at])
            raise AssertionError(f"at byte {at}, got {received[at : at + 40]} for {data[at : at + 40]}")

    def ping(self, body=b"ping"):
        """One round trip to a server that echoes id 1."""
        self.sendall(frame(1, body))
        self.expect(frame(1, body))

    def send_in_background(self, data, *, then_eof=False):
        """Returns the sending thread, which `close` ends. The reading side notices any error."""

        def send():
            with suppress(OSError):
                self.sendall(data)
                if then_eof:
                    self.shutdown(socket.SHUT_WR)

        self._senders.append(threading.Thread(target=send))
        self._senders[-1].start()
        return self._senders[-1]

    def reset(self):
        """Close with an RST."""
        linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.close()

    def close(self):
        if any(sender.is_alive() for sender in self._senders):
            with suppress(OSError):
                self.shutdown(socket.SHUT_RDWR)
        while self._senders:
            self._senders.pop().join()
        super().close()


class ServerUnderTest(fastreactor.Server):
    """A Server in one of MODES, which a fixture stops after closing its peers.

    In the async modes, plain message handlers are wrapped in coroutines, some calls of which suspend.
    """

    def __init__(self, mode, *args, **options):
        super().__init__(*args, **MODES[mode] | options)
        self.mode = mode
        self.connections = []
        """Every connection so far that used the server's own hooks."""
        self.reasons = {}
        """Their close reasons, by `conn.id`."""
        self._peers = []
        self._is_started = False
        self.on_connect(lambda conn: self.connections.append(conn))
        self.on_close(lambda conn, reason: self.reasons.__setitem__(conn.id, reason))
        if mode in ASYNC_MODES:
            self.on_start(do_nothing)

    def on(self, *ids):
        register = super().on(*ids)
        return lambda handler: register(self._in_mode(handler))

    def on_message(self, handler):
        return super().on_message(self._in_mode(handler))

    def echo(self, *ids):
        """Reply to these ids, or else to any, with the same body. Returns the server."""
        (self.on(*ids) if ids else self.on_message)(lambda conn, message: conn.reply(message, message.body))
        return self

    def start(self):
        """Serve in the background, on a free port unless the test has called `listen`."""
        if not self._is_started:
            if not self.listeners:
                self.listen(0)
            self.__enter__()
            self._is_started = True
        return self

    def peer(self, index=0, **options):
        """Start if need be, and connect to `addresses[index]`."""
        self._peers.append(Peer(self.start().addresses[index], **options))
        return self._peers[-1]

    def pair(self, index=0, **options):
        """A peer, and the server's Connection to it."""
        before = len(self.connections)
        peer = self.peer(index, **options)
        wait_until(lambda: len(self.connections) > before)
        return peer, self.connections[before]

    def reason(self, conn):
        """Wait for `conn`'s on_close."""
        return wait_until(lambda: self.reasons.get(conn.id))

    def join(self):
        """Stop, leaving the peers open, and wait until that is done."""
        if self._is_started:
            self._is_started = False
            self.__exit__()

    def finish(self):
        """Close the peers first, since a stop waits a moment for idle ones."""
        while self._peers:
            self._peers.pop().close()
        self.join()

    def _in_mode(self, handler):
        if self.mode not in ASYNC_MODES or inspect.iscoroutinefunction(handler):
            return handler
        calls = itertools.count()

        async def awaiting(conn, message):
            if next(calls) % 8 == 1:
                await asyncio.sleep(0)
            handler(conn, message)

        return awaiting


async def do_nothing():
    pass
