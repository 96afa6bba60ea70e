"""Bytes to and from an asyncio transport, with writes batched."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from fastreactor.client.inbox import settle

BATCH_SIZE = 64 * 1024


class Pipe(asyncio.Protocol):
    """Calls `on_data` with input, and `on_end` with None at its end or with the error that broke it."""

    transport: asyncio.Transport

    def __init__(
        self, on_data: Callable[[bytes], None], on_end: Callable[[BaseException | None], None]
    ) -> None:
        self.on_data = on_data
        self._on_end = on_end
        self.loop = asyncio.get_running_loop()
        self.backed_up = False
        self.reading_paused = False
        self.input_ended = False
        self.lost = False
        self._waiters: list[asyncio.Future[None]] = []
        self._in_burst = False  # Something was written, and nothing has come back since.
        self._batch: list[bytes] = []
        self._batch_size = 0

    def write(self, data: bytes) -> None:
        """A lone write leaves at once. Those that follow it share one system call, a loop turn later."""
        if self.reading_paused:
            self.resume_reading()
        if not self._batch:
            if not self._in_burst:
                self._in_burst = True
                self.transport.write(data)
                return
            self.loop.call_soon(self._flush)
        self._batch.append(data)
        self._batch_size += len(data)
        if self._batch_size >= BATCH_SIZE:
            self._flush()

    def _flush(self) -> None:
        if self._batch and not self.transport.is_closing():
            self.transport.write(b"".join(self._batch))
            self._batch.clear()
            self._batch_size = 0
            self._in_burst = False

    def write_eof(self) -> None:
        self._flush()
        if not self.transport.is_closing():
            with suppress(OSError):  # Reading will report it.
                self.transport.write_eof()

    def unsent(self) -> int:
        return self._batch_size + (0 if self.lost else self.transport.get_write_buffer_size())

    def pause_reading(self) -> None:
        # Never while writing: the server may take no more until its own output is read.
        if not self.reading_paused and not self.unsent() and not self.transport.is_closing():
            self.reading_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self.reading_paused and not self.transport.is_closing():
            self.reading_paused = False
            self.transport.resume_reading()

    async def wait(self, waiters: list[asyncio.Future[None]], deadline: float | None) -> None:
        """Join `waiters` until they are woken or the loop's clock reaches `deadline`."""
        waiter = self.loop.create_future()
        waiters.append(waiter)
        timer = None if deadline is None else self.loop.call_at(deadline, settle, waiter)
        try:
            await waiter
        finally:
            waiters.remove(waiter)
            if timer is not None:
                timer.cancel()

    async def changed(self, deadline: float | None) -> None:
        """Wait for room to write, the end of input, the loss of the connection, or `announce`."""
        await self.wait(self._waiters, deadline)

    def announce(self) -> None:
        for waiter in self._waiters:
            settle(waiter)

    # Called by the transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes | bytearray) -> None:
        try:
            self._in_burst = False
            self.on_data(data if type(data) is bytes else bytes(data))  # Windows' loop gives a bytearray.
        except BaseException as error:  # Some loops would read on, as if these bytes had never come.
            self._on_end(error)
            self.transport.abort()
            if not isinstance(error, Exception):
                raise

    def eof_received(self) -> bool:
        self.input_ended = True
        self._on_end(None)
        self.announce()
        return True  # A server that has half-closed may still read.

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        self._on_end(exc)
        self.announce()

    def pause_writing(self) -> None:
        self.backed_up = True

    def resume_writing(self) -> None:
        self.backed_up = False
        self.announce()
