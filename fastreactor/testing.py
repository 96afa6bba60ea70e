"""Test a server's handlers over real loopback sockets."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from time import monotonic, sleep
from typing import Any, TypeVar

from fastreactor.client import Client, connect
from fastreactor.framing import Duplex
from fastreactor.server import Server

__all__ = ["RunningServer", "running", "wait_until"]

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
TIMEOUT = 5.0


class RunningServer:
    """What `running` gives: the way to the server's listeners."""

    def __init__(self, server: Server, clients: ExitStack, timeout: float) -> None:
        self.server = server
        self._clients = clients
        self._timeout = timeout

    @property
    def address(self) -> tuple[str, int]:
        """Where the first listener is."""
        return self._address_of(0)

    def connect(self, listener: int = 0, **options: Any) -> Client:
        """A client with the right framing, closed when the test ends.

        `listener` counts the server's `listen` calls from 0. `options` go to `fastreactor.connect`.
        """
        listeners = self.server.listeners
        if not 0 <= listener < len(listeners):
            raise IndexError(
                f"listener counts from 0 to {len(listeners) - 1} here, so it cannot be {listener}"
            )
        if listeners[listener].ssl is not None and "ssl" not in options:
            raise ValueError("this listener uses TLS: pass ssl=, a context that trusts its certificate")
        framing = listeners[listener].framing or self.server.framing
        options.setdefault("framing", framing.reversed() if isinstance(framing, Duplex) else framing)
        options.setdefault("timeout", self._timeout)
        return self._clients.enter_context(connect(*self._address_of(listener), **options))

    def _address_of(self, listener: int) -> tuple[str, int]:
        return LOOPBACK, int(self.server.addresses[listener][1])


@contextmanager
def running(
    server: Server, *, timeout: float = TIMEOUT, raise_errors: bool = True
) -> Iterator[RunningServer]:
    """Run `server` in the background, with each listener moved to a free loopback port.

    Unless `raise_errors` is false, the first exception logged from a handler, hook or timer is raised
    when the block ends, so that the test fails with the traceback that matters.
    """
    with ExitStack() as stack:
        if raise_errors:
            stack.enter_context(_raising_logged_errors())
        stack.enter_context(_on_free_ports(server))
        stack.enter_context(server)
        yield RunningServer(server, stack, timeout)


def wait_until(condition: Callable[[], T], timeout: float = TIMEOUT) -> T:
    """Return `condition()` once it is true, for effects that no message announces."""
    deadline = monotonic() + timeout
    while not (result := condition()):
        if monotonic() > deadline:
            raise TimeoutError(f"the condition still gave {result!r} after {timeout:g} s")
        sleep(0.002)
    return result


@contextmanager
def _on_free_ports(server: Server) -> Iterator[None]:
    originals = list(server.listeners)
    server.listeners[:] = [replace(each, port=0, host=LOOPBACK, path=None, sock=None) for each in originals]
    if not originals:
        server.listen(0, LOOPBACK)
    try:
        yield
    finally:
        server.listeners[:] = originals


@contextmanager
def _raising_logged_errors() -> Iterator[None]:
    errors: list[BaseException] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and record.exc_info and record.exc_info[1] is not None:
            errors.append(record.exc_info[1])
        return True

    # A filter, as a handler would switch off logging's default of printing to stderr.
    logger = logging.getLogger("fastreactor")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        if errors:  # Even over the test's own failure, which is most likely a consequence.
            raise errors[0]
