"""Promises 7, 8 and 9: faults stay local and loud, turns are fair, and no call crashes."""

import gc
import logging
import random
import socket
import sysconfig
import threading
import time
import weakref
from contextlib import suppress

import pytest
from support import frame, wait_until

from fastreactor import TLV, FramingError, Limits
from fastreactor.framing import RAW, Header, Int, Length

SHORT_TLV = Header(Int("id", 2), Length(2), max_frame=100)


@pytest.mark.parametrize(
    ("fault", "reason", "logged"),
    [
        (frame(1, bytes(200)), "bad_frame", "max_frame"),
        (frame(77), "unknown_id", "id 77"),
        (frame(3), "handler_error", "ZeroDivisionError"),
    ],
    ids=["bad_frame", "unknown_id", "handler_error"],
)
def test_a_fault_closes_that_connection_alone_after_its_replies(make_server, caplog, fault, reason, logged):
    server = make_server(SHORT_TLV).echo(1)
    server.on(3)(lambda conn, message: 1 / 0)
    (bystander, _), (peer, conn) = server.pair(), server.pair()
    peer.sendall(frame(1, b"before") + fault + frame(1, b"after"))
    assert peer.read_to_eof() == frame(1, b"before")
    assert server.reason(conn) == reason
    assert logged in caplog.text
    assert f"127.0.0.1:{peer.getsockname()[1]}" in caplog.text
    bystander.ping()


def test_eof_inside_a_frame_is_reported(make_server, caplog):
    server = make_server().echo()
    peer, conn = server.pair()
    peer.sendall(frame(1, b"whole") + frame(1, b"cut short")[:7])
    peer.shutdown(socket.SHUT_WR)
    assert peer.read_to_eof() == frame(1, b"whole")
    assert server.reason(conn) == "bad_frame"
    assert "7 bytes into an incomplete frame" in caplog.text


def test_on_error_replaces_logging_and_closing(make_server, caplog):
    server = make_server().echo(1)
    server.on(3)(lambda conn, message: 1 / 0)
    server.on_error(lambda conn, error: conn.send(type(error).__name__.encode(), id=0))
    peer = server.peer()
    peer.sendall(frame(3) + frame(1))
    peer.expect(frame(0, b"ZeroDivisionError") + frame(1))
    assert caplog.text == ""


@pytest.mark.parametrize("mode", ["inline", "strand", "async"])
def test_failing_hooks_are_logged_and_the_connection_still_closes_once(make_server, caplog):
    server = make_server()
    server.on_connect(lambda conn: 1 / 0)
    server.on_error(lambda conn, error: {}["in on_error"])
    server.on_close(lambda conn, reason: [].pop())
    assert server.peer().read_to_eof() == b""
    server.finish()
    assert list(server.reasons.values()) == ["handler_error"]
    assert [record.exc_info[0] for record in caplog.records] == [KeyError, IndexError]


def test_records_are_rate_limited_and_the_rest_are_counted(make_inline_server, caplog):
    server = make_inline_server()
    for _ in range(40):
        peer = server.peer()
        peer.sendall(frame(77))
        peer.read_to_eof()
    server.finish()
    *logged, summary = caplog.records
    assert len(logged) < 20
    assert f"{40 - len(logged)} more records of unknown_id" in summary.getMessage()


def test_system_exit_in_a_handler_stops_the_server_and_is_raised(make_server):
    server = make_server().echo(1)

    @server.on(2)
    def leave(conn, message):
        raise SystemExit(3)

    peer = server.peer()
    peer.sendall(frame(1) + frame(2))
    assert peer.read_to_eof() == frame(1)
    with pytest.raises(SystemExit):
        server.finish()


def test_a_handler_that_blocks_its_loop_is_named(make_inline_server, caplog):
    server = make_inline_server(limits=Limits(slow_handler=0.01))

    @server.on(1)
    def dawdle(conn, message):
        time.sleep(0.05)

    server.peer().sendall(frame(1))
    wait_until(lambda: "dawdle" in caplog.text)
    assert caplog.records[0].levelno == logging.WARNING


def test_a_flooder_does_not_starve_another_connection(make_server):
    server, slow_calls = make_server().echo(1), []

    @server.on(2)
    def work(conn, message):
        slow_calls.append(time.sleep(0.001))

    (flooder, conn), (_, _), (peer, _) = server.pair(), server.pair(), server.pair()  # two share a loop
    flooder.sendall(frame(2) * 10_000)  # one read
    wait_until(lambda: slow_calls)
    for _ in range(3):
        peer.ping()
    assert len(slow_calls) < 5000
    conn.abort()


def test_a_reply_is_not_held_back_by_later_slow_handlers(make_server):
    server, slow_calls = make_server().echo(1), []
    server.on(2)(lambda conn, message: slow_calls.append(time.sleep(0.001)))
    peer, conn = server.pair()
    peer.sendall(frame(1) + frame(2) * 10_000)
    peer.expect(frame(1))
    assert len(slow_calls) < 5000
    conn.abort()


def test_a_callback_that_reschedules_itself_does_not_starve_the_network(make_server):
    server, done = make_server().echo(), threading.Event()

    def again():
        if not done.is_set():
            server.call_soon(again)

    server.call_soon(again)
    try:
        server.peer().ping()
    finally:
        done.set()


def public_calls(server, conn):
    room = server.group("room")
    return [
        lambda: conn.send(b"x" * 5000, id=1),
        lambda: conn.write(b"raw"),
        lambda: room.add(conn),
        lambda: room.discard(conn),
        lambda: room.send(b"y" * 5000, id=2, exclude=conn),
        lambda: server.broadcast(b"z", id=3),
        lambda: (list(room), repr(conn), conn.peer, conn.local, conn.buffered, conn.tls),
        lambda: conn.call_later(0, conn.flush),
        lambda: conn.call_later(0.001, conn.resume).cancel(),
        lambda: server.call_soon(conn.resume),
        lambda: setattr(conn, "framing", RAW),
        lambda: setattr(conn, "framing", TLV),
        lambda: setattr(conn, "idle_timeout", 60),
        lambda: setattr(conn, "state", conn),
        conn.pause,
        conn.resume,
        conn.flush,
        server.stats,
    ]


def test_any_call_from_any_thread_or_callback_works_or_raises(make_server):
    server, chooser, closes, surprises = make_server(), random.Random(9), [], []

    def meddle(*_):
        for _ in range(5):
            conn = chooser.choice(server.connections)
            calls = [conn.close, conn.abort] if chooser.random() < 0.02 else public_calls(server, conn)
            try:
                chooser.choice(calls)()
            except FramingError:  # an id for RAW
                pass
            except Exception as error:
                surprises.append(error)

    for role in ("on_connect", "on_message", "on_close", "on_stopping", "on_stop"):
        getattr(server, role)(meddle)
    server.on_close(lambda conn, reason: closes.append(conn.id))
    for _ in range(20):
        with suppress(ConnectionResetError):  # it may be aborted before `connect` returns
            server.peer().send_in_background(frame(1) * 10)
        wait_until(lambda: server.connections)
        meddle()
    server.finish()
    for conn in server.connections:
        for call in (*public_calls(server, conn)[1:], conn.close, conn.abort):
            call()
    assert surprises == []
    assert sorted(closes) == sorted(conn.id for conn in server.connections)


def test_a_closed_connection_and_its_state_are_freed(make_server):
    server, freed = make_server().echo(), []

    class State:
        pass

    @server.on_connect
    def remember(conn):
        conn.state = State()
        server.group("room").add(conn)
        conn.call_later(60, print, conn)
        weakref.finalize(conn.state, freed.append, True)

    peer = server.peer()
    peer.ping()
    server.connections.clear()
    gc.disable()  # it must not take a collection
    try:
        peer.close()
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            # There, an object is freed by the thread that made it, which may be asleep, or by a collection.
            wait_until(lambda: gc.collect() >= 0 and freed)
        wait_until(lambda: freed)
    finally:
        gc.enable()
