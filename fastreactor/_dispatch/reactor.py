"""The bare loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, Self

from fastreactor._core.hub import Hub
from fastreactor._core.loop import Loop
from fastreactor._core.reporting import Reporter
from fastreactor._core.runner import Runner
from fastreactor._core.runqueue import RunQueue
from fastreactor._core.strand import strand_without_socket
from fastreactor._core.timers import Scheduler, end_timers
from fastreactor._core.wire import Wire
from fastreactor._dispatch.forking import disown_after_fork
from fastreactor._dispatch.signals import signal_wakeups
from fastreactor._poll import open_poller
from fastreactor.limits import Limits


class HasFileno(Protocol):
    def fileno(self) -> int: ...


class Reactor(Scheduler):
    """Callbacks on any descriptor, and timers. Every method may be called from any thread."""

    def __init__(self, *, poller: str | None = None) -> None:
        super().__init__()
        self._failures: list[BaseException] = []
        self._hub = Hub(Limits(), Reporter(Limits(), self._fail), None)
        self._queue = RunQueue()
        wire = Wire(self._hub, self._queue)
        self._schedule_on(strand_without_socket(wire))
        self._loop = Loop(wire, open_poller(poller), Runner(self._hub, self._queue))
        self._lock = threading.RLock()  # over the next two
        self._thread: int | None = None
        self._closed = False
        try:
            self._loop.open()
        except BaseException:
            self._loop.close()
            raise
        disown_after_fork(self, Reactor._disown)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_reader(self, fd: int | HasFileno, callback: Callable[..., object], /, *args: object) -> None:
        """Call `callback(*args)` while `fd` is readable, replacing any earlier one. Calls may be spurious."""
        self._watch(fd, False, require_callable(callback), args)

    def add_writer(self, fd: int | HasFileno, callback: Callable[..., object], /, *args: object) -> None:
        """The same, while `fd` is writable."""
        self._watch(fd, True, require_callable(callback), args)

    def remove_reader(self, fd: int | HasFileno, /) -> bool:
        """Do this before closing `fd`. Returns whether there was a callback."""
        return self._watch(fd, False, None, ())

    def remove_writer(self, fd: int | HasFileno, /) -> bool:
        """The same, for the writer."""
        return self._watch(fd, True, None, ())

    def run(self) -> None:
        """Run callbacks in this thread until `stop()`. It may be run again afterwards."""
        with self._lock:
            if self._closed or self._thread is not None:
                raise RuntimeError(f"this Reactor is {'closed' if self._closed else 'already running'}")
            self._thread = threading.get_ident()
        try:
            with signal_wakeups(self._loop, lambda: None) as wakeup_fd:
                try:
                    self._loop.run()
                    while not (self._hub.is_pausing or self._closed):
                        self._loop.run()
                finally:
                    if wakeup_fd is not None and not self._closed:
                        self._loop.watch(wakeup_fd, False, None, ())
        finally:
            self._finish_run()
        if self._failures:
            raise self._failures.pop()

    def stop(self) -> None:
        """Make `run` return after its current turn, or its next if it is not running."""
        self._hub.is_pausing = True
        self._loop.interrupt()

    def close(self) -> None:
        """Stop, cancel the timers and release the poller. The watched descriptors stay open."""
        with self._lock:
            self._closed = True
            if self._thread is None:
                self._release()
        self.stop()

    def _finish_run(self) -> None:
        with self._lock:
            self._thread, self._hub.is_pausing = None, False
            self._loop.run_errands()
            if self._closed:
                self._release()

    def _release(self) -> None:
        end_timers(self._queue)
        self._loop.close()

    def _disown(self) -> None:
        self._lock, self._closed = threading.RLock(), True
        self._loop.disown()

    def _fail(self, error: BaseException) -> None:
        self._failures[:] = [error]
        self.stop()

    def _watch(self, fd: int | HasFileno, writing: bool, callback: object, args: tuple[object, ...]) -> bool:
        number = fd if isinstance(fd, int) else fd.fileno()
        with self._lock:
            if self._closed:
                if callback is None:
                    return False
                raise RuntimeError("this Reactor is closed")
            if self._thread in (None, threading.get_ident()):
                return self._loop.watch(number, writing, callback, args)
            # The poller is its thread's alone. Waiting lets the caller close `fd` straight afterwards.
            done: Future[bool] = Future()
            self._loop.submit(partial(self._watch_for, done, number, writing, callback, args))
        return done.result()

    def _watch_for(self, done: Future[bool], *request: Any) -> None:
        try:
            done.set_result(self._loop.watch(*request))
        except Exception as error:
            done.set_exception(error)


def require_callable(callback: object) -> object:
    if not callable(callback):
        raise TypeError(f"a callback must be callable, not {callback!r}")
    return callback
