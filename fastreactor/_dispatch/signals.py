"""Signals for a loop that sleeps outside Python."""

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from fastreactor._core.loop import Loop

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    STOP_SIGNALS.append(signal.SIGBREAK)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def stop_signals(handler: Callable[[], None]) -> Iterator[None]:
    """Call `handler` on SIGINT and SIGTERM. Only the main thread can, so elsewhere this does nothing."""
    with ExitStack() as restore:
        for number in STOP_SIGNALS if is_main_thread() else ():
            previous = signal.signal(number, lambda *_: handler())
            restore.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
        yield


@contextmanager
def signal_wakeups(loop: Loop, woken: Callable[[], None]) -> Iterator[int | None]:
    """Have a signal wake `loop`, even one that lands on another thread or just before it sleeps.

    Enter this before the loop runs. Yields the watched descriptor, or None off the main thread.
    """
    if not is_main_thread():
        yield None
        return

    def drain() -> None:
        with suppress(OSError):
            reader.recv(4096)
        woken()

    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        loop.watch(reader.fileno(), False, drain, ())
        previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield reader.fileno()
        finally:
            signal.set_wakeup_fd(previous)
