"""`run()`: the calling thread turns the first loop between the steps of the lifecycle."""

import math
import threading
from contextlib import ExitStack, closing

from fastreactor._core.loop import Loop
from fastreactor._dispatch.engine import App, Engine


class BlockingHome:
    runs_handlers_on_asyncio = False

    def __init__(self) -> None:
        self._loop: Loop | None = None

    def run(self, engine: Engine, app: App, *, owns_signals: bool) -> None:
        with closing(engine.lifecycle(app, self, owns_signals=owns_signals)) as steps:
            for seconds in steps:
                assert self._loop is not None
                try:
                    self._loop.run(math.inf if seconds is None else seconds)
                except BaseException as error:  # from a signal handler of the program's own, most likely
                    engine.fail(error)

    def attach(self, engine: Engine, cleanup: ExitStack) -> bool:
        self._loop = engine.crew.loops[0]
        engine.hub.loop_threads.add(threading.get_ident())
        cleanup.callback(engine.hub.loop_threads.discard, threading.get_ident())
        return True

    def wake(self) -> None:
        if self._loop is not None:
            self._loop.interrupt()

    def cancel_tasks(self) -> int:
        return 0

    def is_in_task(self) -> bool:
        return False
