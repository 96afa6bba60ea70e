"""The short cuts that large frames take must not show."""

import gc
import random
import sys

import pytest
from support import KIB, MIB, frame, wait_until

from fastreactor.framing import Header, Int, Length

TRAILED = Header(Int("id", 2), Length(4), trailer=b"\r\n")


def test_large_and_small_frames_mixed_come_back_whole_and_in_order(make_server):
    server = make_server(TRAILED)
    server.echo(1)
    peer, _ = server.pair()
    chance = random.Random(1)
    sizes = [chance.choice([0, 9, 24 * KIB - 1, 24 * KIB, 70 * KIB, 3 * MIB]) for _ in range(24)]
    stream = b"".join(TRAILED.encode(chance.randbytes(size), id=1) for size in sizes)
    peer.send_in_background(stream, then_eof=True)
    peer.expect(stream)
    assert peer.read_to_eof() == b""


def test_a_large_buffer_may_be_changed_once_it_is_sent(make_server):
    server = make_server()

    @server.on(1)
    def reuse(conn, message):
        buffer = bytearray(b"a" * 50_000)
        conn.send(buffer, id=1)
        buffer[:] = b"b" * 50_000
        conn.send(memoryview(buffer), id=1)

    peer, _ = server.pair()
    peer.sendall(frame(1))
    peer.expect(frame(1, b"a" * 50_000) + frame(1, b"b" * 50_000))


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_a_large_body_is_let_go_of(make_inline_server, ending):
    server = make_inline_server(TRAILED)
    body = bytes(8 * MIB)
    before = sys.getrefcount(body)

    @server.on(1)
    def send(conn, message):
        conn.send(body, id=1)
        getattr(conn, ending)()

    peer, conn = server.pair()
    peer.sendall(TRAILED.encode(b"", id=1))
    if ending == "close":
        assert len(peer.read_to_eof()) == len(body) + 8
    server.reason(conn)
    wait_until(lambda: gc.collect(0) >= 0 and sys.getrefcount(body) <= before)


def test_a_quiet_server_lets_go_of_a_body_that_it_has_sent(make_inline_server):
    server, body = make_inline_server(), bytes(30_000)
    server.on(1)(lambda conn, message: conn.send(body, id=1))
    peer, before = server.peer(), sys.getrefcount(body)
    peer.sendall(frame(1))
    peer.expect(frame(1, body))
    wait_until(lambda: sys.getrefcount(body) == before)
