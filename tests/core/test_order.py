"""Promises 1 and 2: the order of callbacks and of output, however the bytes were cut."""

import random
import socket
import threading
import time

import pytest
from support import frame, wait_until

from fastreactor.framing import TLV, Lines


def test_connect_then_messages_in_order_then_one_close(make_server):
    server, histories = make_server(), []

    @server.on_connect
    def joined(conn):
        conn.state = ["connect"]
        histories.append(conn.state)

    server.on_message(lambda conn, message: conn.state.append(int(message.body)))
    server.on_close(lambda conn, reason: conn.state.append(reason))
    peers = [server.peer() for _ in range(4)]
    for start in range(0, 600, 100):
        for peer in peers:
            peer.sendall(b"".join(frame(1, b"%d" % n) for n in range(start, start + 100)))
    for peer in peers:
        peer.close()
    wait_until(lambda: len(server.reasons) == 4)
    server.join()
    assert histories == [["connect", *range(600), "peer"]] * 4


def test_closed_and_in_no_group_from_the_call_of_close(make_server):
    server, seen = make_server(), []
    room = server.group("room")

    @server.on(1)
    def leave(conn, message):
        room.add(conn)
        seen.append((conn.closed, conn in room, len(room)))
        conn.close()
        room.add(conn)
        seen.append((conn.closed, conn in room, len(room)))
        seen.append((conn.send(b"", id=1), conn.reply(message, b""), conn.write(b"x")))
        conn.close()

    peer, conn = server.pair()
    peer.sendall(frame(1))
    assert peer.read_to_eof() == b""
    assert server.reason(conn) == "local"
    assert seen == [(False, True, 1), (True, False, 0), (False, False, False)]


def test_direct_and_group_sends_keep_each_threads_order(make_server):
    server = make_server()
    room = server.group("room")

    def send_numbers(conn, id):
        ways = [conn.send, room.send, server.broadcast, lambda body, id: conn.write(frame(id, body))]
        for n in range(400):
            ways[n % 4](n.to_bytes(2) * (3000 if n % 7 == 0 else 1), id=id)

    server.on_message(lambda conn, message: send_numbers(conn, 1))
    (peer, conn), (_, bystander) = server.pair(), server.pair()
    room.add(conn)
    room.add(bystander)
    outsider = threading.Thread(target=send_numbers, args=(conn, 2))
    peer.sendall(frame(1))
    outsider.start()
    frames = [peer.read_frame() for _ in range(800)]
    outsider.join()
    for sender in (1, 2):
        assert [int.from_bytes(body[:2]) for id, body in frames if id == sender] == list(range(400))


def test_a_group_message_that_skips_a_member_repeats_no_earlier_mail(make_server):
    server = make_server()
    room, (peer, conn) = server.group("room"), server.pair()
    room.add(conn)
    for _ in range(3):  # leaves a second letter behind in each of the mailbox's buffers
        room.send(b"", id=1, exclude=conn)
        conn.send(b"once", id=2)
        peer.expect(frame(2, b"once"))
    for _ in range(3):
        room.send(b"", id=1, exclude=conn)
        time.sleep(0.002)
    conn.close()
    assert peer.read_to_eof() == b""


def test_frames_are_the_same_at_every_split(make_server):
    server = make_server().echo()
    peer, sent = server.peer(), 0
    small = frame(0) + frame(65535, b"x") + frame(1, b"abc")
    large = [frame(65535, random.Random(size).randbytes(size)) for size in (32767, 32768, 65535)]
    splits = [(small[:at], small[at:]) for at in range(1, len(small))]
    splits += [(data[:at], data[at:]) for data in large for at in (3, -1)]
    for pieces in [*splits, [bytes([byte]) for byte in small]]:
        for piece in pieces:
            peer.sendall(piece)
            sent += len(piece)
            wait_until(lambda sent=sent: server.stats().bytes_in == sent)  # so that it is read on its own
        peer.expect(b"".join(pieces))
    glued = small * 500 + b"".join(large)
    peer.send_in_background(glued)
    peer.expect(glued)


@pytest.mark.parametrize("way", ["close", "abort"])
def test_closing_in_a_handler_skips_frames_already_read(make_server, way):
    server, handled = make_server(), []

    @server.on_message
    def handle(conn, message):
        handled.append(message.id)
        if message.id == 2:
            getattr(conn, way)()

    peer, conn = server.pair()
    peer.sendall(frame(1) + frame(2) + frame(3))
    assert server.reason(conn) == "local"
    assert handled == [1, 2]


def test_pause_holds_frames_already_read_and_the_eof_behind_them(make_server):
    server, handled = make_server(), []

    @server.on_message
    def handle(conn, message):
        handled.append(message.id)
        conn.reply(message, b"")
        if message.id == 1:
            conn.pause()

    peer, conn = server.pair()
    peer.sendall(frame(1) + frame(2) + frame(3))
    peer.shutdown(socket.SHUT_WR)
    peer.expect(frame(1))
    time.sleep(0.01)
    assert (handled, conn.closed) == ([1], False)
    conn.resume()
    assert peer.read_to_eof() == frame(2) + frame(3)


def test_framing_switches_between_two_frames_of_one_read(make_server):
    server = make_server(Lines())
    lines = server.framing

    @server.on_message
    def handle(conn, message):
        conn.reply(message, message.body)
        if message.body == b"binary":
            conn.framing = TLV
        elif message.body == b"text":
            conn.framing = lines

    newline = lines.encode(b"")
    stream = (b"one" + newline + b"binary" + newline + frame(7, b"a\nb") + frame(8, b"text")) * 3
    peer = server.peer()
    peer.sendall(stream)
    peer.expect(stream)


def test_a_kept_message_is_not_overwritten_by_later_ones(make_server):
    server, kept = make_server(), []
    server.on_message(lambda conn, message: kept.append(message if message.id % 2 else message.body))
    server.peer().sendall(b"".join(frame(n, b"%d" % n) for n in range(50)))
    wait_until(lambda: len(kept) == 50)
    assert [(message.id, message.body) for message in kept[1::2]] == [(n, b"%d" % n) for n in range(1, 50, 2)]
    assert kept[::2] == [b"%d" % n for n in range(0, 50, 2)]
