"""What the tests of production features share."""

import os
import shutil
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress

import pytest
from support import KIB, MIB, Peer, wait_until

from fastreactor.framing import Header, Int, Length

# TLV with room for large bodies.
WIDE = Header(Int("id", 2), Length(4), max_frame=128 * MIB)

SMALL_WINDOW = {"receive_buffer": 16 * KIB}
# More than the kernel will hold for a peer with a small window.
BACKLOG = 8 * MIB

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's view of a TCP socket")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows lacks this")


def wide_frame(id, body=b""):
    return id.to_bytes(2) + len(body).to_bytes(4) + body


def pattern(size):
    """Bytes whose period is prime, so that a lost or repeated block shows."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


def program(name):
    """The path of an installed program. Its absence is a skip, except in CI on Linux."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" and sys.platform == "linux" else pytest.skip)(
            f"{name} is not installed"
        )
    return path


def keep_up(action, *, seconds, longest_gap):
    """Repeat `action` for that long. If this machine stalls meanwhile, the peer really was silent: skip."""
    began = before = time.monotonic()
    while before - began < seconds:
        try:
            action()
            time.sleep(0.01)
        finally:
            if (gap := time.monotonic() - before) > longest_gap:
                pytest.skip(f"the machine stalled for {gap:.2f} s")
        before += gap


def logged(caplog, text):
    """Wait for a record that contains `text`, and return its message."""
    __tracebackhide__ = True
    return wait_until(lambda: next((message for message in caplog.messages if text in message), None))


def is_hung_up(peer):
    """Whether the next thing that `peer` reads is EOF or a reset."""
    try:
        return peer.recv(1) == b""
    except ConnectionError:
        return True


def is_refused(server, greeting=b""):
    """Whether a new peer is turned away. The reset may come at any point."""
    try:
        peer = server.peer()
        peer.sendall(greeting)
    except ConnectionError:
        return True
    return is_hung_up(peer)


class TlsPeer(Peer):
    """A Peer inside TLS that can also reach beneath it. EOF without close_notify raises."""

    def __init__(self, address, context, *, hostname="localhost", preamble=b"", **options):
        super().__init__(address, **options)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._lock = threading.Lock()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)
        try:
            self._shake_hands(preamble)
        except OSError:
            self.close()
            raise

    def seal(self, data):
        with self._lock:
            self.tls.write(data)
            return self._outgoing.read()

    def send_raw(self, data):
        socket.socket.sendall(self, data)

    def sendall(self, data):
        self.send_raw(self.seal(data))

    def send_close_notify(self):
        with suppress(ssl.SSLWantReadError):
            self.tls.unwrap()
        self.send_raw(self._outgoing.read())

    def recv(self, size):
        while True:
            try:
                with self._lock:
                    return self.tls.read(min(size, 16 * KIB))
            except ssl.SSLWantReadError:
                self._receive_raw()
            except ssl.SSLZeroReturnError:
                return b""

    def _shake_hands(self, preamble):
        while True:
            try:
                self.tls.do_handshake()
            except ssl.SSLWantReadError:
                self.send_raw(preamble + self._outgoing.read())
                preamble = b""
                self._receive_raw()
            else:
                return self.send_raw(self._outgoing.read())

    def _receive_raw(self):
        data = socket.socket.recv(self, 64 * KIB)
        with self._lock:
            self._incoming.write(data) if data else self._incoming.write_eof()
