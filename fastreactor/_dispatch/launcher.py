"""The ways to run a server: one run at a time, each on a fresh engine, and on asyncio if need be."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from fastreactor._core.reporting import name_of
from fastreactor._dispatch.blocking_home import BlockingHome
from fastreactor._dispatch.engine import App, Engine
from fastreactor._dispatch.impossible_ids import warn_of_impossible_ids
from fastreactor._dispatch.router import Callback, Router, async_callbacks, is_async
from fastreactor._dispatch.settings import Settings
from fastreactor.framing import Framing

if TYPE_CHECKING:
    from asyncio import Task

ALREADY_RUNNING = "this server is already running"


class Launchable(App, Protocol):
    """What the launcher needs of a Server."""

    def _framings_by_router(self) -> dict[Router, list[Framing]]: ...


class Launcher:
    def __init__(self, app: Launchable, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._claim = threading.Lock()  # held while running
        self._on_asyncio = False
        self._background: threading.Thread | None = None
        self._task: Task[None] | None = None
        self.engine = Engine(settings, None)
        """The current run's, or else the last one's."""
        self.next = self.engine
        """The current run's, or else the next one's. It gets the timers, listeners and links."""
        app._schedule_on(self.next.strand, self.next.early_timers)

    @property
    def is_running(self) -> bool:
        return self._claim.locked()

    def expect_link(self, router: Router) -> None:
        if self.next.doors.is_open:
            self.check_can_await(async_callbacks(router))

    def check_async_callbacks(self) -> bool:
        """Whether the next run has any. Raises ValueError if it could not await them."""
        awaited = [call for router in self._app._framings_by_router() for call in async_callbacks(router)]
        # An async timer that is set before the start asks for asyncio, as an async handler does.
        awaited += [call for timer in self.next.early_timers if (call := timer._function) and is_async(call)]
        if self._settings.dispatch != "inline":
            self.check_can_await(awaited)
        return bool(awaited)

    def check_can_await(self, callbacks: Sequence[Callback]) -> None:
        if not callbacks or self._on_asyncio:
            return
        problem = f"{name_of(callbacks[0])} is `async def`"
        if self._settings.dispatch == "inline":
            raise RuntimeError(f"{problem}, but this server started without asyncio; register it beforehand")
        raise ValueError(
            f'{problem}, but dispatch="{self._settings.dispatch}" runs handlers on threads that have no '
            'event loop; make it a plain function, or use dispatch="inline"'
        )

    def run(self) -> None:
        with self._running(self._claim_engine(inside_asyncio=False)) as engine:
            self._run(engine, owns_signals=True)

    async def serve(self) -> None:
        with self._running(self._claim_engine(inside_asyncio=True)) as engine:
            await self._serve(engine, owns_signals=False)

    def start_thread(self) -> None:
        """Returns once the server is listening, or raises what kept it from that."""
        if not self.is_running:
            self.next.stop_requested = False
        engine = self._claim_engine(inside_asyncio=False)

        def run() -> None:
            try:
                with self._running(engine):
                    self._run(engine, owns_signals=False)
            except BaseException as error:
                engine.failure = error

        self._background = threading.Thread(target=run, name="fastreactor", daemon=True)
        self._background.start()
        try:
            while not (engine.started.wait(0.02) or engine.finished.is_set()):
                pass
        finally:
            if not engine.started.is_set():
                self.end_thread()

    def end_thread(self) -> None:
        engine, background, self._background = self.engine, self._background, None
        engine.request_stop()
        if background is None:
            return
        try:
            background.join()
        except KeyboardInterrupt:
            engine.cut_short()
            engine.finished.wait()
            raise
        if engine.failure is not None:
            raise engine.failure

    async def start_task(self) -> None:
        """Like `start_thread`, inside the running asyncio loop."""
        import asyncio

        if self.is_running:
            raise RuntimeError(ALREADY_RUNNING)
        engine = self.next
        engine.stop_requested = False
        task = asyncio.create_task(self.serve())
        try:
            while not (engine.started.is_set() or task.done()):
                await asyncio.wait([task], timeout=0.002)
        except asyncio.CancelledError:
            task.cancel()
            await task
            raise
        if task.done():
            task.result()
        self._task = task

    async def end_task(self) -> None:
        task, self._task = self._task, None
        self.engine.request_stop()
        if task is not None:
            await task

    def _claim_engine(self, *, inside_asyncio: bool) -> Engine:
        has_async = self.check_async_callbacks()
        for router, framings in self._app._framings_by_router().items():
            warn_of_impossible_ids(router, framings)
        if not self._claim.acquire(blocking=False):
            raise RuntimeError(ALREADY_RUNNING)
        self._on_asyncio = self._settings.dispatch == "inline" and (inside_asyncio or has_async)
        if self.next.stop_requested and self.engine is not self.next:
            self.next.reporter.warn("early stops", "this run ends at once: stop() came after the last one")
        self.engine = self.next
        return self.engine

    @contextmanager
    def _running(self, engine: Engine) -> Iterator[Engine]:
        try:
            yield engine
        finally:
            self.next = Engine(self._settings, engine)
            self._app._schedule_on(self.next.strand, self.next.early_timers)
            self._claim.release()
            engine.finished.set()

    def _run(self, engine: Engine, *, owns_signals: bool) -> None:
        if self._on_asyncio:
            import asyncio

            if asyncio._get_running_loop() is not None:
                raise RuntimeError(
                    "run() cannot start asyncio inside a running loop; use `await server.serve()`"
                )
            asyncio.run(self._serve(engine, owns_signals=owns_signals))
        else:
            BlockingHome().run(engine, self._app, owns_signals=owns_signals)

    async def _serve(self, engine: Engine, *, owns_signals: bool) -> None:
        from fastreactor._dispatch.asyncio_home import AsyncioHome

        await AsyncioHome(runs_handlers=self._on_asyncio).run(engine, self._app, owns_signals=owns_signals)
