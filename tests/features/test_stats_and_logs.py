"""`stats()`, the slow-handler warning, and what keeps logs safe."""

import asyncio
import re
import threading
import time

import pytest
from feature_support import BACKLOG, SMALL_WINDOW, is_hung_up, logged
from support import ASYNC_MODES, frame, wait_until

from fastreactor import CloseReason, Limits, Stats
from fastreactor.framing import Bytes, Constant, Header, Length, Lines

HOSTILE = b"\n\x1b[2J%s\r\x9b"


def test_counters_match_the_traffic_and_outlast_the_run(make_server):
    server = make_server().echo(1)
    assert server.stats() == Stats()
    (talker, _), (leaver, left), (resetter, reset), (_, kicked), (stranger, unknown) = (
        server.pair() for _ in range(5)
    )
    for _ in range(10):
        talker.ping(b"123456")
    assert server.broadcast(b"all", id=2) == 5
    leaver.expect(frame(2, b"all"))
    wait_until(lambda: server.stats().bytes_out == 100 + 5 * 7)
    assert server.stats().connections == 5

    leaver.close()
    resetter.reset()
    kicked.close()
    stranger.sendall(frame(9))
    for conn in (left, reset, kicked, unknown):
        server.reason(conn)
    stats = server.stats()
    assert (stats.connections, stats.opened, stats.refused) == (1, 5, 0)
    assert (stats.messages_in, stats.messages_out, stats.bytes_in) == (10, 15, 104)
    counts = {"peer": 1, "reset": 1, "local": 1, "unknown_id": 1}
    assert stats.closed == dict.fromkeys(CloseReason, 0) | counts

    server.finish()
    final = server.stats()
    assert (final.connections, final.messages_in, stats.connections) == (0, 10, 1)
    assert ((final + final).opened, (final + final).closed["local"]) == (10, 2)


def test_gauges_rise_with_what_is_held_and_return_to_zero(make_server):
    server = make_server().echo()
    (halter, _), (waiter, paused), (_, behind) = (server.pair(**SMALL_WINDOW) for _ in range(3))
    paused.pause()
    paused.call_later(0, setattr, paused, "state", "at rest")
    wait_until(lambda: paused.state)
    halter.sendall(frame(1, bytes(1000))[:-1])
    waiter.sendall(frame(1, bytes(496)))
    behind.write(bytes(BACKLOG))

    wait_until(lambda: server.stats().partial_bytes >= 1003 and server.stats().queue_bytes == 500)
    wait_until(lambda: 0 < behind.buffered <= server.stats().output_bytes)
    for conn in server.connections:
        conn.abort()
    held = "partial_bytes", "queue_bytes", "output_bytes", "queue_depth", "connections"
    wait_until(lambda: not any(getattr(server.stats(), name) for name in held))


@pytest.mark.parametrize("mode", ["queue", "strand"])
def test_queue_depth_counts_connections_that_wait_for_a_thread(make_server, mode):
    server, release = make_server(), threading.Event()
    server.on(1)(lambda conn, message: release.wait(10))
    for peer, _ in [server.pair() for _ in range(5)]:
        peer.sendall(frame(1))
    try:
        wait_until(lambda: server.stats().queue_depth == {"queue": 4, "strand": 2}[mode])
    finally:
        release.set()
    wait_until(lambda: (server.stats().queue_depth, server.stats().messages_in) == (0, 5))


def test_a_callback_that_blocks_a_loop_is_named_and_shows_as_lag(make_server_in, mode, caplog):
    server = make_server_in(mode, limits=Limits(slow_handler=0.02)).echo(1)

    def dawdle(*_):
        time.sleep(0.04)

    def dawdle_on_connect(conn):
        dawdle()

    server.on_connect(dawdle_on_connect)
    peer, conn = server.pair()
    conn.call_later(0, dawdle)
    conn.call_later(0, conn.send, b"done", 2)
    peer.expect(frame(2, b"done"))
    peer.ping()

    if mode in ("queue", "strand"):  # where it holds up no loop
        assert caplog.messages == []
        return
    for name in ("dawdle", "dawdle_on_connect"):
        assert "blocked its loop for" in logged(caplog, f".{name} (test_stats_and_logs.py:")
    if mode in ("inline", "threads"):
        assert server.stats().loop_lag >= 0.04


@pytest.mark.parametrize("mode", ["inline", "threads"])
def test_a_slow_handler_is_named_and_not_its_quick_neighbours(make_server, caplog):
    server = make_server(limits=Limits(slow_handler=0.2)).echo(1)

    @server.on(2)
    def query_database(conn, message):
        time.sleep(0.23)

    peer = server.peer()
    peer.sendall(frame(1) + frame(2) + frame(1))
    peer.expect(frame(1) * 2)
    (message,) = caplog.messages
    assert "query_database" in message


@pytest.mark.parametrize("mode", ASYNC_MODES)
@pytest.mark.parametrize("awaits_first", [False, True])
def test_a_coroutine_that_blocks_is_named(make_server, caplog, awaits_first):
    server = make_server(limits=Limits(slow_handler=0.05))

    @server.on(1)
    async def query_database(conn, message):
        if awaits_first:
            await asyncio.sleep(0.01)
        time.sleep(0.1)
        conn.reply(message, message.body)

    server.peer().ping()
    assert "blocked its loop for" in logged(caplog, "query_database")


@pytest.mark.parametrize("mode", ASYNC_MODES)
def test_a_handler_that_awaits_is_not_slow(make_server, caplog):
    server = make_server(limits=Limits(slow_handler=0.2))

    @server.on(1)
    async def wait(conn, message):
        await asyncio.sleep(0.23)
        conn.reply(message, message.body)

    server.peer().ping()
    server.finish()
    assert caplog.messages == []


def test_peers_bytes_are_escaped_in_every_kind_of_record(make_server, caplog):
    server = make_server()
    server.listen(0, framing=Header(Constant(b"OK"), Length(2)))
    server.listen(0, framing=Header(Bytes("id", len(HOSTILE)), Length(1)))
    server.listen(0, framing=Lines(max_frame=8))
    server.listen(0, proxy_protocol=True)
    for index, data in enumerate([HOSTILE, HOSTILE + b"\0", HOSTILE[1:] * 4, b"PROXY TCP4 " + HOSTILE]):
        peer = server.peer(index)
        peer.sendall(data)
        assert is_hung_up(peer)
    wait_until(lambda: len(caplog.messages) == 4)
    assert all(message.isascii() and message.isprintable() for message in caplog.messages)


def test_a_flood_of_faults_is_a_few_records_that_account_for_the_rest(make_server, caplog):
    server = make_server()
    server.on(1)(lambda conn, message: 1 / 0)
    for id in [9] * 40 + [1]:
        server.peer().sendall(frame(id))
    wait_until(lambda: len(server.reasons) == 41)
    server.finish()

    shown = [message for message in caplog.messages if "closed as unknown_id" in message]
    left_out = re.findall(r"(\d+) more", "\n".join(caplog.messages))
    assert len(shown) <= 12
    assert len(shown) + sum(map(int, left_out)) == 40
    assert "ZeroDivisionError" in caplog.text  # one kind does not crowd out another


def test_an_exception_that_quotes_a_peer_is_escaped_in_the_log(make_server, caplog):
    server = make_server()

    @server.on(1)
    def quote(conn, message):
        raise ValueError(message.body.decode())

    peer, conn = server.pair()
    peer.sendall(frame(1, b"x\nCRITICAL forged\x1b[2J"))
    assert server.reason(conn) == "handler_error"
    assert "ValueError: x\\nCRITICAL forged\\x1b[2J" in caplog.text
    assert "in quote\n" in caplog.text
