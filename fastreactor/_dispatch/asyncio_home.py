"""`serve()` and async handlers: the lifecycle, and inline handlers, inside an asyncio loop."""

import asyncio
import math
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from fastreactor._dispatch.engine import App, Engine
from fastreactor._dispatch.tasks import Tasks


class AsyncioHome:
    def __init__(self, *, runs_handlers: bool) -> None:
        self.runs_handlers_on_asyncio = runs_handlers
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._tasks = Tasks(self._loop)
        self._doorbell: Doorbell | None = None

    async def run(self, engine: Engine, app: App, *, owns_signals: bool) -> None:
        """One cancellation stops gracefully, and a second cuts the stop short."""
        cancellation: asyncio.CancelledError | None = None
        with closing(engine.lifecycle(app, self, owns_signals=owns_signals)) as steps:
            for seconds in steps:
                try:
                    await self._wait(seconds)
                except asyncio.CancelledError as error:
                    # Cancel scopes of the anyio kind repeat themselves at every await.
                    if cancellation is not None and cancellation.args == error.args == ():
                        engine.cut_short()
                    cancellation = error
                    engine.request_stop()
        while self._doorbell is not None and not self._doorbell.is_released:
            await asyncio.sleep(0)
        if cancellation is not None:
            raise cancellation

    async def _wait(self, seconds: float | None) -> None:
        timer = None if seconds is None else self._loop.call_later(seconds, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            self._woken.clear()
            if timer is not None:
                timer.cancel()

    def attach(self, engine: Engine, cleanup: ExitStack) -> bool:
        if not self.runs_handlers_on_asyncio:
            return False
        runner, first_loop = engine.crew.runners[0], engine.crew.loops[0]
        cleanup.callback(self._tasks.keep_pulse(engine.hub))
        runner.driver, engine.hub.tasks = self._tasks.drive, self._tasks
        engine.hub.loop_threads.add(threading.get_ident())
        cleanup.callback(engine.hub.loop_threads.discard, threading.get_ident())
        turner = Turner(self._loop, first_loop.turn if engine.crew.is_nested else runner.turn, engine.fail)
        cleanup.callback(turner.close)
        if engine.crew.is_nested:
            self._loop.add_reader(first_loop.fileno(), turner.turn)
            cleanup.callback(self._loop.remove_reader, first_loop.fileno())
        else:
            cleanup.callback(runner.queue.bell.close)
            self._doorbell = Doorbell(runner.queue.bell.open(as_socket=True), turner.turn, engine.fail)
            cleanup.callback(self._doorbell.close)
        self._loop.call_soon(turner.turn)
        return engine.crew.is_nested

    def wake(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._woken.set)

    def cancel_tasks(self) -> int:
        return self._tasks.cancel_all()

    def is_in_task(self) -> bool:
        return asyncio.current_task(self._loop) in self._tasks


class Turner:
    """Calls `turn` whenever asked, and again after the time that it returns."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        turn: Callable[[], float],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._loop = loop
        self._turn = turn
        self._fail = fail
        self._timer: asyncio.Handle | None = None
        self._due = math.inf

    def turn(self) -> None:
        try:
            wait = self._turn()
        except BaseException as error:
            self._fail(error)
            wait = 0
        # An earlier timer is left alone: one spare turn costs less than moving it every time.
        if wait < math.inf and (due := self._loop.time() + wait) < self._due - 0.0005:
            self._cancel_timer()
            self._due = due if wait else -math.inf
            self._timer = self._loop.call_at(due, self._ring) if wait else self._loop.call_soon(self._ring)

    def close(self) -> None:
        self._cancel_timer()
        self._turn = lambda: math.inf

    def _ring(self) -> None:
        self._timer, self._due = None, math.inf
        self.turn()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


class Doorbell:
    """Network threads announce work through a socket, which every kind of asyncio loop can wait on."""

    def __init__(
        self, sock: socket.socket, turn: Callable[[], None], fail: Callable[[BaseException], None]
    ) -> None:
        self._sock = sock.dup()  # the loop lets go of it only some iterations after `close`
        self._turn = turn
        self._fail = fail
        self._is_closed = False
        self._start_listening()

    @property
    def is_released(self) -> bool:
        return self._sock.fileno() < 0

    def close(self) -> None:
        self._is_closed = True
        if self._task.get_loop().is_closed():  # with `serve()` still pending, so the task will never end
            self._sock.close()
        else:
            self._task.cancel()

    def _start_listening(self) -> None:
        self._task = asyncio.create_task(self._listen())
        self._task.add_done_callback(self._ended)

    async def _listen(self) -> None:
        loop = asyncio.get_running_loop()
        loop.call_soon(self._turn)  # a cancelled read may have swallowed a ring
        while await loop.sock_recv(self._sock, 4096):
            loop.call_soon(self._turn)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() and not self._is_closed:  # by `asyncio.run`, as its program ends
            return self._start_listening()
        self._sock.close()
        if not task.cancelled() and (error := task.exception()) is not None:
            self._fail(error)
