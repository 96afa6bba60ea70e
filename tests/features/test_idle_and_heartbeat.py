"""What is and is not idleness, and heartbeats."""

import ctypes
import socket
import struct
import threading
import time

import pytest
from feature_support import BACKLOG, SMALL_WINDOW, keep_up, linux_only, posix_only
from support import KIB, frame, wait_until

from fastreactor import TLV, Limits, Router, Server
from fastreactor.framing import Delimited, Duplex, Header, Int, Length, Lines

IDLE = 0.25
BEAT = frame(0, b"beat")
SO_ATTACH_FILTER, BPF_RETURN = 26, 6


def test_only_a_peer_that_neither_talks_nor_works_through_a_backlog_is_idle(make_server):
    server = make_server(heartbeat=(IDLE / 5, BEAT))
    server.on_message(lambda conn, message: None)
    names = "silent", "sent_to", "stuck", "talking", "trickling", "reading", "paused", "exempt"
    peers, conns = zip(*(server.pair(**SMALL_WINDOW) for _ in names), strict=True)
    peer, conn = dict(zip(names, peers, strict=True)), dict(zip(names, conns, strict=True))
    server.group("room").add(conn["sent_to"])
    conn["stuck"].write(bytes(BACKLOG))
    conn["reading"].write(bytes(BACKLOG))
    conn["paused"].pause()
    peer["trickling"].sendall(frame(1, bytes(60_000))[:4])
    for each in conns:
        each.idle_timeout = IDLE
    conn["exempt"].idle_timeout = None

    def live():
        peer["talking"].sendall(frame(1))
        peer["trickling"].sendall(b"x")
        peer["reading"].read(32 * KIB)
        server.group("room").send(b"news", id=2)

    keep_up(live, seconds=IDLE * 2.1, longest_gap=IDLE * 0.8)
    wait_until(lambda: keep_up(live, seconds=0.001, longest_gap=IDLE * 0.8) or len(server.reasons) >= 3)
    reasons = {name: server.reasons[conn[name].id] for name in names if conn[name].id in server.reasons}
    assert reasons == {"silent": "idle", "sent_to": "idle", "stuck": "idle"}


def test_a_busy_room_does_not_keep_a_silent_member_alive(make_server):
    server = make_server(idle_timeout=0.03)
    server.call_every(0.001, lambda: (time.sleep(0.002), server.broadcast(b"news", id=2)))
    _, conn = server.pair()
    assert server.reason(conn) == "idle"


@linux_only
def test_heartbeats_do_not_keep_a_vanished_peer_alive(make_server):
    server = make_server(heartbeat=(0.002, BEAT), limits=Limits(close_timeout=0.01))
    peer, conn = server.pair()
    drop_everything = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, 0))
    peer.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_everything))
    )
    conn.idle_timeout = 0.05
    assert server.reason(conn) == "idle"


def test_the_servers_timeout_is_never_early_and_each_connection_may_change_it(make_server):
    server = make_server(idle_timeout=0.15)
    timeouts = iter([0.15, 0.02, 60, None])
    inherited = []

    @server.on_connect
    def set_deadline(conn):
        inherited.append(conn.idle_timeout)
        if (seconds := next(timeouts)) != conn.idle_timeout:
            conn.idle_timeout = seconds

    server.start()
    began = time.monotonic()
    pairs = []
    for count in range(1, 5):
        pairs.append(server.pair())
        wait_until(lambda count=count: len(inherited) == count)
    (peer, default), (_, hurried), (_, patient), (_, exempt) = pairs

    assert peer.read_to_eof() == b""
    assert time.monotonic() - began >= 0.15
    assert server.reason(default) == server.reason(hurried) == "idle"
    assert inherited == [0.15] * 4
    assert (patient.closed, patient.idle_timeout, exempt.closed) == (False, 60, False)
    patient.idle_timeout = 0.01
    assert server.reason(patient) == "idle"


def test_time_in_a_handler_is_not_idleness_for_its_peer_or_for_others(make_server):
    server = make_server().echo(1)
    entered, returned = threading.Event(), []

    @server.on(2)
    def slow(conn, message):
        for each in server.connections:
            each.idle_timeout = IDLE
        entered.set()
        time.sleep(IDLE * 1.3)
        returned.append(time.monotonic())

    (waiter, waiting), (talker, talking) = server.pair(), server.pair()
    waiter.sendall(frame(2))
    assert entered.wait(10)

    def talk():
        talker.sendall(frame(1))

    keep_up(talk, seconds=IDLE * 1.5, longest_gap=IDLE * 0.8)
    assert not talking.closed
    assert server.reason(waiting) == "idle"
    assert time.monotonic() - returned[0] >= IDLE


def test_a_peer_that_waits_for_a_slow_on_connect_is_not_idle(make_server):
    server = make_server(idle_timeout=0.02)

    @server.on_connect
    def greet_late(conn):
        time.sleep(0.05)
        conn.send(b"welcome", id=1)

    assert server.peer().read_to_eof() == frame(1, b"welcome")
    assert server.reason(server.connections[0]) == "idle"


def test_resuming_restarts_the_idle_clock(make_server):
    _, conn = (server := make_server()).pair()
    conn.pause()
    conn.idle_timeout = 0.05
    time.sleep(0.08)
    resumed = time.monotonic()
    assert not conn.closed
    conn.resume()
    assert server.reason(conn) == "idle"
    assert time.monotonic() - resumed >= 0.05


def test_heartbeats_go_to_quiet_peers_only_and_in_each_listeners_framing(make_server):
    interval = 0.2
    server = make_server(heartbeat=(interval, BEAT)).echo()
    lines = Router()
    lines.on_message(lambda conn, message: conn.write(message.body))
    server.listen(0)
    server.listen(0, framing=Lines(), router=lines)
    server.listen(0, framing=Lines(), router=lines, heartbeat=(interval, b"PING\n"))
    server.start()
    began = time.monotonic()
    quiet, other_framing, own_beat, talker = (server.peer(index) for index in (0, 1, 2, 0))

    keep_up(talker.ping, seconds=interval * 1.5, longest_gap=interval * 0.8)
    quiet.expect(BEAT * 2)
    assert time.monotonic() - began >= 2 * interval
    own_beat.expect(b"PING\n")
    other_framing.sendall(b"only this\n")
    other_framing.expect(b"only this")


def test_heartbeats_never_land_inside_backed_up_output_or_pile_up_behind_it(make_server):
    server = make_server(heartbeat=(0.005, BEAT))
    peer, conn = server.pair(**SMALL_WINDOW)
    data = frame(1, bytes(60_000)) * (BACKLOG // 60_000)
    conn.write(data)
    wait_until(lambda: 0 < conn.buffered < len(data))
    sent = server.stats().messages_out
    time.sleep(0.03)
    assert server.stats().messages_out == sent

    while (first := peer.read_frame()) == (0, b"beat"):
        pass
    peer.expect(data[len(frame(*first)) :] + BEAT)


@posix_only
def test_idle_timeout_and_heartbeat_work_on_unix_sockets(make_server, socket_path):
    server = make_server(idle_timeout=0.2, heartbeat=(0.01, BEAT))
    server.listen(path=socket_path)
    peer, conn = server.pair()
    assert set(peer.read_to_eof().split(BEAT)) == {b""}
    assert server.reason(conn) == "idle"
    assert server.stats().messages_out > 0


@pytest.mark.parametrize(
    "options",
    [
        {"idle_timeout": 0},
        {"idle_timeout": "5"},
        {"idle_timeout": float("nan")},
        {"heartbeat": 5},
        {"heartbeat": (5, "text")},
        {"heartbeat": (5, b"")},
        {"heartbeat": (-1, BEAT)},
    ],
    ids=str,
)
def test_a_bad_timeout_or_heartbeat_is_refused_by_name(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Server(**options)


def test_no_heartbeat_corrupts_a_connection_that_changed_its_framing(make_server):
    server = make_server(heartbeat=(0.03, TLV.encode(b"", id=9)))
    like_tlv = Header(Int("id", 2), Length(2))
    (switched, conn), (unchanged, other) = server.pair(), server.pair()
    conn.framing, other.framing = Lines(), like_tlv
    conn.send(b"switched")
    other.send(b"", id=1)
    while unchanged.read_frame() != (1, b""):
        pass
    unchanged.expect(frame(9) * 3)
    conn.close()
    assert switched.read_to_eof().endswith(b"switched\n")


def test_a_heartbeat_that_is_not_a_whole_frame_is_refused():
    for mistake in (
        lambda: Server(heartbeat=(30, b"ping")),
        lambda: Server(Duplex(receive=TLV, send=Lines()), heartbeat=(30, BEAT)),
        lambda: Server().listen(0, framing=Lines(), heartbeat=(30, b"PING")),
        lambda: Server().connect("127.0.0.1", 9000, heartbeat=(30, BEAT[:-1])),
    ):
        with pytest.raises(ValueError, match="heartbeat must be a whole frame"):
            mistake()
    Server(Delimited(b"\0"), heartbeat=(30, b"\n"))  # STOMP's is filler between frames


def test_a_listener_that_repeats_the_servers_description_inherits_its_heartbeat(make_server):
    server = make_server(framing=Lines(), heartbeat=(0.01, b"PING\n"))
    server.listen(0, framing=Lines())
    server.start().peer().expect(b"PING\n")
