"""TLS on listeners."""

import socket
import ssl
import subprocess
import time

import pytest
from feature_support import BACKLOG, SMALL_WINDOW, WIDE, is_hung_up, logged, pattern, program, wide_frame
from support import MIB, PATIENCE, frame, wait_until

from fastreactor import Limits, Server
from fastreactor.framing import Lines

both_versions = pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])


@pytest.fixture
def make_tls_server(make_server, server_context):
    def make(*args, **options):
        server = make_server(*args, **options)
        server.listen(0, ssl=server_context)
        return server

    return make


def only_connection(server):
    (conn,) = wait_until(lambda: server.connections)
    return conn


@both_versions
def test_sni_alpn_and_client_certificates(
    make_tls_server, tls_peer, authority, server_context, client_context, version
):
    other = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("other.test").configure_cert(other)
    for context in (server_context, other):
        context.set_alpn_protocols(["chat/2", "chat/1"])
        context.verify_mode = ssl.CERT_REQUIRED
        authority.configure_trust(context)
    server_context.sni_callback = lambda tls, name, _: setattr(tls, "context", {"other.test": other}[name])
    client_context.maximum_version = ssl.TLSVersion[version]
    client_context.set_alpn_protocols(["chat/1"])
    authority.issue_cert("alice.test").configure_cert(client_context)
    server = make_tls_server().echo()

    tls_peer(server, hostname="other.test").ping()
    info = only_connection(server).tls
    assert (info.version, info.alpn) == (version.replace("_", "."), "chat/1")
    assert info.certificate["subjectAltName"] == (("DNS", "alice.test"),)
    assert info.cipher


@both_versions
def test_a_client_without_a_certificate_is_told_why_and_reaches_no_handler(
    make_tls_server, tls_peer, server_context, client_context, version, caplog
):
    server_context.verify_mode = ssl.CERT_REQUIRED
    client_context.maximum_version = ssl.TLSVersion[version]
    server = make_tls_server().echo()
    with pytest.raises(ssl.SSLError, match="ALERT"):
        tls_peer(server).ping()
    assert "certificate" in logged(caplog, "during its handshake")
    assert (server.connections, server.stats().refused) == ([], 1)


def test_unfinished_handshakes_are_refused_and_health_checks_are_not_logged(make_tls_server, caplog):
    server = make_tls_server(limits=Limits(handshake_timeout=0.2))
    server.peer().close()
    silent, halting, plaintext = server.peer(), server.peer(), server.peer()
    halting.sendall(b"\x16\x03\x01\x02\x00\x01")
    plaintext.sendall(b"GET / HTTP/1.1\r\n\r\n")

    assert is_hung_up(silent) and is_hung_up(halting)
    wait_until(lambda: len(caplog.messages) == 3)
    assert sum("handshake_timeout (0.2 s)" in message for message in caplog.messages) == 2
    logged(caplog, "HTTP_REQUEST")
    assert (server.connections, server.stats().refused) == ([], 3)


def test_frames_are_the_same_however_records_and_segments_are_cut(make_tls_server, tls_peer):
    server = make_tls_server().echo()
    peer = tls_peer(server)
    data = b"".join(frame(1, pattern(size)) for size in (0, 1, 20, 16_380, 16_384, 40_000))
    sealed = b"".join(peer.seal(data[at : at + 1]) for at in range(30)) + peer.seal(data[30:])
    for at in range(0, len(sealed), 997):
        peer.send_raw(sealed[at : at + 997])
        wait_until(lambda at=at: server.stats().bytes_in > at)
    peer.expect(data)


def test_bulk_goes_both_ways_at_once(make_tls_server, tls_peer):
    peer = tls_peer(make_tls_server(WIDE).echo())
    data = wide_frame(1, pattern(3 * MIB)) + wide_frame(2, pattern(500)) * 4000
    peer.send_in_background(data)
    peer.expect(data)


def test_close_delivers_a_backlog_then_close_notify_then_fin(make_tls_server, tls_peer):
    server = make_tls_server()
    peer = tls_peer(server, **SMALL_WINDOW)
    conn = only_connection(server)
    conn.write(pattern(BACKLOG))
    conn.close()
    peer.sendall(frame(1, b"still talking"))
    peer.expect(pattern(BACKLOG))
    assert peer.read_to_eof() == b""
    assert socket.socket.recv(peer, 1) == b""


@both_versions
@pytest.mark.parametrize("ending", ["close_notify", "fin"])
def test_a_half_closed_peer_gets_every_reply(make_tls_server, tls_peer, client_context, version, ending):
    client_context.maximum_version = ssl.TLSVersion[version]
    server = make_tls_server().echo()
    peer = tls_peer(server)
    requests = frame(1, b"request") * 100
    peer.sendall(requests)
    peer.send_close_notify() if ending == "close_notify" else peer.shutdown(socket.SHUT_WR)
    assert peer.read_to_eof() == requests
    assert server.reason(only_connection(server)) == "peer"


def test_a_bad_record_closes_that_connection_after_the_messages_before_it(make_tls_server, tls_peer, caplog):
    server = make_tls_server()
    handled = []
    server.echo(1)

    @server.on(2)
    def answer_slowly(conn, message):
        handled.append(message.body)
        conn.reply(message, b"")  # which TLS can no longer send
        time.sleep(0.001)

    peer = tls_peer(server)
    conn = only_connection(server)
    bystander = tls_peer(server)
    good, bad = peer.seal(frame(2, b"good") * 20), bytearray(peer.seal(frame(2, b"forged")))
    bad[-1] ^= 1
    peer.send_raw(good + bad)

    assert server.reason(conn) == "tls_error"
    assert handled == [b"good"] * 20
    assert "[SSL" in logged(caplog, "closed as tls_error")
    with pytest.raises(ssl.SSLError, match="ALERT_BAD_RECORD_MAC"):
        peer.read_to_eof()
    bystander.ping()


def test_eof_inside_a_record_is_not_a_clean_close(make_tls_server, tls_peer, caplog):
    server = make_tls_server().echo()
    peer = tls_peer(server)
    peer.send_raw(peer.seal(frame(1, b"whole")) + peer.seal(frame(1, b"cut short"))[:-3])
    peer.shutdown(socket.SHUT_WR)
    peer.expect(frame(1, b"whole"))
    assert server.reason(only_connection(server)) == "tls_error"
    logged(caplog, "inside a record")


def test_a_stop_answers_what_had_arrived_and_drops_unfinished_handshakes(make_tls_server, tls_peer, caplog):
    server = make_tls_server().echo()
    server.on_stopping(lambda: server.broadcast(b"bye", id=2))
    peer, unfinished = tls_peer(server), server.peer()
    requests = frame(1, b"request") * 500
    peer.sendall(requests)
    server.stop()

    assert peer.read_to_eof() == requests + frame(2, b"bye")
    assert is_hung_up(unfinished)
    peer.send_close_notify()
    peer.close()
    server.finish()
    assert list(server.reasons.values()) == ["shutdown"]
    assert caplog.messages == []


@pytest.mark.parametrize("mode", ["inline", "queue"])
def test_input_that_a_stop_drops_is_logged(make_tls_server, tls_peer, caplog):
    server = make_tls_server().echo()
    peer = tls_peer(server)
    peer.ping()
    server.on_stopping(lambda: peer.sendall(frame(1, b"too late")))
    server.stop()
    assert peer.read_to_eof() == b""
    peer.close()
    logged(caplog, "lost 12 bytes of input")


def test_groups_heartbeats_and_idleness_work_inside_tls(make_tls_server, tls_peer):
    server = make_tls_server(heartbeat=(0.01, frame(0)))
    peers = [tls_peer(server) for _ in range(4)]
    wait_until(lambda: len(server.connections) == 4)
    server.broadcast(pattern(50_000), id=1)
    for peer in peers:
        while (message := peer.read_frame()) == (0, b""):
            pass
        assert (message, peer.read_frame()) == ((1, pattern(50_000)), (0, b""))
    for conn in server.connections:
        conn.idle_timeout = 0.03
    assert {server.reason(conn) for conn in server.connections} == {"idle"}


def test_on_drain_follows_sends_and_not_the_handshake(make_tls_server, tls_peer):
    server = make_tls_server()
    events = []
    server.on_drain(lambda conn: events.append("drained"))
    server.on(1)(lambda conn, message: events.append("message"))
    peer = tls_peer(server)
    conn = only_connection(server)
    for count in (1, 2):  # by the second, the session tickets have long been written
        peer.sendall(frame(1))
        wait_until(lambda count=count: events.count("message") == count)
    assert "drained" not in events

    conn.write(pattern(MIB))
    peer.expect(pattern(MIB))
    wait_until(lambda: events[2:] == ["drained"])


def test_a_slow_consumer_inside_tls_is_dropped_and_frees_its_memory(make_tls_server, tls_peer):
    server = make_tls_server(limits=Limits(write_timeout=0.05))
    tls_peer(server, **SMALL_WINDOW)
    conn = only_connection(server)
    conn.write(bytes(BACKLOG))
    assert server.reason(conn) == "slow_consumer"
    wait_until(lambda: server.stats().output_bytes == 0)


@pytest.mark.parametrize("mode", ["inline", "strand", "async"])
@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_openssl_s_client_verifies_talks_and_sees_close_notify(
    make_tls_server, authority, server_context, tmp_path, version
):
    server_context.set_alpn_protocols(["chat/1"])
    server_context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(server_context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("alice.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "alice.pem")
    server = make_tls_server(Lines())

    @server.on_message
    def answer(conn, message):
        conn.send(b"%s over %s" % (message.body, conn.tls.alpn.encode()))
        conn.close()

    command = [program("openssl"), "s_client", "-connect", "{}:{}".format(*server.start().addresses[0])]
    command += [version, "-CAfile", "ca.pem", "-cert", "alice.pem", "-servername", "localhost"]
    command += ["-verify_return_error", "-alpn", "chat/1", "-ign_eof"]
    result = subprocess.run(command, input=b"hello\n", capture_output=True, cwd=tmp_path, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    assert b"hello over chat/1\n" in result.stdout
    assert b"closed" in result.stdout.splitlines()  # its word for close_notify


def test_a_context_for_the_wrong_end_is_refused_with_advice(client_context, server_context):
    with pytest.raises(ValueError, match="CLIENT_AUTH"):
        Server().listen(0, ssl=client_context)
    with pytest.raises(ValueError, match="other end"):
        Server().connect("127.0.0.1", 1, ssl=server_context)
    with pytest.raises(TypeError, match="SSLContext"):
        Server().listen(0, ssl=True)
