"""Promises 3 and 6: a close delivers, and nothing reaches a descriptor's next owner."""

import socket
import time

import pytest
from support import KIB, MIB, frame, wait_until

from fastreactor import Limits

BIG = frame(4, bytes(65535))


def test_half_closed_peer_gets_every_reply(make_server):
    server = make_server().echo()
    peer, conn = server.pair(receive_buffer=64 * KIB)
    sent = b"".join(frame(1, b"%08d" % n * 1000) for n in range(800))  # outgrows the kernel's buffers
    peer.send_in_background(sent, then_eof=True)
    wait_until(lambda: conn.buffered or conn.closed)
    peer.expect(sent)
    assert peer.read_to_eof() == b""
    assert server.reason(conn) == "peer"


def test_close_delivers_although_the_peer_keeps_sending(make_server):
    server = make_server()

    @server.on(4)
    def send_and_close(conn, message):
        conn.write(BIG * 100)
        conn.close()

    peer, conn = server.pair(receive_buffer=64 * KIB)
    peer.sendall(frame(4))
    assert server.reason(conn) == "local"
    peer.sendall(BIG * 16)  # unread input would make a plain close() reset the connection
    peer.expect(BIG * 100)
    assert peer.read_to_eof() == b""


def test_abort_resets_and_drops_queued_output(make_server):
    server = make_server()
    peer, conn = server.pair()
    back_up(conn)
    conn.abort()
    assert server.reason(conn) == "local"
    wait_until(lambda: server.stats().output_bytes == conn.buffered == 0)
    with pytest.raises(ConnectionError):
        peer.read_to_eof()


def back_up(conn):
    """Send until the kernel takes no more. Returns how many bytes that was."""
    sent = 0
    while conn.buffered < 4 * MIB or sent < 8 * MIB:
        assert conn.write(bytes(MIB))
        sent += MIB
    return sent


def test_close_gives_up_on_a_peer_that_never_reads(make_inline_server, caplog):
    server = make_inline_server(limits=Limits(close_timeout=0.05))
    _, conn = server.pair(receive_buffer=16 * KIB)
    back_up(conn)
    conn.close()
    wait_until(lambda: "bytes of output" in caplog.text)
    assert server.stats().output_bytes == 0


def test_input_does_not_extend_the_close_deadline(make_inline_server):
    server = make_inline_server(limits=Limits(close_timeout=0.05))
    peer, conn = server.pair()
    conn.close()
    assert peer.read_to_eof() == b""
    with pytest.raises(ConnectionError):
        wait_until(lambda: not peer.send(b"still here"))


def read_slowly(peer):
    """Returns how much arrived before EOF."""
    total = 0
    while chunk := peer.recv(128 * KIB):
        total += len(chunk)
        time.sleep(0.005)
    return total


def test_output_progress_extends_the_close_deadline(make_inline_server):
    server = make_inline_server(limits=Limits(close_timeout=0.3))
    peer, conn = server.pair(receive_buffer=64 * KIB)
    sent = back_up(conn)
    conn.close()
    assert read_slowly(peer) == sent


def test_a_close_has_a_hard_cap_despite_progress(make_inline_server):
    server = make_inline_server(limits=Limits(max_close_time=0.05))
    peer, conn = server.pair(receive_buffer=64 * KIB)
    conn.write(bytes(32 * MIB))
    conn.close()
    with pytest.raises(ConnectionError):
        read_slowly(peer)


def test_a_reset_is_told_from_an_orderly_close(make_server):
    server = make_server()
    (polite, polite_conn), (rude, rude_conn) = server.pair(), server.pair()
    polite.shutdown(socket.SHUT_WR)
    rude.reset()
    assert (server.reason(polite_conn), server.reason(rude_conn)) == ("peer", "reset")


def test_a_stale_connection_never_reaches_its_descriptors_next_owner(make_server):
    server, fired = make_server().echo(), []
    peer, stale = server.pair()
    timer = stale.call_later(30, fired.append, "before")
    peer.reset()
    server.reason(stale)
    successors = [server.pair() for _ in range(4)]
    assert not stale.send(b"stale", id=1)
    stale.call_later(0, fired.append, "after")
    stale.idle_timeout = 0.001
    for method in (stale.pause, stale.flush, stale.close, stale.abort):
        method()
    for peer, _ in successors:
        peer.ping()
    assert timer.cancelled
    assert fired == []
    assert len({stale.id, *(conn.id for _, conn in successors)}) == 5


def test_churn_mixes_no_bytes_and_leaves_nothing_behind(make_server):
    server, live = make_server().echo(), []
    for n in range(80):  # each arrival follows a departure that left work behind, and takes its descriptor
        tag = b"peer%04d" % n
        live.append((server.peer(), tag))
        live[-1][0].ping(tag)
        if len(live) > 4:
            peer, tag = live.pop(n * 3 % 5)
            peer.ping(tag * 100)
            peer.sendall(frame(1, tag * 3000) + frame(1, tag)[: n % 12])
            peer.reset() if n % 3 else peer.close()
    for peer, _ in live:
        peer.reset()
    wait_until(lambda: len(server.reasons) == 80)
    wait_until(lambda: not server.stats().output_bytes)
    stats = server.stats()
    assert (stats.connections, stats.partial_bytes, stats.queue_bytes) == (0, 0, 0)


def test_a_storm_of_resets_leaves_the_server_serving(make_server):
    server = make_server().echo()
    for n in range(100):
        peer = server.peer()
        peer.sendall(frame(1, bytes(100))[: n + 1])
        peer.reset()
    server.peer().ping()
    wait_until(lambda: server.stats().connections == 1)
