"""`server.connect` and Link."""

import asyncio
import gc
import itertools
import queue
import socket
import ssl
import threading
import time
import weakref
from functools import partial

import pytest
from feature_support import BACKLOG, WIDE, is_hung_up, linux_only, logged, pattern, posix_only, wide_frame
from support import ASYNC_MODES, KIB, MIB, PATIENCE, frame, wait_until

from fastreactor import Limits, Router, Server
from fastreactor.framing import RAW, Lines


def recorder():
    """A Router, and the list of all that it has seen."""
    router, events = Router(), []
    router.on_connect(lambda conn: events.append("connect"))
    router.on_message(lambda conn, message: events.append(message.body))
    router.on_close(lambda conn, reason: events.append(reason))
    return router, events


@pytest.fixture
def unused_port(closing):
    """A socket that holds a port, and refuses connections until somebody listens on it."""
    sock = closing(socket.socket())
    sock.bind(("127.0.0.1", 0))
    return sock


@pytest.fixture
def names(monkeypatch):
    """What each host name resolves to: addresses, or a function that returns them. No query leaves."""
    table, real = {}, socket.getaddrinfo

    def getaddrinfo(host, port, *args, flags=0, **options):
        if not host.endswith(".test") or flags & socket.AI_NUMERICHOST:
            return real(host, port, *args, flags=flags | socket.AI_NUMERICHOST, **options)
        if host not in table:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        found = table[host]() if callable(table[host]) else table[host]
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in found]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table


def test_a_link_has_its_own_protocol_and_its_close_delivers(make_server):
    upstream = make_server(Lines()).start()
    upstream.on_message(lambda conn, message: message.body == b"hello" and conn.send(b"welcome"))
    router, events = recorder()
    router.on_connect(lambda conn: conn.send(b"hello"))
    server = make_server()
    link = server.connect(*upstream.addresses[0], framing=Lines(), router=router, reconnect=True)
    assert (link.connection, upstream.connections) == (None, [])
    server.start()

    wait_until(lambda: events == ["connect", b"welcome"])
    conn, (far_end,) = link.connection, upstream.connections
    assert (conn.peer, conn.local, conn.tls) == (far_end.local, far_end.peer, None)
    conn.send(b"goodbye")
    link.close()
    assert (link.closed, link.connection) == (True, None)
    assert upstream.reason(far_end) == "peer"
    wait_until(lambda: events == ["connect", b"welcome", "local"])
    assert upstream.stats().messages_in == 2
    assert server.connections == []


def test_a_refused_link_gives_up_loudly(make_server, unused_port, caplog):
    router, events = recorder()
    link = make_server().start().connect(*unused_port.getsockname(), router=router, timeout=5)
    wait_until(lambda: link.closed)
    assert isinstance(link.error, ConnectionRefusedError | TimeoutError)  # macOS does not answer
    assert "giving up" in logged(caplog, "cannot connect to {}:{}".format(*unused_port.getsockname()))
    assert events == []


def test_reconnect_waits_for_the_server_and_makes_a_new_connection_each_time(make_server, unused_port):
    router, events = recorder()
    link = make_server().start().connect(*unused_port.getsockname(), router=router, reconnect=True, timeout=1)
    wait_until(lambda: link.error)
    upstream = make_server()
    upstream.listen(sock=unused_port)
    upstream.start()

    first = wait_until(lambda: link.connection)
    assert link.error is None
    wait_until(lambda: upstream.connections)[0].close()
    wait_until(lambda: events == ["connect", "peer", "connect"])
    assert link.connection.id != first.id
    assert first.send(b"stale", id=1) is False
    link.close()


def test_reconnecting_backs_off_with_jitter_and_ends_at_close(make_inline_server, names):
    attempts = {f"host{number}.test": [] for number in range(8)}

    def fail(times):
        times.append(time.monotonic())
        raise socket.gaierror(socket.EAI_AGAIN, "try again")

    names.update({host: partial(fail, times) for host, times in attempts.items()})
    server = make_inline_server().start()
    links = [server.connect(host, 1, reconnect=True) for host in attempts]
    wait_until(lambda: all(len(times) >= 4 for times in attempts.values()))
    for link in links:
        link.close()

    gaps = [[after - before for before, after in itertools.pairwise(times)] for times in attempts.values()]
    assert all(first >= 0.049 and second >= 0.099 and third >= 0.199 for first, second, third, *_ in gaps)
    totals = [sum(each[:3]) for each in gaps]
    assert max(totals) - min(totals) > 0.01
    assert all(link.closed for link in links)


def test_each_of_a_names_addresses_is_tried_and_an_unknown_name_fails(make_server, names, unused_port):
    server = make_server().start()
    names["two.test"] = [unused_port.getsockname(), server.addresses[0]]
    good, bad = server.connect("two.test", 1, timeout=5), server.connect("unknown.test", 1)
    assert wait_until(lambda: good.connection).peer == server.addresses[0]
    assert isinstance(wait_until(lambda: bad.error), socket.gaierror)
    good.close()


def test_a_stuck_resolver_blocks_neither_handlers_nor_other_links_nor_the_stop(make_server, names):
    release, returned = threading.Event(), threading.Event()
    names["stuck.test"] = lambda: (release.wait(PATIENCE), returned.set(), [])[-1]
    server = make_server().echo(1)
    links = []
    server.on(2)(lambda conn, message: links.append(server.connect("stuck.test", 1, timeout=0.03)))
    try:
        peer = server.peer()
        peer.sendall(frame(2))
        peer.ping()
        names["fine.test"] = server.addresses
        fine = server.connect("fine.test", 1)
        wait_until(lambda: fine.connection).close()
        assert isinstance(wait_until(lambda: links[0].error), TimeoutError)
        server.finish()
        assert not returned.is_set()
    finally:
        release.set()


@linux_only
def test_an_unanswered_connect_times_out_and_does_not_delay_a_stop(make_server, unused_port, closing):
    unused_port.listen(0)
    address = unused_port.getsockname()
    closing(socket.create_connection(address))  # with the backlog full, further SYNs are dropped
    server = make_server().start()
    patient, hasty = server.connect(*address), server.connect(*address, timeout=0.03)
    assert "timed out after 0.03 s" in str(wait_until(lambda: hasty.error))
    assert not patient.closed
    server.join()
    assert (patient.closed, patient.connection) == (True, None)


def test_a_link_has_its_own_heartbeat_and_idle_timeout(make_server, unused_port):
    unused_port.listen()
    router, events = recorder()
    server = make_server().start()
    server.connect(
        *unused_port.getsockname(), framing=RAW, router=router, heartbeat=(0.01, b"!"), idle_timeout=0.2
    )
    with unused_port.accept()[0] as silent:
        silent.settimeout(PATIENCE)
        assert set(b"".join(iter(lambda: silent.recv(100), b""))) == set(b"!")
    wait_until(lambda: events == ["connect", "idle"])


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_two_servers_flood_each_other_without_deadlock(make_server, server_context, client_context, secure):
    limits = Limits(output_high_water=16 * KIB, input_high_water=16 * KIB)
    body, count = pattern(32 * KIB), BACKLOG // (32 * KIB)
    servers, answers = [make_server(limits=limits) for _ in range(2)], []

    def flood(conn):
        for _ in range(count):
            conn.send(body, id=1)

    for server in servers:
        server.on_connect(flood)
        server.on(1)(lambda conn, message: conn.send(message.body, id=2))
        server.on(2)(lambda conn, message: answers.append(message.body == body))
        server.listen(0, ssl=server_context if secure else None)
        server.start()
    link = servers[0].connect(*servers[1].addresses[0], ssl=client_context if secure else None)
    wait_until(lambda: len(answers) == 2 * count, timeout=30)
    assert all(answers)
    link.close()


@pytest.mark.parametrize("mode", ["strand", *ASYNC_MODES])  # where a handler may wait for another
def test_a_gateway_answers_through_its_link_while_it_stops(make_server_in, mode):
    upstream, gateway, router = make_server_in("inline"), make_server_in(mode), Router()
    held, answers = queue.SimpleQueue(), queue.SimpleQueue()
    upstream.on(1)(lambda conn, message: held.put((conn, message.body.upper())))
    router.on(1)(lambda conn, message: answers.put(message.body))
    link = gateway.connect(*upstream.start().addresses[0], router=router, reconnect=True)

    def ask(conn, message):
        link.connection.send(message.body, id=1)
        conn.reply(message, answers.get(timeout=PATIENCE))

    async def ask_async(conn, message):
        await asyncio.to_thread(ask, conn, message)

    gateway.on(1)(ask_async if mode in ASYNC_MODES else ask)
    peer = gateway.peer()
    wait_until(lambda: link.connection)
    peer.sendall(frame(1, b"one") + frame(1, b"two"))
    wait_until(held.qsize)
    gateway.stop()
    wait_until(lambda: link.closed)  # to reconnects: the stop has begun
    for _ in range(2):
        conn, answer = held.get(timeout=PATIENCE)
        conn.send(answer, id=1)
    assert peer.read_to_eof() == frame(1, b"ONE") + frame(1, b"TWO")


def test_what_a_gateway_forwards_during_a_stop_reaches_the_far_end(make_server):
    upstream, gateway = make_server(WIDE), make_server(WIDE)
    arrived = []
    upstream.on(1)(lambda conn, message: arrived.append(message.body))
    link = gateway.connect(*upstream.start().addresses[0], router=Router())
    gateway.on(1)(lambda conn, message: link.connection.send(message.body * 1000, id=1))
    peer = gateway.peer()
    wait_until(lambda: link.connection)
    bodies = [b"%04d" % number for number in range(500)]
    peer.sendall(b"".join(wide_frame(1, body) for body in bodies))
    gateway.finish()

    assert upstream.reason(wait_until(lambda: upstream.connections)[0]) == "peer"
    assert arrived == [body * 1000 for body in bodies]


def test_a_tls_link_verifies_by_default(make_server, server_context, client_context):
    server = make_server()
    server.listen(0, ssl=server_context)
    address = server.start().addresses[0]
    router, events = recorder()
    untrusted = server.connect(*address, router=router, ssl=True)
    misnamed = server.connect(*address, router=router, ssl=client_context, server_hostname="other.test")
    for link in (untrusted, misnamed):
        assert isinstance(wait_until(lambda link=link: link.error), ssl.SSLCertVerificationError)
    wait_until(lambda: server.stats().refused == 2)
    assert events == server.connections == []


def test_a_tls_link_sends_sni_alpn_and_its_certificate(
    make_server, authority, server_context, client_context
):
    asked_for = []
    server_context.sni_callback = lambda tls, name, context: asked_for.append(name)
    server_context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(server_context)
    authority.issue_cert("gateway.test").configure_cert(client_context)
    for context in (server_context, client_context):
        context.set_alpn_protocols(["chat/1"])
    server = make_server(WIDE).echo()
    server.listen(0, ssl=server_context)
    router, events = recorder()
    router.on_connect(lambda conn: conn.send(pattern(MIB), id=1))
    address = server.start().addresses[0]
    link = server.connect(*address, router=router, ssl=client_context, server_hostname="localhost")

    wait_until(lambda: events == ["connect", pattern(MIB)])
    (far_end,) = server.connections
    assert (asked_for, link.connection.tls.alpn) == (["localhost"], "chat/1")
    assert far_end.tls.certificate["subjectAltName"] == (("DNS", "gateway.test"),)
    link.close()
    assert server.reason(far_end) == "peer"


def test_a_tls_link_gives_up_on_a_silent_server(make_server, unused_port, client_context):
    unused_port.listen()
    server = make_server(limits=Limits(handshake_timeout=0.03)).start()
    link = server.connect(*unused_port.getsockname(), ssl=client_context)
    assert "handshake_timeout" in str(wait_until(lambda: link.error))


def test_a_links_own_timeout_covers_its_handshake(make_server, unused_port, client_context):
    unused_port.listen()
    link = make_server().start().connect(*unused_port.getsockname(), ssl=client_context, timeout=0.1)
    assert "0.1 s" in str(wait_until(lambda: link.error))


@posix_only
def test_a_link_reaches_a_unix_socket(make_server, socket_path):
    server = make_server().echo()
    server.listen(path=socket_path)
    router, events = recorder()
    link = server.start().connect(path=socket_path, router=router)
    conn = wait_until(lambda: link.connection)
    conn.send(b"hello", id=1)
    wait_until(lambda: events == ["connect", b"hello"])
    assert conn.peer == socket_path
    link.close()


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        (("127.0.0.1",), {}, "port"),
        (("127.0.0.1", 70_000), {}, "65535"),
        ((None, 1), {}, "host"),
        (("127.0.0.1", 1), {"path": "x"}, "not both"),
        (("127.0.0.1", 1), {"timeout": 0}, "timeout"),
        (("127.0.0.1", 1), {"idle_timeout": -1}, "idle_timeout"),
        (("127.0.0.1", 1), {"router": print}, "Router"),
    ],
)
def test_bad_link_options_are_refused_at_once(args, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Server().connect(*args, **options)


def test_a_stopped_server_is_collected_though_its_handlers_kept_a_links_connection():
    def run():
        server, kept = Server(), []
        server.on_connect(lambda conn: kept.append((server, conn)))
        server.listen(0)
        with server:
            server.connect(*server.addresses[0])
            wait_until(lambda: len(kept) == 2)
        return weakref.ref(server)

    stopped = run()
    wait_until(lambda: gc.collect() >= 0 and stopped() is None)


def test_a_link_made_beforehand_is_dialled_in_every_run_until_it_is_closed(make_server):
    upstream, server = make_server().start(), make_server()
    (router, events), (other_router, other_events) = recorder(), recorder()
    link = server.connect(*upstream.addresses[0], router=router)
    server.on_start(lambda: server.connect(*upstream.addresses[0], router=other_router))
    for runs in (1, 2):
        server.start()
        wait_until(lambda runs=runs: events[2 * runs - 2 :] == other_events[2 * runs - 2 :] == ["connect"])
        assert not link.closed
        server.finish()
        assert link.closed
    link.close()
    server.start()
    wait_until(lambda: other_events[4:] == ["connect"])
    server.finish()
    assert (events, other_events) == (["connect", "shutdown"] * 2, ["connect", "shutdown"] * 3)


def test_an_async_link_made_beforehand_outlasts_a_failed_start_and_a_stop(make_inline_server):
    upstream, server = make_inline_server().start(), make_inline_server()
    router, connected, divisors = Router(), queue.SimpleQueue(), [1, 1, 0]

    @router.on_connect
    async def joined(conn):
        connected.put(conn)

    link = server.connect(*upstream.addresses[0], router=router)
    server.on_start(lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        server.start()
    assert link.closed
    for _ in range(2):
        with server:
            assert connected.get(timeout=PATIENCE) is link.connection


def test_closing_a_link_ends_its_tls_handshake(make_server, unused_port, client_context, caplog):
    unused_port.listen()
    unused_port.settimeout(PATIENCE)
    server = make_server().echo()
    bystander = server.peer()
    for _ in range(2):  # one on each loop
        link = server.connect(*unused_port.getsockname(), ssl=client_context)
        with unused_port.accept()[0] as silent:
            silent.settimeout(PATIENCE)
            assert silent.recv(64 * KIB)
            link.close()
            assert is_hung_up(silent)
    bystander.ping()
    server.finish()
    assert caplog.messages == []
