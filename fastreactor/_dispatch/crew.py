"""The loops and threads of one run, and which of them runs handlers.

dispatch   run queues      served by
inline     one per loop    that loop's thread
queue      one             the logic thread
strand     one             a pool of threads
asyncio    one             asyncio's thread, which also turns the loop if there is only one
"""

import threading
import time
from collections.abc import Callable
from functools import partial

from fastreactor._core.hub import Hub
from fastreactor._core.loop import Loop
from fastreactor._core.reporting import logger
from fastreactor._core.runner import Runner
from fastreactor._core.runqueue import RunQueue
from fastreactor._core.timers import end_timers
from fastreactor._core.wire import Wire
from fastreactor._dispatch.settings import Settings
from fastreactor._poll import open_poller

# How long threads get to end, once nothing but a stuck handler could keep them.
JOIN_SECONDS = 1.0


class Crew:
    """Holds no descriptor or thread until `open`, though its first queue takes timers before that."""

    def __init__(self, settings: Settings, hub: Hub) -> None:
        self._settings = settings
        self._hub = hub
        self.runners = [Runner(hub, RunQueue())]
        self.first_wire = Wire(hub, self.runners[0].queue)
        self.loops: list[Loop] = []
        self.is_nested = False
        self._threads: list[threading.Thread] = []
        self._threaded_loops: list[Loop] = []
        self._halted = False

    def open(self, *, on_asyncio: bool) -> None:
        """Call `close` afterwards even if this fails."""
        settings, hub = self._settings, self._hub
        per_loop = settings.dispatch == "inline" and not on_asyncio
        for _ in range(1, settings.threads):
            if per_loop:
                self.runners.append(Runner(hub, RunQueue()))
            Wire(hub, self.runners[-1].queue)
        for lane, wire in enumerate(hub.wires):
            poller = open_poller(settings.poller)
            self.is_nested = on_asyncio and settings.threads == 1 and poller.fileno() >= 0
            runner = self.runners[lane] if per_loop or self.is_nested else None
            self.loops.append(Loop(wire, poller, runner, settings.busy_poll or 0))
            self.loops[-1].open()
        if settings.workers:
            self.runners[0].queue.bell.open()

    def start(self, *, home_runs_first_loop: bool) -> None:
        self._threaded_loops = []
        for lane, loop in enumerate(self.loops):
            if lane or not home_runs_first_loop:
                self._spawn(f"fastreactor-loop-{lane}", partial(self._run_loop, loop))
                self._threaded_loops.append(loop)
        lead = threading.Lock()
        for number in range(self._settings.workers):
            name = "fastreactor-logic" if self._settings.dispatch == "queue" else f"fastreactor-pool-{number}"
            self._spawn(name, partial(self.runners[0].work, lead))

    def end_timers(self) -> None:
        for runner in self.runners:
            end_timers(runner.queue)

    def close(self) -> None:
        self._halted = True
        self.end_timers()
        self.runners[0].halt()
        for loop in self.loops:
            if loop in self._threaded_loops:
                loop.interrupt()
            else:
                loop.close()
        self._join()
        if self._settings.workers:
            self.runners[0].queue.bell.close()

    def disown(self) -> None:
        self._threads.clear()
        for loop in self.loops:
            loop.disown()
        self._halted = True
        self.runners[0].halt()

    def _spawn(self, name: str, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._hub.reporter.fatal(error)

        # A daemon, or the interpreter would wait for it before the exit hook that stops the server.
        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _run_loop(self, loop: Loop) -> None:
        self._hub.loop_threads.add(threading.get_ident())
        try:
            while not self._halted:
                loop.run()
        finally:
            self._hub.loop_threads.discard(threading.get_ident())
            loop.close()

    def _join(self) -> None:
        deadline, sockets = time.monotonic() + JOIN_SECONDS, self._hub.count_sockets()
        for thread in self._threads:
            while thread.is_alive() and time.monotonic() < deadline:
                thread.join(0.1)
                if sockets != (sockets := self._hub.count_sockets()):
                    deadline = time.monotonic() + JOIN_SECONDS
            if thread.is_alive():
                logger.warning("left thread %s behind: its handler has not returned", thread.name)
