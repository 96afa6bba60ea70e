"""Callbacks and timers. `Reactor` and the asyncio loops share their method names, and so this code."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from bench.jobs import Step, expect


@contextmanager
def _running(who: str) -> Iterator[Any]:
    """Yields a new loop to schedule on, then runs it until it is stopped."""
    module = importlib.import_module(who)
    with closing(module.Reactor() if who == "fastreactor" else module.new_event_loop()) as loop:
        yield loop
        (loop.run if who == "fastreactor" else loop.run_forever)()


def _never() -> None:
    os.abort()


def set_and_cancel(loop: Any, size: int) -> None:
    """All the timers are pending at once, and their deadlines are not in order."""
    call_later = loop.call_later
    for timer in [call_later(600 + number * 7919 % 1000, _never) for number in range(size)]:
        timer.cancel()


def cancelled_timers(who: str, size: int) -> Step:
    def step() -> int:
        with _running(who) as loop:
            loop.call_soon(set_and_cancel, loop, size)
            loop.call_later(0.001, loop.stop)  # one more turn, in which a lazy loop drops them
        return size

    return step


def _callbacks(who: str, size: int, schedule: Callable[..., object], overrun: int = 0) -> Step:
    """`schedule(loop, callback)` arranges `size` calls; up to `overrun` more may come as the loop stops."""

    def step() -> int:
        calls = 0

        def count() -> None:
            nonlocal calls
            calls += 1
            if calls == size:
                loop.stop()

        with _running(who) as loop:
            loop.call_soon(schedule, loop, count)
        expect(size <= calls <= size + overrun, True)
        return calls

    return step


def fired_timers(who: str, size: int) -> Step:
    def schedule(loop: Any, callback: Callable[[], None]) -> None:
        for number in range(size):
            loop.call_later(0.001 + number % 3 / 1000, callback)

    return _callbacks(who, size, schedule)


def soon_in_bulk(who: str, size: int) -> Step:
    def schedule(loop: Any, callback: Callable[[], None]) -> None:
        for _ in range(size):
            loop.call_soon(callback)

    return _callbacks(who, size, schedule)


def soon_in_a_chain(who: str, size: int) -> Step:
    """Each callback schedules the next."""

    def link(loop: Any, callback: Callable[[], None], left: int = size) -> None:
        callback()
        if left > 1:
            loop.call_soon(link, loop, callback, left - 1)

    return _callbacks(who, size, link)


def soon_from_a_thread(who: str, size: int) -> Step:
    def post(loop: Any, callback: Callable[[], None]) -> None:
        call_soon = loop.call_soon if who == "fastreactor" else loop.call_soon_threadsafe
        for _ in range(size):
            call_soon(callback)

    return _callbacks(who, size, lambda *args: threading.Thread(target=post, args=args).start())


def readers(who: str, size: int) -> Step:
    """100 descriptors stay readable, so that only the loop's own cost is left."""
    descriptors = [os.eventfd(1) for _ in range(100)]

    def schedule(loop: Any, callback: Callable[[], None]) -> None:
        for descriptor in descriptors:
            loop.add_reader(descriptor, callback)

    return _callbacks(who, size, schedule, overrun=2 * len(descriptors))
