"""The asyncio client. It imports asyncio only when it connects, to keep `import fastreactor` quick."""

from __future__ import annotations

import sys
from collections.abc import Coroutine, Generator, Iterable
from math import inf
from typing import TYPE_CHECKING, Any, Self

from fastreactor.client.base import LIMITS, BaseClient
from fastreactor.client.inbox import ConnectionClosed, settle
from fastreactor.framing import TLV, Framing, Message
from fastreactor.limits import GIB

if TYPE_CHECKING:
    from asyncio import Future
    from ssl import SSLContext

    from _typeshed import ReadableBuffer, StrOrBytesPath

PROGRESS_CHECK_TIME = 0.05
# A task that is being cancelled should end soon, even if its server is stuck.
CANCELLED_CLOSE_TIMEOUT = 1.0


class AsyncClient(BaseClient):
    """A connection made by `connect_async`. Any number of its event loop's tasks may use it at once.

    The methods mean what `Client`'s do. Cancelling one has the same effect as its time-out.
    """

    async def _open(self) -> Self:
        import asyncio

        from fastreactor.client.pipe import Pipe

        self._inbox = self._conversation.inbox
        self._kept = self._inbox.kept
        self._receivers: list[Future[None]] = []
        self._requests = 0
        self._pipe = pipe = Pipe(self._on_data if self._tls is None else self._on_handshake, self._on_end)
        self._loop = loop = pipe.loop
        deadline = self._deadline(self._conversation.patience(None))
        with self._connecting():
            async with asyncio.timeout_at(deadline):
                if sys.platform != "win32" and self._path is not None:
                    await loop.create_unix_connection(lambda: pipe, self._path)
                else:
                    await loop.create_connection(lambda: pipe, self._host, self._port or 0)
            try:
                self._adopt(sock := pipe.transport.get_extra_info("socket"))
                self._fd: int = sock.fileno()
                await self._shake_hands(deadline or loop.time() + LIMITS.handshake_timeout)
            except BaseException:
                self.abort()
                raise
        return self

    async def _shake_hands(self, deadline: float) -> None:
        if self._tls is None:
            return
        self._on_handshake(b"")
        while not self._tls.established:
            if self._conversation.broken:
                raise self._inbox.failure()
            if self._inbox.ended():
                raise ConnectionClosed("it hung up in the TLS handshake")
            if self._loop.time() >= deadline:
                raise TimeoutError("timed out in the TLS handshake")
            await self._pipe.changed(deadline)

    async def send(
        self, body: ReadableBuffer, /, id: Any = None, *, timeout: float | None = None, **fields: Any
    ) -> None:
        """Send one message, waiting only while output is backed up."""
        patience = self._conversation.patience(timeout)
        self._queue(self._encode(body, id, **fields) if fields else self._encode(body, id))
        if self._pipe.backed_up:
            await self._drain(patience)

    async def send_many(
        self,
        bodies: Iterable[ReadableBuffer],
        /,
        id: Any = None,
        *,
        timeout: float | None = None,
        **fields: Any,
    ) -> None:
        await self.write(self._encode_many(bodies, id, fields), timeout=timeout)

    async def write(self, raw: ReadableBuffer, /, *, timeout: float | None = None) -> None:
        patience = self._conversation.patience(timeout)
        self._queue(raw if type(raw) is bytes else bytes(memoryview(raw)))
        if self._pipe.backed_up:
            await self._drain(patience)

    async def receive(self, timeout: float | None = None) -> Message:
        patience, kept = self._conversation.patience(timeout), self._kept
        if kept:
            return kept.popleft()
        self._pipe.resume_reading()
        deadline = self._deadline(patience)
        while not self._inbox.ended():
            await self._pipe.wait(self._receivers, deadline)
            if kept:
                return kept.popleft()
            if deadline is not None and self._loop.time() >= deadline:
                raise self._conversation.timed_out("a message from", patience)
        raise self._inbox.failure()

    async def request(
        self,
        body: ReadableBuffer,
        /,
        id: Any = None,
        *,
        expect: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Message:
        frame = self._encode(body, id, **fields) if fields else self._encode(body, id)
        inbox = self._inbox
        key = inbox.key(frame, id, expect, fields)
        patience = self._conversation.patience(timeout)
        self._queue(frame)
        del frame  # A large answer can then reuse its memory, and need no fresh pages.
        if inbox.ended():
            raise inbox.failure()
        waiter = self._loop.create_future()
        request = inbox.enrol(key, waiter)
        timer = None if patience == inf else self._loop.call_later(patience, settle, waiter)
        self._requests += 1
        try:
            await waiter
            if (answer := request.answer()) is not None:
                return answer
            if inbox.ended():
                raise inbox.failure()
            raise self._conversation.timed_out("an answer from", patience)
        except BaseException:
            inbox.abandon(request)
            self._wake_receivers()
            raise
        finally:
            self._requests -= 1
            if timer is not None:
                timer.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        try:
            return self._kept.popleft() if self._kept else await self.receive()
        except ConnectionClosed:
            raise StopAsyncIteration from None

    async def write_eof(self, timeout: float | None = None) -> None:
        patience = self._conversation.patience(timeout)
        self._queue_eof()
        if self._pipe.backed_up:
            await self._drain(patience)

    async def close(self, timeout: float | None = None) -> bool:
        linger, pipe = self._start_lingering(timeout), self._pipe
        if self.closed:
            return False
        self._queue_eof()
        self._conversation.close()
        self._wake_receivers()
        try:
            while (left := linger.time_left(pipe.unsent(), self._fd, pipe.input_ended or pipe.lost)) > 0:
                if pipe.lost:
                    break
                await pipe.changed(self._loop.time() + min(left, PROGRESS_CHECK_TIME))
        finally:
            delivered = linger.finish()
            self.abort()
        while not pipe.lost:  # The transport closes its socket a loop turn later.
            await pipe.changed(None)
        return delivered and pipe.input_ended and not self._conversation.broken

    def abort(self) -> None:
        self._conversation.close()
        self._wake_receivers()
        if not self._pipe.lost:
            self._pipe.transport.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        from asyncio import CancelledError

        await self.close(CANCELLED_CLOSE_TIMEOUT if kind is CancelledError else None)

    def _deadline(self, patience: float) -> float | None:
        return None if patience == inf else self._loop.time() + patience

    def _queue(self, data: bytes) -> None:
        data = self._conversation.seal(data)
        if self._pipe.transport.is_closing():  # A write failed, and the transport has yet to say so.
            raise ConnectionResetError(f"lost the connection to {self._name}")
        self._pipe.write(data)

    def _queue_eof(self) -> None:
        self._pipe.resume_reading()
        if not self._pipe.transport.is_closing() and self._conversation.end_output():
            if self._tls is not None:
                self._pipe.write(self._tls.close_notify())
            self._pipe.write_eof()

    async def _drain(self, patience: float) -> None:
        deadline = self._deadline(patience)
        while self._pipe.backed_up:
            if self._pipe.lost:
                raise self._conversation.write_error() or self._inbox.failure()
            if deadline is not None and self._loop.time() >= deadline:
                raise self._conversation.timed_out("room to send to", patience)
            await self._pipe.changed(deadline)

    def _wake_receivers(self) -> None:
        for waiter in self._receivers:
            settle(waiter)

    # Called by the pipe

    def _on_handshake(self, data: bytes) -> None:
        assert self._tls is not None
        try:
            self._pipe.transport.write(self._tls.shake_hands(data))
        except OSError as error:
            self._conversation.fail(error)
        if self._tls.established:
            self._pipe.on_data = self._on_data
            self._on_data(b"")
        self._pipe.announce()

    def _on_data(self, data: bytes) -> None:
        self._conversation.feed(data)
        if self._receivers:
            self._wake_receivers()
        elif self._kept and not self._requests and not self.closed and self._inbox.backed_up():
            self._pipe.pause_reading()

    def _on_end(self, error: BaseException | None) -> None:
        if error is None:
            self._inbox.feed_eof()
        elif isinstance(error, OSError):
            self._conversation.fail(error)
        else:
            if isinstance(error, Exception):
                self._inbox.end(error)
            self._conversation.fail(ConnectionError(repr(error)))
        self._wake_receivers()


class Connecting(Coroutine[Any, Any, AsyncClient]):
    """What `connect_async` returns: a coroutine that also works in `async with`."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._opening = client._open()

    def __await__(self) -> Generator[Any, None, AsyncClient]:
        return self._opening.__await__()

    def send(self, value: Any, /) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    async def __aenter__(self) -> AsyncClient:
        return await self._opening

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._client.__aexit__(kind)


def connect_async(
    host: str = "127.0.0.1",
    port: int | None = None,
    *,
    path: StrOrBytesPath | None = None,
    framing: Framing = TLV,
    ssl: SSLContext | bool | None = None,
    server_hostname: str | None = None,
    timeout: float | None = None,
    max_unread: int = GIB,
) -> Connecting:
    """`connect` for asyncio: `client = await connect_async(...)`, or `async with connect_async(...)`."""
    return Connecting(AsyncClient(host, port, path, framing, ssl, server_hostname, timeout, max_unread))
