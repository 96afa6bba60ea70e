"""The PROXY protocol on listeners, by hand and behind haproxy."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from feature_support import TlsPeer, is_hung_up, is_refused, logged, pattern, posix_only, program
from support import Peer, frame, wait_until

from fastreactor import Limits

PEER, LOCAL = ("192.0.2.1", 4000), ("192.0.2.2", 443)
V1 = b"PROXY TCP4 192.0.2.1 192.0.2.2 4000 443\r\n"
V2_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
V2 = V2_SIGNATURE + bytes.fromhex("21 11 000c c0000201 c0000202 0fa0 01bb")
both_headers = pytest.mark.parametrize("header", [V1, V2], ids=["v1", "v2"])


@both_headers
def test_the_header_gives_the_addresses_however_it_is_cut(make_server, header):
    server = make_server().echo()
    server.listen(0, proxy_protocol=True)
    data = header + frame(1, b"first")
    for cut in (0, 1, 12, len(header) - 1, len(header), len(header) + 1):
        peer, before = server.peer(), server.stats().bytes_in
        peer.sendall(data[:cut])
        wait_until(lambda wanted=before + cut: server.stats().bytes_in == wanted)
        peer.sendall(data[cut:])
        peer.expect(frame(1, b"first"))
    assert [(conn.peer, conn.local) for conn in server.connections] == [(PEER, LOCAL)] * 6


@both_headers
def test_tls_follows_the_header(make_server, tls_peer, server_context, header):
    server = make_server().echo()
    server.listen(0, ssl=server_context, proxy_protocol=True)
    tls_peer(server, preamble=header).ping()
    (conn,) = server.connections
    assert (conn.peer, conn.tls.version) == (PEER, "TLSv1.3")


def test_a_header_without_addresses_keeps_the_sockets_own(make_server):
    server = make_server().echo()
    server.listen(0, proxy_protocol=True)
    for header in (b"PROXY UNKNOWN\r\n", V2_SIGNATURE + b"\x20\0\0\0"):
        peer = server.peer()
        peer.sendall(header)
        peer.ping()
        assert server.connections[-1].peer == peer.getsockname()


def test_only_listeners_that_ask_believe_a_header(make_server):
    server = make_server().echo()
    server.listen(0)
    server.listen(0, proxy_protocol=True)
    peer, conn = server.pair(0)
    peer.sendall(V1)
    wait_until(lambda: server.stats().partial_bytes)
    assert conn.peer == peer.getsockname()


def test_a_missing_or_late_header_is_refused_before_any_handler(make_server, caplog):
    server = make_server(limits=Limits(handshake_timeout=0.2)).echo()
    server.listen(0, proxy_protocol=True)
    late = server.peer()
    late.sendall(V1[:-1])
    assert is_refused(server, frame(1, b"\n\x1b[2J"))
    assert is_hung_up(late)
    assert logged(caplog, "expected a PROXY protocol header").isprintable()
    logged(caplog, "handshake_timeout")
    assert (server.connections, server.stats().refused) == ([], 2)


def test_the_limit_for_an_address_counts_the_clients_and_not_the_proxy(make_server, caplog):
    server = make_server(limits=Limits(max_connections_per_address=1)).echo()
    server.listen(0, proxy_protocol=True)
    assert not is_refused(server, V1 + frame(1))
    assert not is_refused(server, V1.replace(b"2.1 ", b"2.9 ") + frame(1))
    assert is_refused(server, V2 + frame(1))
    logged(caplog, "refused 192.0.2.1:4000")


HAPROXY_SECTION = """
listen {name}
    mode tcp
    timeout connect 10s
    timeout client 30s
    timeout server 30s
    bind fd@{fd}
    server only {host}:{port} {option}
"""


@pytest.fixture
def haproxy(make_server_in, tmp_path):
    """`haproxy((address, option), ...)`: the address of a front door for each."""
    executable = program("haproxy")
    with ExitStack() as cleanup:

        def start(*backends):
            doors = [cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in backends]
            config = "global\n    maxconn 50\n    nbthread 1\n"
            for door, ((host, port), option) in zip(doors, backends, strict=True):
                fd = door.fileno()
                config += HAPROXY_SECTION.format(name=f"door{fd}", fd=fd, host=host, port=port, option=option)
            (tmp_path / "haproxy.cfg").write_text(config)
            command = [executable, "-db", "-f", tmp_path / "haproxy.cfg"]
            process = subprocess.Popen(command, pass_fds=[door.fileno() for door in doors])
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return [door.getsockname() for door in doors]

        yield start


@posix_only
def test_behind_haproxy_handlers_see_the_real_client(make_server, haproxy, server_context, client_context):
    server = make_server().echo()
    server.listen(0, proxy_protocol=True)
    server.listen(0, proxy_protocol=True, ssl=server_context)
    plain, secure = server.start().addresses
    options = "send-proxy", "send-proxy-v2", "send-proxy-v2 proxy-v2-options crc32c"
    backends = [(address, option) for address in (plain, secure) for option in options]

    for door, (address, _) in zip(haproxy(*backends), backends, strict=True):
        with Peer(door) if address == plain else TlsPeer(door, client_context) as peer:
            peer.ping(pattern(40_000))
            conn = server.connections[-1]
            assert (conn.peer, conn.local) == (peer.getsockname(), door)


@posix_only
@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2"])
def test_haproxys_health_checks_are_not_logged(make_inline_server, haproxy, option, caplog):
    server = make_inline_server()
    server.listen(0, proxy_protocol=True)
    haproxy((server.start().addresses[0], f"{option} check inter 20ms"))
    wait_until(lambda: len(server.reasons) >= 2)
    assert (caplog.messages, server.stats().refused) == ([], 0)
