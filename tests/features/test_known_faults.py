"""Faults that people have met in other libraries, one test for each kind."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from feature_support import BACKLOG, SMALL_WINDOW, logged, pattern, posix_only
from support import ASYNC_MODES, KIB, MIB, MODES, PATIENCE, Peer, frame, wait_until

from fastreactor import Limits
from fastreactor.framing import Header, Int, Length


def test_a_goodbye_arrives_whatever_the_peer_sent_meanwhile(make_server):
    server = make_server()
    goodbye = frame(2, pattern(60_000)) * 10
    server.on(1)(lambda conn, message: (conn.write(goodbye), conn.close()))
    peer, conn = server.pair(**SMALL_WINDOW)
    peer.sendall(frame(1) + frame(3, bytes(1000)) * 1000)
    assert server.reason(conn) == "local"
    peer.sendall(frame(3, b"and more"))
    assert peer.read_to_eof() == goodbye


def test_every_complete_frame_is_handled_before_on_close(make_server):
    server = make_server()
    events = []
    server.on(1)(lambda conn, message: events.append(int(message.body)))
    server.on_close(lambda conn, reason: events.append(reason))
    with server.peer() as peer:
        peer.sendall(b"".join(frame(1, b"%d" % number) for number in range(3000)))
    wait_until(lambda: "peer" in events)
    assert events == [*range(3000), "peer"]


def test_a_request_followed_by_fin_gets_its_reply(make_server):
    server = make_server()

    @server.on(1)
    def answer_late(conn, message):
        time.sleep(0.005)  # by when the FIN has come
        conn.reply(message, message.body)

    peer = server.peer()
    peer.sendall(frame(1, b"request") * 3)
    peer.shutdown(socket.SHUT_WR)
    assert peer.read_to_eof() == frame(1, b"request") * 3


def test_one_slow_member_is_closed_and_the_others_lose_nothing(make_server):
    server = make_server(limits=Limits(max_output=512 * KIB))
    body = pattern(50_000)
    server.on(1)(lambda conn, message: [server.broadcast(body, id=2) for _ in range(4)])
    (_, slow), (first, _), (second, _) = server.pair(**SMALL_WINDOW), server.pair(), server.pair()
    for _ in range(2 * BACKLOG // (4 * len(body))):
        first.sendall(frame(1))
        for peer in (first, second):
            peer.expect(frame(2, body) * 4)
        assert server.stats().output_bytes < 4 * MIB
        if slow.closed:
            break
    assert slow.closed
    assert server.reason(slow) == "slow_consumer"


def test_sending_after_a_disconnect_is_false_always(make_server):
    server = make_server()
    results, messages = [], []
    server.on(1)(lambda conn, message: messages.append(message))

    def try_sending(conn, reason=None):
        results.extend([conn.send(b"x", id=1), conn.reply(messages[0], b"x"), conn.write(b"x")])

    server.on_close(try_sending)
    endings = [lambda peer, _: peer.close(), lambda peer, _: peer.reset(), lambda _, conn: conn.abort()]
    for count, end in enumerate(endings, 1):
        peer, conn = server.pair()
        peer.sendall(frame(1))
        wait_until(lambda count=count: len(messages) == count)
        end(peer, conn)
        server.reason(conn)
        try_sending(conn)
    server.finish()
    for conn in server.connections:
        try_sending(conn)
    assert len(results) == 27
    assert all(result is False for result in results)


def test_frames_split_anywhere_or_glued_together_are_the_same(make_server):
    server = make_server().echo()
    peer = server.peer()
    data = frame(1, b"abc") + frame(2) + frame(3, b"d")
    for cut in range(len(data)):
        peer.sendall(data[:cut])
        wait_until(lambda cut=cut: server.stats().bytes_in == cut * len(data) + cut)
        peer.sendall(data[cut:])
        peer.expect(data)


def test_a_stop_does_not_wait_on_an_idle_client(make_server, caplog):
    server = make_server(limits=Limits(stop_timeout=600, close_timeout=600))
    peer, conn = server.pair()
    server.stop()
    wait_until(lambda: server.reasons)
    server.join()
    assert (peer.read_to_eof(), server.reason(conn), caplog.messages) == (b"", "shutdown", [])


@pytest.mark.parametrize(
    ("length", "wire"),
    [
        (Length(2, counts="body"), b"\7\0\3\1abc"),
        (Length(2, counts="after_length"), b"\7\0\4\1abc"),
        (Length(2, counts="from_length"), b"\7\0\6\1abc"),
        (Length(2, counts="frame"), b"\7\0\7\1abc"),
        (Length(4, ascii=True), b"\x070003\1abc"),
    ],
    ids=["body", "after_length", "from_length", "frame", "ascii"],
)
def test_one_description_says_what_a_length_counts_in_both_directions(make_server, length, wire):
    server = make_server(Header(Int("id", 1), length, Int("unit", 1, echo=True)))
    server.on(7)(lambda conn, message: conn.reply(message, message.body.upper()))
    peer = server.peer()
    peer.sendall(wire * 2)
    peer.expect(wire.upper() * 2)


def test_a_too_long_error_shows_the_peer_the_limit_the_bytes_and_a_hint(make_server, caplog):
    server = make_server(Header(Length(4), max_frame=1000))
    hints = {b"GET / HT": "HTTP", b"\x16\x03\x01\x02": "TLS", b"\5\0\0\0": 'byteorder="little"'}
    for opening, hint in hints.items():
        peer, conn = server.pair()
        peer.sendall(opening)
        assert server.reason(conn) == "bad_frame"
        message = logged(caplog, "{}:{} ".format(*peer.getsockname()))
        assert all(part in message for part in ("max_frame is 1,000", opening[:4].hex(" "), hint)), message


PROGRAM = """
import resource, signal, fastreactor

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
server = fastreactor.Server(**{options})
server.on(1)(lambda conn, message: conn.reply(message, message.body))
server.on(2)(lambda conn, message: None)
server.on_stop(lambda: print("stopped"))

@server.on_start
{async_}def announce():
    print(server.addresses[0][1], flush=True)

server.listen(0)
server.run()
"""


@pytest.fixture
def child(mode, poller):
    """A server in its own process with 32 descriptors, and its address."""
    options = MODES[mode] | {"poller": poller}
    source = PROGRAM.format(options=options, async_="async " if mode in ASYNC_MODES else "")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", source], env=environment, text=True, **pipes
    ) as process:
        try:
            yield process, ("127.0.0.1", int(process.stdout.readline()))
        finally:
            process.kill()


def interrupt(process):
    """Press Ctrl-C, expect a graceful stop, and return what has been logged since the last look."""
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    assert process.stdout.read() == "stopped\n"
    return process.stderr.read()


@posix_only
def test_at_the_descriptor_limit_it_serves_on_and_afterwards_ctrl_c_stops_it_idle(child):
    process, address = child
    with ExitStack() as cleanup:
        peers = [cleanup.enter_context(Peer(address)) for _ in range(40)]
        complaint = process.stderr.readline()
        assert os.strerror(errno.EMFILE) in complaint
        assert "ulimit -n" in complaint
        for _ in range(50):
            peers[0].ping()
        for peer in peers[:-1]:
            peer.close()
        peers[-1].ping()
    assert len(interrupt(process).splitlines()) < 10


@posix_only
def test_ctrl_c_stops_a_busy_server(child):
    process, address = child
    with Peer(address) as peer:
        peer.send_in_background(frame(1) + frame(2, bytes(60)) * 500_000, then_eof=True)
        peer.expect(frame(1))
        assert "Traceback" not in interrupt(process)
