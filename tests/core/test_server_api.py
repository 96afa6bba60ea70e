"""Routing, listening, starting and restarting."""

import array
import asyncio
import enum
import socket
import threading

import pytest
from support import KIB, MIB, PATIENCE, Peer, frame, wait_until

from fastreactor import Limits, Router, Server
from fastreactor.framing import LENGTH_U32, MODBUS, RAW, TLV, Bytes, Duplex, Header, Length, Lines


class Kind(enum.IntEnum):
    hello = 1
    far = 60_000


def answering(body):
    return lambda conn, message: conn.reply(message, body)


def test_messages_are_routed_by_id_with_a_fallback(make_inline_server):
    server = make_inline_server()
    server.on(Kind.hello, Kind.far)(answering(b"enum"))
    server.on(0)(answering(b"zero"))
    server.on_message(answering(b"other"))
    peer = server.peer()
    peer.sendall(frame(1) + frame(60_000) + frame(0) + frame(5))
    peer.expect(frame(1, b"enum") + frame(60_000, b"enum") + frame(0, b"zero") + frame(5, b"other"))
    server.on(5)(answering(b"added while serving"))
    peer.sendall(frame(5))
    peer.expect(frame(5, b"added while serving"))


def test_decorators_return_their_function():
    def callback(*_):
        pass

    server = Server()
    hooks = [getattr(server, name) for name in dir(server) if name.startswith("on_")]
    assert len(hooks) == 8
    assert all(register(callback) is callback for register in (server.on(1), *hooks))


def test_return_values_are_ignored(make_inline_server):
    server, values = make_inline_server().echo(1), [False, 0, b"bytes", iter([]), ValueError()]
    server.on(2)(lambda conn, message: values.pop())
    peer = server.peer()
    peer.sendall(frame(2) * 5)
    peer.ping()


def test_each_listener_has_its_own_framing_router_and_hooks(make_server):
    server, console, closes = make_server().echo(), Router(), []
    console.on_connect(lambda conn: conn.write(b"welcome\n"))
    console.on_message(lambda conn, message: conn.write(b"%r %s\n" % (message.id, message.body)))
    console.on_close(lambda conn, reason: closes.append(reason))
    server.listen(0)
    server.listen(0, framing=Lines(), router=console)
    server.listen(0, framing=MODBUS)
    binary, text, modbus = (server.peer(index) for index in range(3))
    binary.ping()
    text.sendall(b"status\r\n")
    text.expect(b"welcome\nNone status\n")
    request = bytes.fromhex("1234 0000 0004 11 03 abcd")  # the reply echoes its transaction and unit
    modbus.sendall(request)
    modbus.expect(request)
    server.finish()
    assert (len(closes), len(server.reasons)) == (1, 2)


def test_duplex_reads_one_framing_and_writes_another(make_server):
    server = make_server(Duplex(receive=Lines(), send=TLV))
    server.on_message(lambda conn, message: conn.send(message.body, id=7))
    peer = server.peer()
    peer.sendall(b"one\ntwo\n")
    peer.expect(frame(7, b"one") + frame(7, b"two"))


def test_a_new_framing_applies_to_the_incomplete_frame_that_is_waiting(make_server):
    server = make_server(Lines()).echo()
    peer, conn = server.pair()
    peer.sendall(b"no newline")
    wait_until(lambda: server.stats().partial_bytes)
    conn.framing = RAW
    peer.expect(b"no newline")


def test_a_16_mib_frame_passes_a_much_smaller_queue(make_server):
    server = make_server(LENGTH_U32, limits=Limits(max_queue=256 * KIB)).echo()
    size = 16 * MIB - 4
    message = size.to_bytes(4) + (bytes(range(251)) * (size // 251 + 1))[:size]
    peer = server.peer()
    peer.sendall(message)
    peer.expect(message)


def test_a_body_is_any_contiguous_buffer_and_is_copied_at_once(make_inline_server):
    peer, conn = make_inline_server().pair()
    reused = bytearray(b"ab")
    for body in (reused, memoryview(b"-ab")[1:], array.array("H", b"ab")):
        assert conn.send(body, id=Kind.hello) is True
    reused[:] = b"changed"
    peer.expect(frame(1, b"ab") * 3)


def test_on_drain_follows_backed_up_output(make_server):
    server, backlogs = make_server(), []
    server.on_drain(lambda conn: backlogs.append(conn.buffered))
    peer, conn = server.pair(receive_buffer=64 * KIB)
    conn.write(bytes(6 * MIB))
    peer.expect(bytes(6 * MIB))
    assert wait_until(lambda: backlogs) == [0]


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "host", ["127.0.0.1", pytest.param("::1", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6"))]
)
def test_a_connection_knows_both_its_addresses(make_inline_server, host):
    server = make_inline_server()
    server.listen(0, host)
    assert server.addresses == []
    peer, conn = server.pair()
    assert server.addresses == [conn.local] == [(host, peer.getpeername()[1])]
    assert conn.peer == peer.getsockname()[:2]
    assert (conn.state, conn.framing, conn.idle_timeout, conn.buffered) == (None, TLV, None, 0)


def test_many_ports_at_once(make_inline_server):
    server = make_inline_server()
    server.on_message(lambda conn, message: conn.reply(message, b"%d" % conn.local[1]))
    for _ in range(50):
        server.listen(0)
    for index, (_, port) in enumerate(server.start().addresses):
        peer = server.peer(index)
        peer.sendall(frame(1))
        peer.expect(frame(1, b"%d" % port))
    assert len(set(server.addresses)) == 50


def test_a_range_of_ports_and_a_listener_added_while_serving(make_inline_server):
    server = make_inline_server().echo().start()
    for first in range(20_000, 30_000, 101):  # below the ports that kernels hand out
        try:
            server.listen(range(first, first + 3))
        except OSError:
            continue
        break
    assert [port for _, port in server.addresses[1:]] == [first, first + 1, first + 2]
    for index in range(4):
        server.peer(index).ping()


def test_a_socket_of_the_callers_is_served_and_stays_open(make_inline_server):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        server = make_inline_server().echo()
        server.listen(sock=sock)
        server.peer().ping()
        server.finish()
        assert server.addresses == [sock.getsockname()]


def test_a_stopped_server_starts_again_and_reuses_no_id(make_server):
    server = make_server().echo()
    for _ in range(2):
        server.peer().ping()
        server.finish()
    assert len({conn.id for conn in server.connections}) == 2


def test_a_restart_binds_the_same_port_at_once(make_inline_server):
    first = make_inline_server()
    peer, conn = first.pair()
    conn.close()  # the side that closes first keeps the port in TIME_WAIT
    peer.read_to_eof()
    first.finish()
    second = make_inline_server().echo()
    second.listen(first.addresses[0][1])
    second.peer().ping()


def test_run_serves_in_the_calling_thread_until_stop(make_server):
    server, started = make_server().echo(), threading.Event()
    server.on_start(started.set)
    server.listen(0)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        assert started.wait(PATIENCE)
        with Peer(server.addresses[0]) as peer:
            peer.ping()
        with pytest.raises(RuntimeError, match="already running"):
            server.run()
    finally:
        server.stop()
        thread.join()
    server.stop()


def test_an_exception_in_on_start_keeps_the_server_from_starting(make_server):
    server, bound, later = make_server(), [], []
    server.on_start(lambda: bound.extend(server.addresses) or 1 / 0)
    server.on_start(lambda: later.append("hook"))
    with pytest.raises(ZeroDivisionError):
        server.start()
    assert later == server.addresses == []
    with pytest.raises(ConnectionRefusedError):
        Peer(bound[0])


@pytest.mark.parametrize(
    "run", [Server.run, lambda server: asyncio.run(server.serve())], ids=["run", "serve"]
)
def test_a_stop_that_comes_before_a_run_ends_that_run_alone(run, caplog):
    server, overdue = Server(), []
    server.on_start(lambda: server.call_later(patience, lambda: (overdue.append(patience), server.stop())))
    patience = PATIENCE
    for _ in range(2):
        server.stop()
        run(server)
    patience = 0.01
    run(server)
    assert overdue == [0.01]
    assert caplog.text.count("stop() came after the last one") == 1


def test_a_with_block_serves_despite_an_earlier_stop(make_inline_server):
    server = make_inline_server().echo()
    for _ in range(2):
        server.stop()
        server.peer().ping()
        server.finish()


TAGGED = Header(Bytes("id", 1), Length(1))


@pytest.mark.parametrize(
    ("id", "framings", "cause"),
    [
        (70_000, [TLV], "from 0 to 65,535"),
        ("1", [TLV], "must be an integer"),
        (300, [MODBUS, Duplex(receive=MODBUS, send=TLV)], "from 0 to 255"),
        ("Q", [TAGGED], "must be bytes"),
        (b"Q", [TAGGED], None),
        (Kind.far, [MODBUS, TLV], None),
        (70_000, [TLV, LENGTH_U32], None),  # without an id, its connections are bound to switch framing
    ],
)
def test_a_handler_whose_id_cannot_arrive_is_named_at_the_start(id, framings, cause, caplog):
    server = Server()
    server.on(id)(answering(b""))
    server.on_message(answering(b""))
    for framing in framings:
        server.listen(0, framing=framing)
    with server:
        assert [cause in text and "answering" in text for text in caplog.messages] == (
            [True] if cause else []
        )


def test_an_id_that_only_a_link_can_bring_is_no_mistake(make_inline_server, caplog):
    server = make_inline_server(MODBUS).echo(300)
    server.connect(*make_inline_server().start().addresses[0], framing=TLV)
    server.start()
    assert caplog.messages == []
