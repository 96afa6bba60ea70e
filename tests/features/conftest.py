"""Fixtures for the tests of production features."""

import ssl
import tempfile
from contextlib import ExitStack

import pytest
import trustme
from feature_support import TlsPeer
from support import MODES

from fastreactor._poll import available_pollers


@pytest.fixture
def poller(request):
    """Many of these tests wait for deadlines, so the modes take the pollers in turn."""
    pollers = available_pollers()
    mode = request.getfixturevalue("mode") if "mode" in request.fixturenames else "inline"
    return pollers[list(MODES).index(mode) % len(pollers)]


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def server_context(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def client_context(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return context


@pytest.fixture
def closing(make_server_in):
    """`closing(thing)` enters it, and leaves it before the servers stop."""
    with ExitStack() as cleanup:
        yield cleanup.enter_context


@pytest.fixture
def tls_peer(closing, client_context):
    """`tls_peer(server)`: start it if need be, and shake hands with its first listener."""

    def connect(server, context=client_context, **options):
        return closing(TlsPeer(server.start().addresses[0], context, **options))

    return connect


@pytest.fixture
def socket_path():
    """Not under `tmp_path`, which can be longer than a Unix socket's path may be."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"{folder}/socket"
