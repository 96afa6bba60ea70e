"""Coroutines from handlers, in real asyncio tasks."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from fastreactor._core.hub import Hub
from fastreactor._core.slice import Slice

Pending = Coroutine[Any, Any, object]

# Starting at once spares a handler that never suspends two trips through the event loop.
TASK_OPTIONS: dict[str, Any] = {"eager_start": True} if sys.version_info >= (3, 12) else {}


class Tasks:
    """Runs handlers' coroutines, and spawned ones, in real tasks."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._thread = threading.get_ident()
        self._running: set[asyncio.Task[Any]] = set()
        self._cancelled: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._hub: Hub | None = None
        self._pulse: asyncio.TimerHandle | None = None

    def __contains__(self, task: object) -> bool:
        return task in self._running

    def keep_pulse(self, hub: Hub) -> Callable[[], None]:
        """While tasks wait, keep showing that the loop turns: a gap means that one of them blocked it.

        Returns the function that ends this.
        """

        def end() -> None:
            self._hub = None
            if self._pulse is not None:
                self._pulse.cancel()

        self._hub = hub
        return end

    def _beat(self) -> None:
        self._pulse = None
        if self._hub is not None and self._running:
            self._hub.note_pulse()
            self._pulse = self._loop.call_later(max(0.005, self._hub.limits.slow_handler / 4), self._beat)

    def drive(self, slice: Slice) -> None:
        """Finish a strand's slice: here, or in one task for all its coroutines."""
        self._finish(slice, slice.context.run(slice.advance))

    def _finish(self, slice: Slice, pending: Pending | None) -> None:
        if pending is None:
            return slice.end()
        task = asyncio.Task(
            await_each(slice, pending), loop=self._loop, context=slice.context, **TASK_OPTIONS
        )
        if not task.done():
            self._running.add(task)
            task.add_done_callback(partial(self._driven, slice, pending))
            if self._pulse is None:
                self._beat()

    def _driven(self, slice: Slice, first: Pending, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if task.cancelled() and not slice.is_over:  # before it had begun
            first.close()
            self._finish(slice, slice.fail(asyncio.CancelledError()))

    def spawn(self, coroutine: Pending) -> asyncio.Task[object]:
        if threading.get_ident() != self._thread:
            coroutine.close()
            raise RuntimeError("spawn() must be called on asyncio's thread, where the handlers run")
        task = self._loop.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self, task: asyncio.Task[Any]) -> None:
        """Any thread. Only once, so that the task can await while it cleans up."""
        if threading.get_ident() != self._thread:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.cancel, task)
        elif task not in self._cancelled:
            self._cancelled.add(task)
            task.cancel()

    def cancel_all(self) -> int:
        for task in list(self._running):
            self.cancel(task)
        return len(self._running)


async def await_each(slice: Slice, pending: Pending | None) -> None:
    while pending is not None:
        try:
            await pending
        except GeneratorExit:
            raise
        except BaseException as error:
            pending = slice.fail(error)
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
                task.uncancel()  # it was that handler's cancellation, not the next one's
        else:
            pending = slice.advance()
    slice.end()
