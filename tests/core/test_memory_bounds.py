"""Promise 5: back-pressure, and the limits behind it."""

import threading
import time

import pytest
from support import KIB, MIB, PATIENCE, frame, wait_until

from fastreactor import Limits
from fastreactor.framing import LENGTH_U32

FLOOD = b"".join(frame(1, n.to_bytes(4) * 4095) for n in range(768))  # 12 MiB


def wait_until_reading_stops(server):
    """Returns how much the server had read by then."""
    read = -1
    while read != (read := server.stats().bytes_in) or not read:
        time.sleep(0.02)
    return read


def test_a_peer_that_does_not_read_is_not_read_and_loses_nothing(make_server):
    server = make_server().echo()
    hog, conn = server.pair(receive_buffer=64 * KIB)
    hog.send_in_background(FLOOD)
    wait_until(lambda: conn.buffered > server.limits.output_high_water or server.stats().bytes_out > 8 * MIB)
    wait_until_reading_stops(server)
    stats = server.stats()
    assert stats.bytes_in - stats.bytes_out < 2 * MIB
    server.peer().ping()
    hog.expect(FLOOD)


def test_a_paused_connection_is_soon_not_read(make_server):
    server = make_server().echo()
    peer, conn = server.pair()
    conn.pause()
    peer.send_in_background(FLOOD[: 2 * MIB])
    assert wait_until_reading_stops(server) < MIB
    conn.resume()
    peer.expect(FLOOD[: 2 * MIB])


@pytest.mark.parametrize("mode", ["queue", "strand", "async-threads"])
def test_a_full_queue_pauses_its_fillers_and_drops_nothing(make_server):
    server = make_server(limits=Limits(max_queue=64 * KIB, input_high_water=64 * MIB)).echo(1)
    go = threading.Event()
    server.on(2)(lambda conn, message: go.wait())
    fillers = [server.pair()[0] for _ in range(3)]
    try:
        for peer in fillers:
            peer.send_in_background(frame(2) + FLOOD[: 2 * MIB])
        assert wait_until_reading_stops(server) < MIB
    finally:
        go.set()
    for peer in fillers:
        peer.expect(FLOOD[: 2 * MIB])


def test_a_peer_that_falls_ever_further_behind_is_a_slow_consumer(make_server, caplog):
    server = make_server(limits=Limits(max_output=256 * KIB)).echo()
    _, conn = server.pair(receive_buffer=16 * KIB)
    wait_until(lambda: not conn.write(bytes(MIB)))
    assert server.reason(conn) == "slow_consumer"
    assert "max_output is 262,144" in caplog.text
    server.peer().ping()


def test_one_message_beyond_max_output_reaches_a_healthy_reader(make_server):
    server = make_server(limits=Limits(max_output=64 * KIB))
    server.on_message(lambda conn, message: conn.write(FLOOD))
    peer, conn = server.pair()
    peer.sendall(frame(1))
    peer.expect(FLOOD)
    assert not conn.closed


def test_a_peer_that_takes_nothing_for_write_timeout_is_a_slow_consumer(make_inline_server):
    server = make_inline_server(limits=Limits(write_timeout=0.05))
    _, conn = server.pair(receive_buffer=16 * KIB)
    conn.write(FLOOD)
    assert server.reason(conn) == "slow_consumer"


@pytest.mark.parametrize("mode", ["inline", "threads", "queue"])
def test_the_total_for_output_is_server_wide_and_closes_the_largest_holder(make_server):
    server = make_server(limits=Limits(max_total_output=32 * MIB))
    (_, large), (peer, small) = server.pair(receive_buffer=16 * KIB), server.pair(receive_buffer=16 * KIB)
    large.write(bytes(30 * MIB))
    wait_until(lambda: server.stats().bytes_out)
    assert not large.closed
    small.write(FLOOD)
    assert server.reason(large) == "slow_consumer"
    peer.expect(FLOOD)


def test_a_handlers_endless_burst_is_bounded_behind_another_threads_message(make_inline_server):
    server, sent = make_inline_server(limits=Limits(max_total_output=8 * MIB)), []

    @server.on(1)
    def burst(conn, message):
        outsider = threading.Thread(target=conn.write, args=(b"first",))
        outsider.start()
        outsider.join()
        while len(sent) < 1000 and conn.write(bytes(128 * KIB)):
            sent.append(128 * KIB)

    peer, conn = server.pair(receive_buffer=16 * KIB)
    peer.sendall(frame(1))
    assert server.reason(conn) == "slow_consumer"
    assert sum(sent) < 64 * MIB


def test_the_total_for_partial_frames_closes_the_largest_holder(make_server):
    server = make_server(limits=Limits(max_total_partial=60_000)).echo()
    (hog, large), (peer, small) = server.pair(), server.pair()
    hog.sendall(frame(1, bytes(65535))[:50_000])
    wait_until(lambda: server.stats().partial_bytes >= 50_000 or large.closed)
    message = frame(1, bytes(20_000))
    peer.sendall(message[:-1])
    assert server.reason(large) == "overloaded"
    peer.sendall(message[-1:])
    peer.expect(message)
    assert not small.closed


@pytest.mark.parametrize("through_group", [False, True])
def test_output_for_a_blocked_loop_is_bounded(make_inline_server, through_group):
    server, release = make_inline_server(limits=Limits(max_total_output=32 * MIB)), threading.Event()
    (_, conn), (bystander, other) = server.pair(), server.pair()
    server.group("room").add(conn)
    send = server.group("room").send if through_group else conn.send
    blocked, body, accepted = threading.Event(), bytes(60_000), 0
    server.call_soon(lambda: (blocked.set(), release.wait(PATIENCE)))
    assert blocked.wait(PATIENCE)
    while accepted < 2000 and send(body, id=1):
        accepted += 1
    assert other.send(b"unharmed", id=1)
    release.set()
    assert 32 * MIB < accepted * len(body) < 64 * MIB
    assert server.reason(conn) == "overloaded"
    bystander.expect(frame(1, b"unharmed"))


def test_a_declared_length_allocates_nothing(make_server):
    server = make_server(LENGTH_U32).echo()
    server.peer().sendall((15 * MIB).to_bytes(4) + b"start")
    assert wait_until(lambda: server.stats().partial_bytes) < KIB


def test_connections_hold_no_buffers_once_a_burst_is_over(make_server):
    server, message = make_server().echo(), frame(1, bytes(60_000))
    peers = [server.peer() for _ in range(20)]
    for peer in peers:
        peer.sendall(message[:30_000])
    wait_until(lambda: server.stats().partial_bytes >= 20 * 30_000)
    for peer in peers:
        peer.sendall(message[30_000:])
        peer.expect(message)
    wait_until(lambda: (now := server.stats()).partial_bytes == now.output_bytes == now.queue_bytes == 0)


def test_silence_inside_a_frame_times_out_but_silence_between_frames_does_not(make_inline_server):
    server = make_inline_server(limits=Limits(frame_timeout=0.05)).echo()
    quiet = server.pair()[0]
    quiet.ping()
    stuck, conn = server.pair()
    stuck.sendall(frame(1, b"body")[:-1])
    assert server.reason(conn) == "frame_timeout"
    quiet.ping()
