"""Promise 4: a stop delivers, ends in bounded time, and logs what it loses."""

import asyncio
import threading
import time

import pytest
from support import ASYNC_MODES, KIB, MIB, Peer, frame, wait_until

from fastreactor import Limits


def test_stop_handles_what_had_arrived_wherever_it_waits(make_server):
    server, entered, go = make_server(limits=Limits(input_high_water=64)).echo(1), *events(2)

    @server.on(2)
    def block(conn, message):
        entered.set()
        go.wait()

    backlog = b"".join(frame(1, b"%d" % n) for n in range(300))
    first = server.peer()
    first.sendall(frame(2) + backlog[:1000])
    entered.wait()
    first.sendall(backlog[1000:])
    latecomers = [server.peer() for _ in range(3)]  # with a blocked loop, these are not even accepted
    for peer in latecomers:
        peer.sendall(backlog)
    server.stop()
    go.set()
    for peer in (first, *latecomers):
        assert peer.read_to_eof() == backlog
    server.finish()
    assert list(server.reasons.values()) == ["shutdown"] * 4


def events(count):
    return [threading.Event() for _ in range(count)]


def test_stop_delivers_group_messages_then_goodbyes_and_runs_hooks_in_order(make_server):
    server, history = make_server(), []
    room = server.group("room")
    server.on_start(lambda: history.append("start"))
    server.on_connect(lambda conn: history.append("connect"))
    server.on_close(lambda conn, reason: history.append(reason))
    server.on_stop(lambda: history.append("stop"))

    @server.on_stopping
    def say_goodbye():
        history.append("stopping")
        room.send(b"bye", id=9)

    @server.on(1)
    def relay(conn, message):
        server.stop()
        room.send(message.body, id=1)

    pairs = [server.pair() for _ in range(2)]
    for _, conn in pairs:
        room.add(conn)
    said = b"".join(frame(1, b"%d" % n) for n in range(100))
    pairs[0][0].sendall(said)
    for peer, _ in pairs:
        assert peer.read_to_eof() == said + frame(9, b"bye")
    server.finish()
    assert history == ["start", "connect", "connect", "stopping", "shutdown", "shutdown", "stop"]


def test_stop_delivers_backed_up_output_and_accepts_nobody_meanwhile(make_server):
    server = make_server()
    peer, conn = server.pair(receive_buffer=64 * KIB)
    conn.write(bytes(6 * MIB))
    server.stop()
    assert server.reason(conn) == "shutdown"
    with pytest.raises(ConnectionRefusedError):
        Peer(server.addresses[0])
    assert len(peer.read_to_eof()) == 6 * MIB


def test_an_idle_peer_does_not_hold_up_a_stop(make_inline_server, caplog):
    server = make_inline_server(limits=Limits(stop_timeout=600, close_timeout=600, max_stop_time=600))
    peer, _ = server.pair()
    server.join()
    assert peer.read_to_eof() == b""
    assert caplog.text == ""


def test_paused_input_that_a_stop_drops_is_logged(make_server, caplog):
    server = make_server().echo()
    peer, conn = server.pair()
    conn.pause()
    peer.sendall(frame(1, b"unread"))
    server.stop()
    assert peer.read_to_eof() == b""
    server.finish()
    assert "10 bytes of its input were not handled" in caplog.text


def test_input_after_the_stop_began_is_logged(make_inline_server, caplog):
    server = make_inline_server().echo()
    peer, _ = server.pair()
    server.stop()
    assert peer.read_to_eof() == b""
    peer.sendall(frame(1, b"late"))
    server.finish()
    assert "lost 8 bytes of input" in caplog.text


def test_the_deadline_cuts_a_stop_short_and_logs_the_loss(make_server, caplog):
    server = make_server(limits=Limits(stop_timeout=0.05))
    _, conn = server.pair(receive_buffer=16 * KIB)
    conn.write(bytes(8 * MIB))
    server.join()
    assert "stop_timeout" in caplog.text
    assert "bytes of output" in caplog.text


def test_a_stop_has_a_hard_cap_despite_progress(make_inline_server, caplog):
    server = make_inline_server(limits=Limits(max_stop_time=0.01))
    server.on_message(lambda conn, message: time.sleep(0.005))
    peer, _ = server.pair()
    peer.sendall(frame(1) * 5000)
    server.join()
    assert "max_stop_time" in caplog.text
    assert "of its input were not handled" in caplog.text


@pytest.mark.parametrize("mode", ASYNC_MODES)
def test_the_deadline_cancels_a_handler_that_never_returns(make_server):
    server, history = make_server(limits=Limits(stop_timeout=0.1)), []

    @server.on(1)
    async def hang(conn, message):
        try:
            history.append("began")
            await asyncio.Event().wait()
        finally:
            history.append("unwound")

    peer, conn = server.pair()
    peer.sendall(frame(1))
    wait_until(lambda: history)
    server.finish()
    assert history == ["began", "unwound"]
    assert conn.id in server.reasons


def test_a_failing_hook_does_not_derail_the_stop(make_server, caplog):
    server, stopped = make_server(), []
    server.on_stopping(lambda: 1 / 0)
    server.on_stop(lambda: stopped.append(True))
    peer, _ = server.pair()
    server.stop()
    assert peer.read_to_eof() == b""
    server.finish()
    assert stopped
    assert "ZeroDivisionError" in caplog.text
