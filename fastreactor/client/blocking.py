"""The blocking client."""

from __future__ import annotations

import os
import select
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from copy import copy
from threading import Condition
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from fastreactor.client.base import LIMITS, BaseClient
from fastreactor.client.guard import Guard
from fastreactor.client.inbox import ConnectionClosed
from fastreactor.framing import TLV, Framing, Message
from fastreactor.limits import GIB, LONGEST_TIMEOUT

if TYPE_CHECKING:
    from ssl import SSLContext

    from _typeshed import ReadableBuffer

READ_SIZE = 64 * 1024
# How soon a thread that waits to write notices that another has stopped reading, or has written for it.
HAND_OVER_TIME = 0.05

if sys.platform == "linux":
    # Only Linux lets each send opt out of blocking. The socket can then stay blocking, and a read
    # without a time-out takes one system call rather than two.
    DONT_WAIT = int(socket.MSG_DONTWAIT)
else:
    DONT_WAIT = 0

if sys.platform == "win32":

    def _waiter(sock: socket.socket, read: bool, write: bool) -> Callable[[float | None], object]:
        def wait(milliseconds: float | None) -> bool:
            seconds = None if milliseconds is None else milliseconds / 1000
            return any(select.select([sock] * read, [sock] * write, [sock], seconds))

        return wait

else:

    def _waiter(sock: socket.socket, read: bool, write: bool) -> Callable[[float | None], object]:
        """A function that waits up to so many milliseconds, and is true if the socket is then ready."""
        poll = select.poll()  # select() refuses descriptors above 1023.
        poll.register(sock, select.POLLIN * read | select.POLLOUT * write)
        return poll.poll


def _milliseconds_until(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    left = deadline - monotonic()
    return 0 if left < 0 else 1000 * (left if left < LONGEST_TIMEOUT else LONGEST_TIMEOUT)


def _soon(deadline: float | None) -> float:
    soon = monotonic() + HAND_OVER_TIME
    return soon if deadline is None else min(deadline, soon)


class Client(BaseClient):
    """A connection made by `connect`. Any number of threads may use it at once."""

    def _open(self) -> None:
        self._unsent: deque[memoryview] = deque()
        self._eof_wanted = self._eof_received = False
        self._writing = Guard()  # Held only for calls that do not wait.
        self._reading = Guard()  # Held by the one thread that reads on behalf of all.
        self._read_done = Condition()
        self._followers = 0
        deadline = None if self.timeout is None else monotonic() + self.timeout
        with self._connecting(), ExitStack() as on_failure:
            if sys.platform != "win32" and self._path is not None:
                self._sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                self._sock.settimeout(self.timeout)
                self._sock.connect(self._path)
            else:
                address = (self._host, self._port or 0)
                self._sock = on_failure.enter_context(socket.create_connection(address, self.timeout))
            self._adopt(self._sock)
            self._wait_readable = _waiter(self._sock, True, False)
            self._shake_hands(deadline)
            self._sock.setblocking(bool(DONT_WAIT))
            on_failure.pop_all()

    def _shake_hands(self, deadline: float | None) -> None:
        if self._tls is None:
            return
        deadline = deadline or monotonic() + LIMITS.handshake_timeout
        self._sock.sendall(self._tls.shake_hands(b""))
        while not self._tls.established:
            if not self._wait_readable(_milliseconds_until(deadline)):
                raise TimeoutError("timed out in the TLS handshake")
            if not (received := self._sock.recv(READ_SIZE)):
                raise ConnectionClosed("it closed the connection in the TLS handshake")
            self._sock.sendall(self._tls.shake_hands(received))
        self._feed(b"")

    def send(
        self, body: ReadableBuffer, /, id: Any = None, *, timeout: float | None = None, **fields: Any
    ) -> None:
        """Send one message, and return once the kernel has it. After a time-out it is still sent, whole."""
        frame = self._encode(body, id, **fields) if fields else self._encode(body, id)
        with self._writing:
            self._queue(frame)
        if self._unsent:
            self._drain(timeout)

    def write(self, raw: ReadableBuffer, /, *, timeout: float | None = None) -> None:
        """Send bytes as they are: many encoded frames in one system call, say."""
        with self._writing:
            self._queue(raw if type(raw) is bytes else bytes(memoryview(raw)))
        if self._unsent:
            self._drain(timeout)

    def receive(self, timeout: float | None = None) -> Message:
        """Return the next message that no request has claimed. Raises ConnectionClosed after the last."""
        kept = self._kept
        while True:
            if kept:
                try:
                    return kept.popleft()
                except IndexError:  # Another thread took it.
                    pass
            self._read_until(kept.__len__, "a message from", timeout)

    def request(
        self,
        body: ReadableBuffer,
        /,
        id: Any = None,
        *,
        expect: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Message:
        """Send one message and return its answer: the next with its id (or `expect`) and `echo` fields."""
        frame = self._encode(body, id, **fields) if fields else self._encode(body, id)
        inbox = self._inbox
        key = inbox.key(frame, id, expect, fields)
        with self._writing:
            request = inbox.enrol(key)
            self._queue(frame)
        try:
            self._read_until(lambda: request.answer is not None, "an answer from", timeout)
        except BaseException:
            inbox.abandon(request)
            raise
        assert request.answer is not None
        return request.answer

    def __iter__(self) -> Iterator[Message]:
        """Messages, until the connection is closed."""
        with suppress(ConnectionClosed):
            while True:
                yield self.receive()

    def write_eof(self, timeout: float | None = None) -> None:
        """Tell the server that nothing more will be sent. Its messages can still be received."""
        self._queue_eof()
        if self._unsent:
            self._drain(timeout)

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what was sent, and wait for the server to close too, discarding further messages.

        Gives up after `timeout` seconds without progress. Returns whether the server did close in order.
        """
        if self._closed:
            return False
        linger, sock = self._start_lingering(timeout), self._sock
        try:
            self._queue_eof()
            self._mark_closed()
            while (left := linger.time_left(self._unsent_size(), sock.fileno(), self._eof_received)) > 0:
                if self._reading.is_mine() and not self._unsent:
                    return False  # A signal handler has interrupted the read that would see the EOF.
                self._pump(_soon(monotonic() + left), lambda: False)
            return linger.finish() and self._eof_received and not self._broken
        finally:
            self.abort()

    def abort(self) -> None:
        """Close at once. What the server has not yet read may be lost."""
        self._mark_closed()
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)  # Wakes the threads that wait.
        # The descriptor must outlive other threads' calls on it. A signal handler may have
        # interrupted the very thread that holds a lock, and then goes ahead without it.
        held = [lock for lock in (self._reading, self._writing) if lock.acquire(timeout=1)]
        self._eof_received = True
        self._unsent.clear()
        self._sock.close()
        for lock in held:
            lock.release()
        self._wake_followers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.abort()
        else:
            self.close()

    # Writing. `_queue` and `_flush` need `_writing`.

    def _queue(self, data: bytes) -> None:
        if self._write_error is not None:
            raise copy(self._write_error)
        if self._tls is not None:
            data = self._tls.encrypt(data)
        sent = 0
        if not self._unsent:
            try:
                sent = self._sock.send(data, DONT_WAIT)
            except BlockingIOError:
                pass
            except OSError as error:
                raise self._fail_writing(error) from None
        if sent < len(data):
            self._unsent.append(memoryview(data)[sent:])

    def _queue_eof(self) -> None:
        with self._writing:
            if self._write_error is not None:
                return
            self._write_error = BrokenPipeError(f"cannot send to {self._name} after write_eof()")
            if self._tls is not None:
                self._unsent.append(memoryview(self._tls.close_notify()))
            self._eof_wanted = True
            self._flush()

    def _flush(self) -> None:
        unsent = self._unsent
        try:
            while unsent:
                sent = self._sock.send(unsent[0], DONT_WAIT)
                if sent < len(unsent[0]):
                    unsent[0] = unsent[0][sent:]
                    return
                unsent.popleft()
            if self._eof_wanted:
                self._eof_wanted = False
                self._sock.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail_writing(error)

    def _fail_writing(self, error: OSError) -> OSError:
        # The inbox stays open: the server's last messages, which may say why, can still be read.
        self._broken = True
        self._write_error = self._named(error, "lost the connection to")
        self._unsent.clear()
        return copy(self._write_error)

    def _unsent_size(self) -> int:
        with self._writing:
            return sum(map(len, self._unsent))

    def _drain(self, timeout: float | None) -> None:
        timeout = self.timeout if timeout is None else timeout
        deadline = None if timeout is None else monotonic() + timeout
        while self._unsent:
            self._pump(_soon(deadline), lambda: not self._unsent)
            if self._unsent and deadline is not None and monotonic() >= deadline:
                raise self._timed_out("room to send to", timeout)
        if self._write_error is not None and (self._broken or self._closed):
            raise copy(self._write_error)

    # Waiting

    def _read_until(self, done: Callable[[], object], waiting_for: str, timeout: float | None) -> None:
        timeout = self.timeout if timeout is None else timeout
        deadline = None if timeout is None else monotonic() + timeout
        inbox = self._inbox
        while inbox.error is None:
            self._pump(deadline, done)
            if done():
                return
            if deadline is not None and monotonic() >= deadline and inbox.error is None:
                raise self._timed_out(waiting_for, timeout)
        if not done():
            raise inbox.failure()

    def _pump(self, deadline: float | None, done: Callable[[], object]) -> None:
        """Wait once for the socket and move what bytes can be moved, unless another thread got `done`."""
        self._writing.refuse_holder()  # Before taking bytes that could then not be decrypted or sorted.
        if self._eof_received or not self._reading.acquire(0):
            self._follow(deadline, done)
            return
        try:
            if not done() and not self._eof_received:
                self._read(deadline)
        finally:
            self._reading.release()
            if self._followers:
                self._wake_followers()

    def _read(self, deadline: float | None) -> None:
        flags = DONT_WAIT
        if self._unsent:
            self._wait_and_flush(True, deadline)
        elif deadline is None and DONT_WAIT:
            flags = 0
        elif not self._wait_readable(_milliseconds_until(deadline)):
            return
        try:
            data = self._sock.recv(READ_SIZE, flags)
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno is None:  # Not the socket's: a signal handler raised it.
                raise
            self._fail(error)
            data = b""
        if data:
            self._feed(data)
        else:
            self._inbox.feed_eof()
            self._eof_received = True

    def _wait_and_flush(self, read: bool, deadline: float | None) -> None:
        try:
            _waiter(self._sock, read, True)(_milliseconds_until(deadline))
        except (OSError, ValueError):
            if self._sock.fileno() >= 0:  # Otherwise another thread has aborted.
                raise
        with self._writing:
            self._flush()

    def _follow(self, deadline: float | None, done: Callable[[], object]) -> None:
        """Wait while another thread does the reading, or there is none left to do."""
        if self._unsent:
            self._wait_and_flush(False, _soon(deadline))
            return
        self._reading.refuse_holder()
        with self._read_done:
            self._followers += 1
            try:
                if self._reading.locked() and not self._eof_received and not done():
                    self._read_done.wait(deadline and min(deadline - monotonic(), LONGEST_TIMEOUT))
            finally:
                self._followers -= 1

    def _wake_followers(self) -> None:
        with self._read_done:
            self._read_done.notify_all()


def connect(
    host: str = "127.0.0.1",
    port: int | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    framing: Framing = TLV,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    timeout: float | None = None,
    max_unread: int = GIB,
) -> Client:
    """Connect to a server at `host` and `port`, or to the Unix socket at `path`.

    `ssl=True` verifies the server against the system's certificates. `timeout` applies to connecting
    and to each later call. `max_unread` bounds the memory of messages that wait for `receive`.
    """
    client = Client(host, port, path, framing, ssl, server_hostname, timeout, max_unread)
    client._open()
    return client
