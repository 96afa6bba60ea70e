"""A mistake gets a clear error that names its cause, and nothing is half done."""

import copy
import errno
import socket

import pytest
from support import frame

from fastreactor import Connection, FramingError, Limits, Server, connect
from fastreactor.framing import Lines


def test_a_port_in_use_is_named_and_the_server_can_try_again(make_server):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        server = make_server().echo()
        server.listen(0)
        server.listen(port)
        with pytest.raises(OSError, match=rf"127\.0\.0\.1:{port}") as caught:
            server.start()
    assert caught.value.errno == errno.EADDRINUSE
    assert server.addresses == []
    server.peer(1).ping()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"framing": "tlv"}, "framing"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"threads": 10**6}, "threads"),
        ({"dispatch": "pool"}, "dispatch.*'pool'"),
        ({"pool_size": 4}, "pool_size.*strand"),
        ({"dispatch": "strand", "pool_size": 0}, "pool_size"),
        ({"idle_timeout": -1}, "idle_timeout"),
        ({"idle_timeout": float("nan")}, "idle_timeout"),
        ({"heartbeat": 30}, "heartbeat"),
        ({"limits": {}}, "limits"),
        ({"poller": "select"}, "poller 'select'"),
    ],
)
def test_a_bad_option_is_named(options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        Server(**options)


@pytest.mark.parametrize("name", ["max_output", "close_timeout", "max_connections_per_address"])
@pytest.mark.parametrize("value", [0, "1", True, float("inf")])
def test_a_bad_limit_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        Limits(**{name: value})


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "exactly one"),
        ({"port": 1, "path": "socket"}, "exactly one"),
        ({"port": 65536}, "65536"),
        ({"port": "80"}, "'80'"),
        ({"port": range(0)}, "no ports"),
        ({"port": range(65530, 65540)}, "65539"),
        ({"port": 0, "host": None}, "host"),
        ({"port": 0, "framing": Lines}, "framing"),
        ({"port": 0, "router": print}, "router"),
        ({"sock": 3}, "sock"),
    ],
)
def test_a_bad_listener_is_named(options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        Server().listen(**options)


def takes_one(conn):
    pass


def generates(conn, message):
    yield


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda server: server.on(1)(takes_one), r"\(conn, message\).*takes_one"),
        (lambda server: server.on_close(takes_one), r"\(conn, reason\).*takes_one"),
        (lambda server: server.on_start(takes_one), "on_start.*takes_one"),
        (lambda server: server.on_message(generates), "generator"),
        (lambda server: server.on_connect(None), "None"),
        (lambda server: server.on(takes_one), r"@server\.on\(1\)"),
        (lambda server: server.on(), "ids"),
        (lambda server: [server.on(id)(print) for id in (1, 1)], "id 1 already has a handler"),
        (lambda server: server.call_later("1", print), "delay"),
        (lambda server: server.call_later(float("nan"), print), "delay"),
        (lambda server: server.call_every(0, print), "interval"),
        (lambda server: server.call_soon(None), "something to call"),
    ],
)
def test_a_bad_callback_is_named(mistake, named):
    with pytest.raises((TypeError, ValueError), match=named):
        mistake(Server())


def test_what_does_not_fit_the_framing_raises_with_nothing_sent(make_server):
    server, errors = make_server().echo(1), []

    def make_mistakes(conn, *_):
        for body, fields in [(bytes(65536), {"id": 1}), (b"", {"id": 65536}), (b"", {"id": -1}), (b"", {})]:
            with pytest.raises(FramingError) as caught:
                conn.send(body, **fields)
            errors.append(str(caught.value))

    server.on(2)(make_mistakes)
    peer, conn = server.pair()
    make_mistakes(conn)
    peer.sendall(frame(2))
    peer.ping()
    assert errors[:4] == errors[4:]
    assert "65,536" in errors[0]
    assert all("id" in error for error in errors[1:4])


def test_misusing_a_connection_raises_and_leaves_it_working(make_inline_server):
    peer, conn = make_inline_server().echo().pair()
    for mistake in (
        lambda: conn.send("text", id=1),
        lambda: conn.send(),
        lambda: conn.send(b"", id=1, unknown=2),
        lambda: conn.send(memoryview(b"abcd")[::2], id=1),
        lambda: conn.reply(b"no message", b""),
        lambda: conn.write(None),
        lambda: conn.spawn(print),
        lambda: conn.wait_writable("soon"),
        lambda: setattr(conn, "framing", None),
        lambda: setattr(conn, "idle_timeout", 0),
        lambda: Connection.send(None, b""),
        lambda: copy.copy(conn),
        lambda: Connection.__new__(Connection),
    ):
        with pytest.raises((TypeError, ValueError, BufferError)):
            mistake()
    peer.ping()


def test_a_malformed_host_is_named_like_any_other_bad_address():
    server = Server()
    server.listen(0, "127.0..1")
    with pytest.raises(OSError, match=r"cannot listen on 127\.0\.\.1:0: not a valid host name"):
        server.run()
    with pytest.raises(OSError, match=r"cannot connect to 127\.0\.\.1:1: not a valid host name"):
        connect("127.0..1", 1)


def test_a_failed_on_start_closes_the_links_that_were_waiting():
    server = Server()
    server.on_start(lambda: 1 / 0)
    link = server.connect("127.0.0.1", 1)  # never dialled
    with pytest.raises(ZeroDivisionError):
        server.run()
    assert link.closed
