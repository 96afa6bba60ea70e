"""One run of a server, from binding to joining its threads."""

import atexit
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Protocol

from fastreactor._core.backplane import Backplane
from fastreactor._core.group import Groups
from fastreactor._core.hub import Endpoint, Hub
from fastreactor._core.jobs import discard_jobs
from fastreactor._core.loop import Loop
from fastreactor._core.reporting import Reporter
from fastreactor._core.strand import Strand, strand_without_socket
from fastreactor._core.timers import Timer, call_soon
from fastreactor._dispatch.crew import Crew
from fastreactor._dispatch.doors import Doors
from fastreactor._dispatch.forking import disown_after_fork, exit_child
from fastreactor._dispatch.listening import Listener, raise_descriptor_limit
from fastreactor._dispatch.router import Callback
from fastreactor._dispatch.settings import Settings
from fastreactor._dispatch.signals import signal_wakeups, stop_signals
from fastreactor._dispatch.stopping import Patience, Steps
from fastreactor.stats import Stats


class Home(Protocol):
    """The thread that called `run` or `serve`. It steps through the lifecycle, and waits between steps."""

    runs_handlers_on_asyncio: bool

    def attach(self, engine: "Engine", cleanup: ExitStack) -> bool:
        """Returns whether this thread will turn the first loop."""

    def wake(self) -> None:
        """Any thread, and signal handlers: end the current wait."""

    def cancel_tasks(self) -> int:
        """Cancel any coroutine that is still running. Returns how many there are."""

    def is_in_task(self) -> bool:
        """For a signal handler: whether it has interrupted one of those coroutines."""


class App(Protocol):
    """What the engine needs of a Server."""

    listeners: list[Listener]
    backplane: Backplane | None
    _groups: Groups

    def _schedule_on(self, strand: Strand, journal: list[Timer] | None = None) -> None: ...
    def _server_hooks(self, name: str) -> Sequence[Callback]: ...
    def _endpoint_for(self, listener: Listener, path: str | None) -> Endpoint: ...


class Engine:
    """Made before its run, so that timers and links can be set up beforehand."""

    hub: Hub
    crew: Crew
    strand: Strand
    doors: Doors
    is_spent: bool
    early_timers: list[Timer]  # set while the server was not running

    def __init__(self, settings: Settings, previous: "Engine | None") -> None:
        self.settings = settings
        self.is_spent = False
        if previous is None or previous.is_spent:
            reporter = Reporter(settings.limits, self.fail)
            self.hub = Hub(settings.limits, reporter, previous.hub if previous else None)
            self.crew = Crew(settings, self.hub)
            self.strand = strand_without_socket(self.crew.first_wire)
        else:  # it could not bind, so its timers still await a start
            self.hub, self.crew, self.strand = previous.hub, previous.crew, previous.strand
        self.reporter = self.hub.reporter
        self.early_timers = previous.early_timers if previous else []
        links = previous.doors.lasting_links if previous else []
        self.doors = Doors(self.crew, self.reporter, settings.limits, links)
        self.reporter.fatal = self.fail
        self.failure: BaseException | None = None
        self.stop_requested = False
        self.started = threading.Event()
        self.finished = threading.Event()
        self._home: Home | None = None
        self._home_thread = threading.current_thread()
        self._patience = Patience(settings.limits, self._count_progress, self._give_up)
        self._backplane: Backplane | None = None
        self._signals = ExitStack()
        self._forked = self.was_signalled = False

    # Any thread.

    def request_stop(self) -> None:
        self.stop_requested = True
        self._wake()

    def cut_short(self) -> None:
        self._patience.run_out()
        self.request_stop()

    def fail(self, error: BaseException) -> None:
        """Stop, and raise `error` from whatever started the server."""
        if self._forked:
            exit_child(error)
        if self.failure is None and not isinstance(error, Interrupted):
            self.failure = error
            if self.reporter.starting:  # the other hooks and the timers would meet a half-started app
                self.crew.end_timers()
                discard_jobs(self.strand)
        self.request_stop()

    def stats(self) -> Stats:
        return Stats.total(
            [
                self.hub.counters(),
                *(wire.counters() for wire in self.hub.wires),
                *(runner.queue.counters() for runner in self.crew.runners),
                *({"loop_lag": loop.lag()} for loop in self.crew.loops),
                {"backplane_lost": self._backplane.lost if self._backplane else 0},
            ]
        )

    # The home thread.

    def lifecycle(self, app: App, home: Home, *, owns_signals: bool) -> Steps:
        """Yields how long to wait for `home.wake()`, or None for as long as it takes."""
        self._home, self._home_thread = home, threading.current_thread()
        try:
            with ExitStack() as cleanup:
                self._open(app, home, owns_signals, cleanup)
                yield from self._start(app)
                if self.started.is_set():
                    while not self.stop_requested:
                        yield None
                    if self._forked:
                        exit_child(SystemExit())
                    yield from self._stop(app)
                yield from self._patience.wait(lambda: not home.cancel_tasks(), "cancelled tasks")
        except Exception as error:
            self.failure = self.failure or error
        if not self.started.is_set():
            self.doors.addresses.clear()
        if self.failure is not None:
            raise self.failure

    def _open(self, app: App, home: Home, owns_signals: bool, cleanup: ExitStack) -> None:
        cleanup.push(self._signals)
        cleanup.callback(self.reporter.flush)
        if owns_signals:
            self._signals.enter_context(stop_signals(self._on_signal))
        atexit.register(self._stop_at_exit)
        cleanup.callback(atexit.unregister, self._stop_at_exit)
        disown_after_fork(self, Engine._disown)
        raise_descriptor_limit()
        cleanup.callback(self.doors.unbind)
        self.doors.open(app.listeners, app._endpoint_for)
        self.is_spent = True
        cleanup.callback(self.hub.forget_handlers)
        cleanup.callback(self.crew.close)
        cleanup.callback(self.doors.close)
        app._schedule_on(self.strand)
        self.early_timers[:] = [timer for timer in self.early_timers if timer._begin(self.strand)]
        self.crew.open(on_asyncio=home.runs_handlers_on_asyncio)
        if owns_signals:
            self._signals.enter_context(signal_wakeups(self.crew.loops[0], self._wake))
        app._groups.hub = self.hub
        cleanup.callback(app._groups.disband)
        if (backplane := app.backplane) is not None:
            is_one_thread = self.settings.dispatch == "inline" and self.settings.threads == 1
            on_loop = self.crew.loops[0].submit if is_one_thread else None
            backplane.start(app._groups, self.settings.limits, on_loop)
            cleanup.callback(backplane.close)
            app._groups.backplane = self._backplane = backplane
        self._start_hooks_done = self._post_start_hooks(app)
        self.crew.start(home_runs_first_loop=home.attach(self, cleanup))

    def _post_start_hooks(self, app: App) -> threading.Event:
        done = threading.Event()

        def finish() -> None:
            self.reporter.starting = False
            done.set()
            self._wake()

        # Ahead of whatever was scheduled beforehand.
        self.reporter.starting = True
        for hook in (finish, *reversed(app._server_hooks("on_start"))):
            call_soon(self.strand, hook, (), True)
        return done

    def _start(self, app: App) -> Steps:
        while not (self._start_hooks_done.is_set() or self.stop_requested):
            yield None
        yield from self._patience.wait(
            lambda: self._start_hooks_done.is_set() or bool(self.failure), "on_start"
        )
        if not self._start_hooks_done.is_set():
            return
        if self.settings.dispatch == "inline":
            self.hub.slow_handler_ms = max(1, round(self.settings.limits.slow_handler * 1000))
        self.doors.admit()
        self.started.set()

    def _stop(self, app: App) -> Steps:
        wait, hub, groups = self._patience.wait, self.hub, app._groups
        self.doors.close()
        yield from self._on_loops(self.crew.loops[:1], Loop.stop_listening)
        self.doors.unbind()
        # Links go on until then, as the answers to the last requests may come through them.
        for links in (False, True):
            yield from self._on_loops(self.crew.loops, partial(Loop.cut_off, links=links))
            yield from wait(self._is_settled, "handlers to finish the input that had arrived")
        hub.slow_handler_ms = 0
        yield from self._run_hooks(app, "on_stopping")
        if self._backplane is not None:
            self._backplane.begin_finishing()
            yield from wait(self._backplane.is_finished, "group messages from other processes")
        groups.disband()
        groups.backplane = self._backplane  # farewells from on_close still matter to processes that go on
        yield from self._on_loops(self.crew.loops, partial(Loop.close_all, at_once=False))
        yield from wait(lambda: not hub.count_sockets(), "peers to take their output")
        yield from self._on_loops(self.crew.loops, partial(Loop.close_all, at_once=True))
        yield from wait(lambda: not hub.roster and not hub.count_sockets(), "handlers and on_close")
        self.crew.end_timers()
        yield from self._run_hooks(app, "on_stop")

    def _on_loops(self, loops: Sequence[Loop], errand: Callable[[Loop], None]) -> Steps:
        done: list[Loop] = []

        def run(loop: Loop) -> None:
            errand(loop)
            done.append(loop)
            self._wake()

        for loop in loops:
            loop.submit(partial(run, loop))
        yield from self._patience.wait(lambda: len(done) == len(loops), "a handler that blocks its loop")

    def _run_hooks(self, app: App, name: str) -> Steps:
        done = threading.Event()
        for hook in (*app._server_hooks(name), done.set, self._wake):
            call_soon(self.strand, hook, ())
        yield from self._patience.wait(done.is_set, name)

    def _is_settled(self) -> bool:
        return not any(runner.queue.count_unsettled() for runner in self.crew.runners)

    def _count_progress(self) -> tuple[int, ...]:
        unsettled = (runner.queue.count_unsettled() for runner in self.crew.runners)
        on_wires = (wire.count_progress() for wire in self.hub.wires)
        elsewhere = self._backplane.progress if self._backplane else 0
        return self.hub.count_progress(), *unsettled, *on_wires, elsewhere

    def _give_up(self) -> None:
        if self._home is not None:
            self._home.cancel_tasks()

    def _wake(self) -> None:
        if (home := self._home) is not None and not self._forked:
            home.wake()

    def _on_signal(self) -> None:
        if not self.was_signalled:
            self.was_signalled = True
            return self.request_stop()
        self.cut_short()
        if self.crew.runners[0].busy or (self._home is not None and self._home.is_in_task()):
            raise Interrupted  # a handler that has this thread must let go of it

    def _stop_at_exit(self) -> None:
        self.request_stop()
        if self._home_thread.is_alive() and self._home_thread is not threading.current_thread():
            self.finished.wait(self.settings.limits.max_stop_time + self.settings.limits.stop_timeout)
        else:
            self.doors.close()
            self.crew.close()

    def _disown(self) -> None:
        if self.finished.is_set():
            return
        self._forked = self.stop_requested = True
        self.finished = threading.Event()
        self.finished.set()
        self.crew.disown()
        self.doors.disown()
        self._signals.close()
        atexit.unregister(self._stop_at_exit)


class Interrupted(KeyboardInterrupt):
    """Raised inside a blocked inline handler by a second stop signal."""
