"""Fixtures for the whole suite."""

import gc
import os
import signal
import threading
import time
from contextlib import ExitStack, suppress

import pytest
import stale_build
from hypothesis import HealthCheck, settings
from support import MODES, ServerUnderTest

from fastreactor._poll import available_pollers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    stale_build.check()
    # A shell's background job ignores SIGINT, and so would the programs that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=available_pollers())
def poller(request):
    return request.param


@pytest.fixture(params=MODES)
def mode(request):
    """Narrow it with `@pytest.mark.parametrize("mode", [...])`."""
    return request.param


@pytest.fixture
def make_server_in(poller, no_leaks):
    """`make_server_in("queue", **options)`: a ServerUnderTest in that mode, on each poller."""
    with ExitStack() as cleanup:

        def make(mode, *args, **options):
            server = ServerUnderTest(mode, *args, poller=poller, **options)
            cleanup.callback(server.finish)
            return server

        yield make


@pytest.fixture
def make_server(make_server_in, mode):
    """`make_server(**options)`: a ServerUnderTest in each mode, on each poller."""
    return lambda *args, **options: make_server_in(mode, *args, **options)


@pytest.fixture
def make_inline_server(make_server_in):
    """The same in the default mode alone, for what does not depend on where handlers run."""
    return lambda *args, **options: make_server_in("inline", *args, **options)


def open_descriptors():
    """Windows does not list a process's sockets, so there this is always empty."""
    if not os.path.isdir("/dev/fd"):
        return set()
    # The listing includes the descriptor that it was read through, which has been closed since.
    return {fd for fd in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{fd}")}


@pytest.fixture(scope="session")
def lasting_descriptors():
    """libuv opens a pipe with its first loop and keeps it for good, which is no test's leak."""
    with suppress(ImportError):
        import uvloop

        uvloop.new_event_loop().close()


@pytest.fixture(autouse=True)
def no_leaks(lasting_descriptors):
    """Fail a test that leaves a descriptor open or a thread running."""
    descriptors, threads = open_descriptors(), set(threading.enumerate())
    yield
    deadline = time.monotonic() + 2
    while leaked := (open_descriptors() - descriptors) | (set(threading.enumerate()) - threads):
        if time.monotonic() > deadline:
            pytest.fail(f"the test left these descriptors or threads behind: {leaked}")
        gc.collect()
        time.sleep(0.005)
