import socket
import ssl

import pytest
import trustme

import fastreactor
from fastreactor.framing import Duplex, Lines
from fastreactor.testing import running, wait_until


@pytest.fixture
def server():
    server = fastreactor.Server()
    server.on(1)(lambda conn, message: conn.reply(message, b"pong"))
    server.on(2)(lambda conn, message: 1 / 0)
    return server


def test_server_without_listeners_runs_again_and_again(server):
    for _ in range(2):
        with running(server) as app:
            client = app.connect()
            assert client.request(b"", id=1).body == b"pong"
            assert client.peer == app.address
        assert client.closed and not server.listeners


def test_fixed_ports_are_left_alone_and_each_listener_keeps_its_protocol(server):
    router = fastreactor.Router()
    router.on_message(lambda conn, message: conn.send(message.body.upper(), id=7))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server.listen(taken.getsockname()[1])
        server.listen(0, framing=Duplex(receive=Lines(), send=fastreactor.TLV), router=router)
        before = list(server.listeners)
        with running(server) as app:
            assert app.connect().request(b"", id=1).body == b"pong"
            assert app.connect(1).request(b"quiet", expect=7).body == b"QUIET"
            with pytest.raises(IndexError, match="from 0 to 1"):
                app.connect(9000)
    assert server.listeners == before


def test_handler_exception_fails_every_test_that_causes_it(server):
    for _ in range(20):
        with pytest.raises(ZeroDivisionError), running(server) as app:
            app.connect().request(b"", id=2)
    with pytest.raises(ZeroDivisionError), running(server) as app:
        app.connect().send(b"", id=2)


def test_handler_exception_can_be_left_to_the_server(server):
    with running(server, raise_errors=False) as app, pytest.raises(fastreactor.ConnectionClosed):
        app.connect().request(b"", id=2)


def test_tls_listener_stays_encrypted(server):
    authority, context, trusting = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(trusting)
    server.listen(0, ssl=context)
    with running(server) as app:
        with pytest.raises(ValueError, match="pass ssl="):
            app.connect()
        client = app.connect(ssl=trusting)
        assert client.request(b"", id=1).body == b"pong"
        assert client.close()


def test_wait_until_returns_the_value_or_times_out():
    assert wait_until(iter([0, [], "ready"]).__next__) == "ready"
    with pytest.raises(TimeoutError, match=r"still gave \[\]"):
        wait_until(list, timeout=0.01)
