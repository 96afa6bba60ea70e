"""One process of the million's clients: plain sockets on loopback, checking every byte.

usage: python -m bench.million_client PORT FIRST COUNT. Each line of input names a step, and each line of
output says for how many connections it went right.
"""

import resource
import select
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address

ECHO, SHOUT, GOODBYE = 1, 2, 3
IP_BIND_ADDRESS_NO_PORT = 24
# The search for a free port slows down once half of an address's 28,000 are taken.
PER_SOURCE = 5000
FIRST_SOURCE = IPv4Address("127.1.0.1")
# Keeps the clients together inside the kernel's accept backlogs and its memory for TCP.
WINDOW = 256
SILENCE_SECONDS = 60


def frame(id: int, body: bytes) -> bytes:
    return struct.pack(">HH", id, len(body)) + body


def request(number: int) -> bytes:
    return frame(ECHO, b"%064d" % number)


ANNOUNCEMENT = frame(SHOUT, b"to everybody".ljust(64))


class Clients:
    def __init__(self, port: int, first: int, count: int) -> None:
        self._port = port
        self._numbers = range(first, first + count)
        self._sockets: dict[int, socket.socket] = {}

    def connect(self) -> int:
        for number in self._numbers:
            sock = socket.socket()
            sock.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
            sock.bind((str(FIRST_SOURCE + number // PER_SOURCE), 0))
            sock.connect(("127.0.0.1", self._port))
            self._sockets[sock.fileno()] = sock
        return len(self._sockets)

    def echo(self) -> int:
        numbered, right = list(zip(self._sockets.values(), self._numbers, strict=True)), 0
        for start in range(0, len(numbered), WINDOW):
            window = [(sock, request(number)) for sock, number in numbered[start : start + WINDOW]]
            for sock, sent in window:
                sock.sendall(sent)
            right += sum(sock.recv(len(sent), socket.MSG_WAITALL) == sent for sock, sent in window)
        return right

    def hear(self) -> int:
        return self._on_each(lambda sock: sock.recv(len(ANNOUNCEMENT), socket.MSG_WAITALL) == ANNOUNCEMENT)

    def shout(self) -> int:
        next(iter(self._sockets.values())).sendall(ANNOUNCEMENT)
        return self.hear()

    def leave(self) -> int:
        """Exactly the goodbye and then a clean end, which also shows that nothing came twice."""

        def is_clean(sock: socket.socket) -> bool:
            with sock:
                return sock.recv(4096, socket.MSG_WAITALL) == frame(GOODBYE, b"goodbye") and not sock.recv(1)

        return self._on_each(is_clean)

    def _on_each(self, check: Callable[[socket.socket], bool]) -> int:
        """Each as it becomes readable, so that unread data does not pile up in the kernel."""
        waiting, right = len(self._sockets), 0
        with select.epoll() as poller:
            for fd in self._sockets:
                poller.register(fd, select.EPOLLIN | select.EPOLLONESHOT)
            while waiting and (events := poller.poll(SILENCE_SECONDS)):
                waiting -= len(events)
                for fd, _ in events:
                    with suppress(ConnectionError):
                        right += check(self._sockets[fd])
        return right


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    clients = Clients(*map(int, sys.argv[1:]))
    for step in sys.stdin:
        print(getattr(clients, step.strip())(), flush=True)
