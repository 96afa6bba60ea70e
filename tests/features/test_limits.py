"""Every count, total and deadline in Limits."""

import dataclasses
import os
import socket
import struct
import threading
import time
from contextlib import suppress

import pytest
from feature_support import (
    BACKLOG,
    SMALL_WINDOW,
    WIDE,
    is_refused,
    keep_up,
    linux_only,
    logged,
    pattern,
    posix_only,
    wide_frame,
)
from support import KIB, MIB, frame, wait_until

from fastreactor import Limits

DEADLINE = 0.25


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(Limits)])
def test_a_bad_limit_is_refused_by_name(name):
    for value in (0, -1, True, "1", float("nan"), float("inf")):
        with pytest.raises((TypeError, ValueError), match=name):
            Limits(**{name: value})


@pytest.mark.parametrize("name", ["max_connections", "max_connections_per_address"])
def test_connections_beyond_a_limit_are_refused_until_one_leaves(make_server, name, caplog):
    server = make_server(limits=Limits(**{name: 2})).echo()
    (leaver, left), (stayer, _) = server.pair(), server.pair()
    assert is_refused(server)
    logged(caplog, f"{name} (2)")
    stayer.ping()
    assert (len(server.connections), server.stats().refused) == (2, 1)

    leaver.close()
    server.reason(left)
    wait_until(lambda: not is_refused(server, frame(1)))
    assert is_refused(server)
    assert len(server.reasons) == 1


@linux_only
def test_the_limit_for_one_address_leaves_others_alone(make_server, closing):
    server = make_server(limits=Limits(max_connections_per_address=1))
    server.pair()
    assert is_refused(server)
    closing(socket.create_connection(server.addresses[0], source_address=("127.0.0.2", 0)))
    wait_until(lambda: [conn.peer[0] for conn in server.connections] == ["127.0.0.1", "127.0.0.2"])


@linux_only
def test_backlog_reaches_the_kernel(make_inline_server, closing):
    server = make_inline_server(limits=Limits(backlog=17))
    server.listen(sock=(sock := closing(socket.create_server(("127.0.0.1", 0)))))
    server.start()
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
    assert struct.unpack_from("I", info, 28) == (17,)  # a listener's tcpi_sacked


def socket_behind(conn):
    """A duplicate of the connection's own socket."""
    for fd in os.listdir("/dev/fd"):
        with suppress(OSError):
            sock = socket.socket(fileno=int(fd))
            try:
                if (sock.getsockname(), sock.getpeername()) == (conn.local, conn.peer):
                    return sock.dup()
            finally:
                sock.detach()
    raise LookupError(conn)


@posix_only
def test_accepted_and_outgoing_sockets_have_keepalive_and_no_delay(make_server):
    server = make_server(limits=Limits(keepalive=42)).start()
    link = server.connect(*server.addresses[0])
    wait_until(lambda: len(server.connections) == 2)
    idle_option = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
    for conn in server.connections:
        with socket_behind(conn) as sock:
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert sock.getsockopt(socket.IPPROTO_TCP, idle_option) == 42
    link.close()


def test_stalled_output_and_stalled_frames_have_deadlines_that_progress_extends(make_server, caplog):
    server = make_server(limits=Limits(write_timeout=DEADLINE, frame_timeout=DEADLINE)).echo()
    pairs = [server.pair(**SMALL_WINDOW) for _ in range(5)]
    (_, stuck), (halter, halted), (reader, reading), (trickler, trickling), (quiet, _) = pairs
    quiet.sendall(frame(1, b"split")[:-1])
    wait_until(lambda: server.stats().partial_bytes)
    quiet.sendall(b"t")
    quiet.expect(frame(1, b"split"))
    stuck.write(bytes(BACKLOG))
    reading.write(bytes(BACKLOG))
    halter.sendall(frame(1, b"whole") + frame(1, b"half")[:-2])
    trickler.sendall(frame(1, bytes(60_000))[:4])

    def progress():
        reader.read(32 * KIB)
        trickler.sendall(b"x")

    keep_up(progress, seconds=DEADLINE * 2.2, longest_gap=DEADLINE * 0.8)
    assert (reading.closed, trickling.closed) == (False, False)
    assert (server.reason(stuck), server.reason(halted)) == ("slow_consumer", "frame_timeout")
    assert halter.read_to_eof() == frame(1, b"whole")
    quiet.ping()
    assert "write_timeout 0.25 s" in logged(caplog, "slow_consumer")
    assert "6 bytes of its input were not handled" in logged(caplog, "frame_timeout")


def test_output_that_is_yet_to_be_tried_is_not_stalled(make_server):
    server = make_server(limits=Limits(write_timeout=0.01))

    @server.on(1)
    def answer_late(conn, message):
        time.sleep(0.03)  # so the reply is queued in the turn that looks at deadlines
        conn.reply(message, message.body)

    server.peer().ping()


@pytest.mark.parametrize("mode", ["threads", "queue", "async"])  # no handler has a part in it
def test_only_output_progress_extends_a_close_and_only_up_to_the_cap(make_server, caplog):
    server = make_server(limits=Limits(close_timeout=DEADLINE, max_close_time=DEADLINE * 2))
    (chatterer, chattering), (reader, reading) = server.pair(**SMALL_WINDOW), server.pair(**SMALL_WINDOW)
    began = time.monotonic()
    for conn in (chattering, reading):
        conn.write(bytes(3 * BACKLOG))
        conn.close()
    ended = {}

    def carry_on():
        with suppress(ConnectionError):
            chatterer.sendall(b"noise")
        with suppress(ConnectionError, EOFError):  # Wine turns the reset into an EOF
            reader.read(32 * KIB)
        for conn in (chattering, reading):
            if not conn.buffered:
                ended.setdefault(conn, time.monotonic() - began)

    while len(ended) < 2:
        assert time.monotonic() - began < 5
        keep_up(carry_on, seconds=0.01, longest_gap=DEADLINE * 0.8)
    assert DEADLINE <= ended[chattering] <= ended[reading]
    assert ended[reading] >= DEADLINE * 2
    logged(caplog, "bytes of output that")


def test_a_peer_that_never_answers_a_fin_is_let_go(make_server, caplog):
    server = make_server(limits=Limits(close_timeout=0.05, max_connections=1)).echo()
    peer, conn = server.pair()
    conn.close()
    assert peer.read_to_eof() == b""
    wait_until(lambda: not is_refused(server, frame(1)))
    assert "lost" not in caplog.text


@pytest.mark.parametrize("name", ["stop_timeout", "max_stop_time"])
def test_a_stop_gives_up_on_a_peer_that_does_not_read(make_server, name, caplog):
    server = make_server(limits=Limits(**{name: 0.1}))
    _, conn = server.pair(**SMALL_WINDOW)
    conn.write(bytes(BACKLOG))
    server.join()
    assert server.reason(conn) == "shutdown"
    logged(caplog, f"{name} (0.1 s)")
    logged(caplog, "bytes of output that 1 closing peers never took")


def test_a_peer_that_does_not_read_its_replies_is_not_read_either(make_server):
    limits = Limits(output_high_water=32 * KIB, input_high_water=32 * KIB)
    server = make_server(limits=limits).echo()
    peer, conn = server.pair(**SMALL_WINDOW)
    data = frame(1, pattern(10_000)) * (BACKLOG // 10_000)
    peer.send_in_background(data)

    wait_until(lambda: conn.buffered > 16 * KIB and server.stats().queue_bytes >= 32 * KIB)
    time.sleep(0.03)
    assert conn.buffered < 64 * KIB
    assert server.stats().queue_bytes <= 256 * KIB
    peer.expect(data)


def test_input_that_waits_for_handlers_is_bounded_in_total(make_server):
    server = make_server(limits=Limits(max_queue=256 * KIB, input_high_water=64 * MIB))
    sizes = []
    server.on_message(lambda conn, message: sizes.append(len(message.body)))
    pairs = [server.pair() for _ in range(8)]
    for peer, conn in pairs:
        conn.pause()
        peer.send_in_background(frame(1, bytes(1000)) * 500)

    wait_until(lambda: server.stats().queue_bytes >= 256 * KIB)
    time.sleep(0.03)
    assert server.stats().queue_bytes <= MIB
    for _, conn in pairs:
        conn.resume()
    wait_until(lambda: len(sizes) == 8 * 500)
    assert server.stats().queue_bytes == 0


def test_a_frame_larger_than_the_input_bounds_still_arrives(make_server):
    server = make_server(WIDE, limits=Limits(max_queue=KIB, input_high_water=KIB)).echo()
    peer = server.peer()
    peer.sendall(wide_frame(1, pattern(MIB)))
    peer.expect(wide_frame(1, pattern(MIB)))


def test_the_largest_incomplete_frames_are_dropped_beyond_their_total(make_server, caplog):
    server = make_server(WIDE, limits=Limits(max_total_partial=MIB)).echo()
    (boaster, boasting), (modest, _), (hoarder, hoarding) = (server.pair() for _ in range(3))
    boaster.sendall(b"\0\1" + (100 * MIB).to_bytes(4))  # a declared length costs nothing
    small = wide_frame(1, pattern(50 * KIB))
    modest.sendall(small[:-1])
    wait_until(lambda: 50 * KIB <= server.stats().partial_bytes < 250 * KIB)
    hoarder.sendall(wide_frame(1, bytes(2 * MIB))[:-1])

    assert server.reason(hoarding) == "overloaded"
    assert "max_total_partial is 1,048,576" in logged(caplog, "overloaded")
    modest.sendall(small[-1:])
    modest.expect(small)
    assert not boasting.closed
    boaster.reset()
    wait_until(lambda: server.stats().partial_bytes == 0)


@pytest.mark.parametrize("mode", ["threads", "async-threads"])
def test_the_total_for_output_is_the_whole_servers_not_each_loops(make_server):
    total = 16 * MIB
    server = make_server(threads=4, limits=Limits(max_total_output=total))
    conns = [server.pair(**SMALL_WINDOW)[1] for _ in range(4)]  # one on each loop
    conns[0].write(bytes(total - MIB))  # one loop may use it all while the others need none
    wait_until(lambda: 0 < conns[0].buffered < total - MIB)
    assert not conns[0].closed

    for conn in conns[1:]:
        conn.write(bytes(total - MIB))
    wait_until(lambda: all(conn.buffered < total - MIB for conn in conns))
    wait_until(lambda: server.stats().output_bytes <= total)
    assert wait_until(lambda: set(server.reasons.values())) == {"slow_consumer"}


def test_a_peer_that_stays_beyond_max_output_is_dropped_long_before_write_timeout(make_inline_server):
    server = make_inline_server(limits=Limits(max_output=MIB))
    _, conn = server.pair(**SMALL_WINDOW)
    conn.write(bytes(BACKLOG))
    assert server.reason(conn) == "slow_consumer"


def test_on_drain_streams_more_than_the_output_limit(make_server):
    server = make_server(limits=Limits(max_output=256 * KIB, max_total_output=MIB)).echo(1)
    chunk, left_over = pattern(60_000), []
    count = BACKLOG // len(chunk)

    @server.on(2)
    def download(conn, message):
        conn.state = iter(range(count))
        send_more(conn)

    @server.on_drain
    def send_more(conn):
        if (number := next(conn.state or iter(()), None)) is not None:
            left_over.append(conn.buffered)
            conn.send(chunk, id=number)

    peer = server.peer(**SMALL_WINDOW)
    peer.sendall(frame(2))
    peer.expect(b"".join(frame(number, chunk) for number in range(count)))
    peer.ping()
    assert left_over == [0] * count


def test_a_thread_streams_under_wait_writable_and_is_released_by_a_close(make_server):
    server = make_server(limits=Limits(output_high_water=64 * KIB, max_output=256 * KIB))
    peer, conn = server.pair(**SMALL_WINDOW)
    chunk = pattern(50_000)

    def stream():
        while conn.wait_writable(10):
            conn.write(chunk)

    streamer = threading.Thread(target=stream)
    streamer.start()
    peer.expect(chunk * 40)
    wait_until(lambda: conn.buffered > 32 * KIB)  # a waiter sleeps until half the mark
    peer.reset()
    streamer.join()
    assert server.reason(conn) == "reset"
