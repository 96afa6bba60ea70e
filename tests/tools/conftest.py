"""Clients of each kind, and scripted servers for them to talk to."""

import asyncio
import ssl
from contextlib import contextmanager

import pytest
import trustme
from awaited import Awaited
from scripted_server import PATIENCE, scripted_server

from fastreactor.client import connect, connect_async


@pytest.fixture(params=["blocking", "asyncio", "uvloop"])
def dial(request):
    loop_factory = pytest.importorskip("uvloop").new_event_loop if request.param == "uvloop" else None

    @contextmanager
    def dial(*address, timeout=PATIENCE, **options):
        if request.param == "blocking":
            with connect(*address, timeout=timeout, **options) as client:
                yield client
            return
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            client = runner.run(connect_async(*address, timeout=timeout, **options).__aenter__())
            try:
                yield Awaited(runner, client)
            finally:
                runner.run(client.close())

    return dial


@pytest.fixture(scope="module")
def contexts():
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1", "service.example").configure_cert(server)
    authority.configure_trust(client)
    return server, client


@pytest.fixture(params=["plain", "tls"])
def talk(request, dial, contexts):
    server_context, client_context = contexts if request.param == "tls" else (None, None)

    @contextmanager
    def talk(script, **options):
        with (
            scripted_server(script, server_context) as (address, outcome),
            dial(*address, ssl=client_context, **options) as client,
        ):
            yield client, outcome

    return talk
