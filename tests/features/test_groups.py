"""Groups and broadcast."""

import gc
import socket
import struct
import threading
import weakref

import pytest
from feature_support import (
    BACKLOG,
    SMALL_WINDOW,
    WIDE,
    linux_only,
    logged,
    pattern,
    wide_frame,
)
from support import KIB, MIB, frame, wait_until

from fastreactor import FramingError, Limits, Router
from fastreactor.framing import Header, Int, Length, Lines


def room_of(server):
    """A group that every connection joins before the test hears of it."""
    room = server.group("room")
    pair = server.pair

    def join(*args, **options):
        peer, conn = pair(*args, **options)
        room.add(conn)
        return peer, conn

    return room, join


def test_members_get_each_message_once_and_the_excluded_gets_none(make_server):
    server = make_server().echo(1)
    room, join = room_of(server)
    counts = []
    server.on(2)(lambda conn, message: counts.append(room.send(message.body, id=2, exclude=conn)))
    peers = [join()[0] for _ in range(5)]
    outsider = server.peer()
    room.add(server.connections[0])
    bodies = [pattern(size) for size in (*range(20), 5000)]

    for talker in peers[:2]:
        talker.sendall(b"".join(frame(2, body) for body in bodies))
        for peer in peers:
            if peer is not talker:
                peer.expect(b"".join(frame(2, body) for body in bodies))
    for peer in (*peers, outsider):
        peer.ping()
    assert counts == [4] * 2 * len(bodies)


def test_excluding_from_another_thread_disturbs_no_later_message(make_server):
    server = make_server().echo(1)
    room, join = room_of(server)
    (first, excluded), (second, _), (third, _) = join(), join(), join()
    for size in range(60, 0, -1):  # shrinking, so that each lies over the remains of a longer one
        body = struct.pack("I", size % 4) * size
        assert room.send(body, id=2, exclude=excluded) == 2
        second.expect(frame(2, body))
        third.expect(frame(2, body))
    for peer in (first, second, third):
        peer.ping()


@pytest.mark.parametrize("sender", ["handler", "thread"])
def test_group_broadcast_and_direct_sends_keep_their_order(make_server, sender):
    server = make_server()
    room, join = room_of(server)
    bodies = [b"%d" % number * (2000 if number % 50 == 7 else 1) for number in range(600)]

    def send_all(*_):
        for number, body in enumerate(bodies):
            if number % 3 == 0:
                for member in room:
                    member.send(body, id=2)
            else:
                (room.send if number % 3 == 1 else server.broadcast)(body, id=2)

    server.on(1)(send_all)
    peers = [join()[0] for _ in range(4)]
    peers[0].sendall(frame(1)) if sender == "handler" else send_all()
    for peer in peers:
        peer.expect(b"".join(frame(2, body) for body in bodies))


def test_many_talkers_each_arrive_in_order_while_others_come_and_go(make_server):
    server = make_server()
    room, join = room_of(server)
    server.on_message(lambda conn, message: room.send(message.body, id=message.id))
    peers = [join()[0] for _ in range(4)]
    for batch in range(10):
        visitor, _ = join()
        for talker, peer in enumerate(peers):
            peer.sendall(b"".join(frame(talker, b"%d" % (batch * 20 + n)) for n in range(20)))
        visitor.reset()

    for peer in peers:
        heard = [peer.read_frame() for _ in range(4 * 200)]
        for talker in range(4):
            assert [int(body) for id, body in heard if id == talker] == list(range(200))


def test_each_member_gets_its_own_framing(make_server):
    flagged = Header(Int("id", 1), Int("flags", 1, default=0), Length(1))
    server = make_server()
    for framing in (None, Lines(), flagged):
        server.listen(0, framing=framing)
    room, join = room_of(server)
    (tlv, conn), (lines, _), (custom, _) = join(0), join(1), join(2)

    assert room.send(b"hi", id=7, flags=9) == 3
    with pytest.raises(FramingError, match="too long"):
        room.send(b"x" * 300, id=7)  # one framing refuses it, so nobody gets it
    with pytest.raises(FramingError, match="flgas"):
        room.send(b"hi", id=7, flgas=9)
    conn.framing = flagged
    assert server.broadcast(memoryview(b"yo"), id=8) == 3

    tlv.expect(frame(7, b"hi") + b"\x08\0\2yo")
    lines.expect(Lines().encode(b"hi") + Lines().encode(b"yo"))
    custom.expect(b"\7\x09\2hi\x08\0\2yo")


def test_members_leave_on_close_and_closed_connections_cannot_join(make_server):
    server = make_server()
    room, join = room_of(server)
    seen_in_on_close = []
    server.on_close(lambda conn, reason: seen_in_on_close.append(conn in room))
    (leaver, left), (_, kicked), (_, discarded), (stayer, stays) = (join() for _ in range(4))

    leaver.close()
    kicked.close()
    assert kicked not in room
    room.discard(discarded)
    room.discard(discarded)
    wait_until(lambda: len(seen_in_on_close) == 2)
    room.add(left)

    assert seen_in_on_close == [False, False]
    assert (list(room), len(room), room.send(b"hi", id=1)) == ([stays], 1, 1)
    stayer.expect(frame(1, b"hi"))


def test_members_keep_a_group_alive_and_an_empty_one_holds_no_memory(make_server):
    server = make_server()
    peer, conn = server.pair()
    server.group(("game", 7)).add(conn)
    group = weakref.ref(server.group(("game", 7)))
    gc.collect(0)
    assert list(group()) == [conn]

    peer.close()
    server.reason(conn)
    wait_until(lambda: group() is None)


def test_wrong_arguments_are_refused_even_by_an_empty_group(make_inline_server):
    server = make_inline_server()
    with pytest.raises(TypeError, match="name"):
        server.group(object())
    with pytest.raises(TypeError):
        server.group("room").add(None)
    with pytest.raises(TypeError, match="bytes-like"):
        server.group("room").send("text", id=1)
    with pytest.raises(TypeError, match="exclude"):
        server.group("room").send(b"", id=1, exclude=[])
    assert server.broadcast(b"", id=1) == 0


def test_broadcast_leaves_links_out_though_they_may_join_groups(make_server):
    server, upstream = make_server().start(), make_server().start()
    heard = []
    upstream.on_message(lambda conn, message: heard.append(message.body))
    link = server.connect(*upstream.addresses[0], router=Router())
    server.group("mirrors").add(wait_until(lambda: link.connection))

    assert server.broadcast(b"for clients", id=1) == 0
    server.group("mirrors").send(b"for mirrors", id=1)
    assert wait_until(lambda: heard) == [b"for mirrors"]
    link.close()


def test_group_messages_under_way_at_a_stop_are_delivered(make_server):
    server = make_server()
    room, join = room_of(server)
    server.on(1)(lambda conn, message: room.send(message.body, id=1))
    server.on_stopping(lambda: server.broadcast(b"bye", id=2))
    peers = [join()[0] for _ in range(4)]
    said = b"".join(frame(1, b"%d" % number) for number in range(500))
    peers[0].sendall(said)
    server.stop()
    for peer in peers:
        assert peer.read_to_eof() == said + frame(2, b"bye")


def data_segments_received(peer):
    info = peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
    return struct.unpack_from("I", info, 152)[0]  # tcpi_data_segs_in


@linux_only
@pytest.mark.parametrize(("mode", "members"), [("inline", 10), ("async", 10), ("inline", 2500)])
def test_a_turn_of_messages_is_one_write_for_each_member(make_server, members):
    server = make_server()
    room = server.group("room")
    server.on_connect(room.add)

    @server.on(1)
    def chatter(conn, message):
        for _ in range(20):
            room.send(b"hello", id=2)

    peers = [server.peer() for _ in range(members)]
    wait_until(lambda: len(room) == members)
    peers[0].sendall(frame(1))
    for peer in peers:
        peer.expect(frame(2, b"hello") * 20)
    assert {data_segments_received(peer) for peer in peers} == {1}


@linux_only
def test_messages_that_wait_for_another_loop_are_one_write_for_each_member(make_server_in):
    server = make_server_in("threads")
    room, join = room_of(server)
    blocked, sent = threading.Event(), threading.Event()
    server.on(1)(lambda conn, message: (blocked.set(), sent.wait(10)))

    @server.on(2)
    def chatter(conn, message):
        for _ in range(20):
            room.send(b"hello", id=2)
        sent.set()

    peers = [join()[0] for _ in range(6)]  # dealt to the loops in turn
    peers[0].sendall(frame(1))
    assert blocked.wait(10)
    peers[1].sendall(frame(2))
    for peer in peers:
        peer.expect(frame(2, b"hello") * 20)
    assert {data_segments_received(peer) for peer in peers} == {1}


def test_a_large_frame_is_held_once_for_all_the_members_of_a_loop(make_server):
    server = make_server(WIDE)
    room, join = room_of(server)
    body = pattern(BACKLOG)
    server.on(1)(lambda conn, message: room.send(body, id=2))
    members = [join(**SMALL_WINDOW) for _ in range(12)]
    members[0][0].sendall(wide_frame(1))

    wait_until(lambda: all(0 < conn.buffered < len(body) for _, conn in members))
    assert len(body) <= server.stats().output_bytes < 3 * len(body)
    for peer, _ in members[1:]:
        peer.reset()
    members[0][0].expect(wide_frame(2, body))
    wait_until(lambda: server.stats().output_bytes == 0)


@pytest.mark.parametrize("size", [1000, 60_000], ids=["copied", "shared"])
def test_many_slow_members_stay_within_the_total_and_a_reader_loses_nothing(make_server, size, caplog):
    total = 4 * MIB
    server = make_server(limits=Limits(max_total_output=total))
    room, join = room_of(server)
    body, count = pattern(size), 240 * KIB // size

    @server.on(1)
    def publish(conn, message):
        for _ in range(count):
            room.send(body, id=2)

    reader, _ = join()
    slow = [join(**SMALL_WINDOW)[1] for _ in range(10)]
    for _ in range(100):
        reader.sendall(frame(1))
        reader.expect(frame(2, body) * count)
        wait_until(lambda: server.stats().output_bytes <= total)
        if len(room) == 1:
            break

    assert {server.reason(conn) for conn in slow} == {"slow_consumer"}
    assert "max_total_output 4,194,304" in logged(caplog, "slow_consumer")


@pytest.mark.parametrize("pieces", [1, 3000], ids=["message", "burst"])
def test_more_than_the_output_limit_at_once_reaches_healthy_readers(make_server, pieces):
    server = make_server(WIDE, limits=Limits(max_output=4 * MIB))
    room, join = room_of(server)
    body = pattern(12 * MIB // pieces)

    @server.on(1)
    def publish(conn, message):
        for _ in range(pieces):
            room.send(body, id=2)

    expected = wide_frame(2, body) * pieces
    peer, conn = join()
    peer.sendall(wide_frame(1))
    peer.expect(expected)
    assert not conn.closed
