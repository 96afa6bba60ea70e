"""Where handlers run, and calls from other threads."""

import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import KIB, MIB, PATIENCE, frame, wait_until

from fastreactor import Limits


def test_connections_are_dealt_round_robin_and_stay_on_their_loop(make_server_in):
    server = make_server_in("threads", threads=3)
    server.on_message(lambda conn, message: conn.reply(message, b"%d" % threading.get_ident()))
    peers = [server.pair()[0] for _ in range(6)]
    threads = []
    for peer in peers * 2:
        peer.sendall(frame(1))
        threads.append(peer.read_frame()[1])
    assert len(set(threads)) == 3
    assert threads == threads[:3] * 4


@pytest.mark.parametrize(
    ("mode", "threads"), [("inline", 1), ("queue", 1), ("queue", 2), ("async", 1), ("async-threads", 2)]
)
def test_handlers_hooks_and_timers_share_one_thread(make_server, threads):
    server, seen = make_server(threads=threads), []

    def note(*_):
        seen.append(threading.get_ident())

    for role in ("on_start", "on_connect", "on_message", "on_close", "on_stopping", "on_stop"):
        getattr(server, role)(note)
    server.call_later(0, note)
    for _ in range(2):
        peer, conn = server.pair()
        conn.call_later(0, note)
        peer.sendall(frame(1))
    wait_until(lambda: len(seen) == 8)
    server.finish()
    assert len(seen) == 12
    assert len(set(seen)) == 1


def test_the_network_goes_on_while_the_logic_thread_is_busy(make_server_in):
    server, entered, go = make_server_in("queue").echo(1), threading.Event(), threading.Event()

    @server.on(2)
    def block(conn, message):
        conn.write(bytes(8 * MIB))
        entered.set()
        go.wait()

    first = server.peer()
    first.sendall(frame(2))
    try:
        entered.wait()
        first.expect(bytes(8 * MIB))
        second = server.peer()
        second.sendall(frame(1, b"waiting"))
        wait_until(lambda: server.stats().queue_bytes == 11)
    finally:
        go.set()
    second.expect(frame(1, b"waiting"))


@pytest.mark.skipif(sys.platform == "win32", reason="calls the C library")
def test_the_network_goes_on_while_the_logic_thread_holds_the_gil(make_server_in):
    libc = ctypes.PyDLL(None)  # its calls keep the GIL
    server, outcome = make_server_in("queue").echo(1), []
    upload = frame(1, bytes(1000)) * 50

    @server.on(2)
    def hog_the_gil(conn, message):
        conn.send(b"sent", id=2)
        libc.write(second.fileno(), upload, len(upload))
        for _ in range(int(PATIENCE * 10)):
            libc.usleep(30_000)
            stats = server.stats()
            outcome.append((stats.queue_bytes, stats.bytes_out))
            if outcome[-1] == (len(upload), 8):
                break

    first, second = server.pair()[0], server.pair()[0]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that nobody can take the GIL between those calls either
    try:
        first.sendall(frame(2))
        second.expect(upload)
    finally:
        sys.setswitchinterval(interval)
    assert outcome[-1] == (len(upload), 8)


def test_another_thread_runs_while_the_loop_waits_and_does_io(make_server):
    server = make_server()
    peer, conn = server.pair(receive_buffer=64 * KIB)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # this thread gets the GIL only if the loop lets go of it
    try:
        conn.write(bytes(6 * MIB))
        peer.expect(bytes(6 * MIB))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_strands_callbacks_never_overlap_or_reorder(make_server_in, threads):
    server, used_threads = make_server_in("strand", threads=threads, pool_size=4), set()

    def visit(conn, what):
        used_threads.add(threading.get_ident())
        conn.state.append(("enter", what))
        time.sleep(0.0002)
        conn.state.append(("leave", what))

    @server.on_message
    def handle(conn, message):
        conn.call_later(0, visit, conn, "timer")
        visit(conn, message.id)

    server.on_connect(lambda conn: setattr(conn, "state", []))
    pairs = [server.pair() for _ in range(6)]
    for n in range(30):
        for peer, _ in pairs:
            peer.sendall(frame(n))
    for _, conn in pairs:
        wait_until(lambda conn=conn: len(conn.state or ()) == 120)
        assert [step for step, _ in conn.state] == ["enter", "leave"] * 60
        assert [what for _, what in conn.state[::2] if what != "timer"] == list(range(30))
    assert len(used_threads) > 1


def test_blocked_strands_hold_up_no_other_while_a_thread_is_free(make_server_in):
    server, blocked, go = make_server_in("strand", pool_size=3).echo(1), [], threading.Event()
    server.on(2)(lambda conn, message: blocked.append(conn) or go.wait())
    stuck = [server.peer() for _ in range(2)]
    try:
        for peer in stuck:
            peer.sendall(frame(2) + frame(1, b"later"))
        wait_until(lambda: len(blocked) == 2)
        server.peer().ping()
        fired = threading.Event()
        server.call_later(0.001, fired.set)
        assert fired.wait(PATIENCE)
    finally:
        go.set()
    for peer in stuck:
        peer.expect(frame(1, b"later"))


def test_wait_writable_paces_a_producer(make_server):
    server = make_server(limits=Limits(output_high_water=64 * KIB))
    peer, conn = server.pair(receive_buffer=64 * KIB)

    def produce():
        most = 0
        for _ in range(100):
            assert conn.wait_writable(PATIENCE)
            conn.write(bytes(64 * KIB))
            most = max(most, conn.buffered)
        return most

    with ThreadPoolExecutor() as pool:
        most = pool.submit(produce)
        peer.expect(bytes(100 * 64 * KIB))
    assert most.result() <= 4 * 64 * KIB  # bytes count twice while the loop copies them


@pytest.mark.parametrize("mode", ["inline", "queue", "async"])
@pytest.mark.parametrize("ending", ["close", "reset"])
def test_wait_writable_times_out_and_ends_with_the_connection(make_server, ending):
    peer, conn = make_server().pair(receive_buffer=16 * KIB)
    conn.write(bytes(12 * MIB))
    with pytest.raises(TimeoutError):
        conn.wait_writable(0.005)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(conn.wait_writable, PATIENCE)
        conn.close() if ending == "close" else peer.reset()
        assert waiting.result() is False


def test_buffered_never_dips_while_the_loop_takes_over_a_large_message(make_inline_server):
    server = make_inline_server()
    _, conn = server.pair(receive_buffer=16 * KIB)
    conn.write(bytes(48 * MIB))
    least = conn.buffered
    while not server.stats().bytes_out:
        least = min(least, conn.buffered)
    assert least > 32 * MIB


def test_wait_writable_raises_only_where_it_would_block_a_loop(make_server, mode):
    server = make_server()
    server.on_message(lambda conn, message: conn.wait_writable(1) and conn.send(b"waited", id=1))
    server.on_error(lambda conn, error: conn.send(type(error).__name__.encode(), id=1))
    peer = server.peer()
    peer.sendall(frame(1))
    assert peer.read_frame()[1] == (b"waited" if mode in ("queue", "strand") else b"RuntimeError")


@pytest.mark.parametrize("ending", ["close", "stop"])
def test_every_send_that_returned_true_arrives_when_senders_race_the_end(make_server, ending):
    server = make_server()
    peer, conn = server.pair()

    def send_until_refused(id):
        count = 0
        while conn.send(count.to_bytes(4), id=id):
            count += 1
            if count % 50 == 0:
                time.sleep(0.0001)
        return count

    with ThreadPoolExecutor(3) as pool:
        counts = pool.map(send_until_refused, range(3))
        try:
            received = peer.read(800)
        finally:
            conn.close() if ending == "close" else server.stop()
        received += peer.read_to_eof()
    frames = [received[at : at + 8] for at in range(0, len(received), 8)]
    for id, count in enumerate(counts):
        assert [data for data in frames if data[1] == id] == [frame(id, n.to_bytes(4)) for n in range(count)]


def test_flush_sends_before_the_handler_returns(make_server):
    server, received = make_server(), threading.Event()

    @server.on(1)
    def report_progress(conn, message):
        conn.reply(message, b"working")
        conn.flush()
        received.wait()

    peer = server.peer()
    peer.sendall(frame(1))
    try:
        peer.expect(frame(1, b"working"))
    finally:
        received.set()
