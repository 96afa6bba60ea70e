"""Listening on a path, and on a socket that somebody else made."""

import os
import socket
import sys

import pytest
from feature_support import BACKLOG, pattern, posix_only
from support import Peer, frame, wait_until

from fastreactor import Limits, Server


@posix_only
def test_a_unix_listener_serves_delivers_on_close_and_removes_its_file(make_server, socket_path):
    server = make_server(limits=Limits(max_connections_per_address=1)).echo()
    server.listen(path=socket_path)
    (peer, conn), (other, _) = server.pair(), server.pair()
    assert (server.addresses, conn.local, conn.peer) == ([socket_path], socket_path, "")
    other.ping()

    conn.write(pattern(BACKLOG // 8))
    conn.close()
    peer.sendall(b"still talking")
    assert peer.read_to_eof() == pattern(BACKLOG // 8)
    server.finish()
    assert not os.path.exists(socket_path)


@posix_only
def test_a_dead_servers_socket_file_is_replaced_but_a_live_ones_is_not(make_inline_server, socket_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(socket_path)
    server, rival = make_inline_server().echo(), make_inline_server()
    for each in (server, rival):
        each.listen(path=socket_path)
    server.start()
    with pytest.raises(OSError, match=r"cannot listen on .*socket"):
        rival.start()
    server.peer().ping()


@posix_only
def test_an_ordinary_file_is_never_replaced(make_inline_server, socket_path):
    with open(socket_path, "w") as file:
        file.write("precious")
    server = make_inline_server()
    server.listen(path=socket_path)
    with pytest.raises(OSError, match="cannot listen"):
        server.start()
    assert os.path.getsize(socket_path) == len("precious")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract socket names")
@pytest.mark.parametrize("inherited", [False, True])
def test_an_abstract_name_is_reported_so_that_a_client_can_use_it(make_inline_server, closing, inherited):
    name, server = f"\0fastreactor-test-{os.getpid()}", make_inline_server().echo()
    if inherited:
        server.listen(sock=closing(socket.create_server(name, family=socket.AF_UNIX)))
    else:
        server.listen(path=name)
    assert server.start().addresses == [name]
    server.peer().ping()


def test_an_inherited_socket_keeps_its_queue_across_a_restart(make_server, closing):
    sock = closing(socket.create_server(("127.0.0.1", 0)))
    server = make_server().echo()
    server.listen(sock=sock)
    for _ in range(2):
        with Peer(sock.getsockname()) as early:
            early.sendall(frame(1, b"before the start"))
            assert server.start().addresses == [sock.getsockname()]
            early.expect(frame(1, b"before the start"))
        server.join()
    assert len({conn.id for conn in server.connections}) == 2


def test_an_ipv6_listener_reports_both_addresses(make_inline_server, closing):
    try:
        sock = closing(socket.create_server(("::1", 0), family=socket.AF_INET6))
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = make_inline_server()
    server.listen(sock=sock)
    peer, conn = server.pair()
    assert (conn.peer, conn.local) == (peer.getsockname()[:2], sock.getsockname()[:2])


def test_a_listener_may_be_added_while_serving(make_server, closing):
    server = make_server().echo().start()
    server.listen(sock=closing(socket.create_server(("127.0.0.1", 0))))
    server.peer(1).ping()
    assert wait_until(lambda: server.connections)[0].local == server.addresses[1]


def test_only_a_stream_socket_is_taken():
    with socket.socket(type=socket.SOCK_DGRAM) as sock, pytest.raises(ValueError, match="stream"):
        Server().listen(sock=sock)
    with pytest.raises(TypeError, match="a socket"):
        Server().listen(sock=3)
