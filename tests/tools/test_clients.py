"""What `connect` and `connect_async` both promise."""

import asyncio
import enum
import inspect
import math
import os
import signal
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from threading import Event

import pytest
import trustme
from scripted_server import PATIENCE, echo, read_exactly, read_to_end, scripted_server, unused_address

from fastreactor.client import ConnectionClosed, connect, connect_async
from fastreactor.client.pipe import Pipe
from fastreactor.framing import (
    LENGTH_U32,
    MODBUS,
    TLV,
    Bytes,
    Duplex,
    FramingError,
    Header,
    Int,
    Length,
    Lines,
)

LARGE = bytes(range(256)) * 60_000  # More than the kernel's buffers hold.


class Awaited:
    """An async client that a test calls like a blocking one."""

    def __init__(self, runner, client):
        self.runner, self.client = runner, client

    def __getattr__(self, name):
        value = getattr(self.client, name)
        if inspect.iscoroutinefunction(value):
            return lambda *args, **keywords: self.runner.run(value(*args, **keywords))
        return value

    def __iter__(self):
        async def collect():
            return [message async for message in self.client]

        return iter(self.runner.run(collect()))


@pytest.fixture(params=["blocking", "asyncio", "uvloop"])
def dial(request):
    loop_factory = pytest.importorskip("uvloop").new_event_loop if request.param == "uvloop" else None

    @contextmanager
    def dial(*address, timeout=PATIENCE, **options):
        if request.param == "blocking":
            with connect(*address, timeout=timeout, **options) as client:
                yield client
            return
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            client = runner.run(connect_async(*address, timeout=timeout, **options).__aenter__())
            try:
                yield Awaited(runner, client)
            finally:
                runner.run(client.close())

    return dial


@pytest.fixture(scope="module")
def contexts():
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1", "service.example").configure_cert(server)
    authority.configure_trust(client)
    return server, client


@pytest.fixture(params=["plain", "tls"])
def talk(request, dial, contexts):
    server_context, client_context = contexts if request.param == "tls" else (None, None)

    @contextmanager
    def talk(script, **options):
        with (
            scripted_server(script, server_context) as (address, outcome),
            dial(*address, ssl=client_context, **options) as client,
        ):
            yield client, outcome

    return talk


def test_messages_come_back_in_order(talk):
    with talk(echo) as (client, _):
        client.send(b"one", id=1)
        client.send(bytearray(b"two"), 2)
        client.write(memoryview(TLV.encode(b"", id=3)))
        assert [(m.id, m.body) for m in [client.receive() for _ in range(3)]] == [
            (1, b"one"),
            (2, b"two"),
            (3, b""),
        ]
        assert client.close() and client.closed
        with pytest.raises(ConnectionClosed, match="is closed"):
            client.send(b"", id=1)


def test_event_loop_may_deliver_a_bytearray_as_it_does_on_windows(talk, monkeypatch):
    deliver = Pipe.data_received
    monkeypatch.setattr(Pipe, "data_received", lambda pipe, data: deliver(pipe, bytearray(data)))
    with talk(echo) as (client, _):
        assert client.request(b"hi", id=1).body == b"hi"


def test_input_that_cannot_be_taken_ends_an_async_client_with_that_error():
    def fail_once(_):
        pipe.on_data = take
        raise MemoryError

    with scripted_server(echo) as (address, _), asyncio.Runner() as runner:
        client = Awaited(runner, runner.run(connect_async(*address, timeout=PATIENCE).__aenter__()))
        pipe = client._pipe
        take, pipe.on_data = pipe.on_data, fail_once
        with pytest.raises(MemoryError):
            client.request(b"lost", id=1)
        with pytest.raises(ConnectionError, match="MemoryError"):
            client.request(b"next", id=1)
        assert not client.close()


def test_send_many_sends_a_message_for_each_body(talk):
    bodies = [b"one", bytearray(b"two"), memoryview(b"")]
    with talk(read_to_end, framing=MODBUS) as (client, outcome):
        client.send_many([], id=3, transaction=1, unit=1)
        client.send_many(iter(bodies), id=3, transaction=7, unit=2)
    assert outcome.result() == b"".join(MODBUS.encode(body, id=3, transaction=7, unit=2) for body in bodies)


def test_send_many_keeps_reading_while_it_writes(dial):
    bodies = [bytes([number]) * 60_000 for number in range(256)]
    with scripted_server(echo) as (address, _), dial(*address) as client:
        client.send_many(bodies, 1)
        assert [client.receive().body for _ in bodies] == bodies


def test_send_many_sends_nothing_unless_every_body_is_good(dial):
    with scripted_server(read_to_end) as (address, outcome), dial(*address) as client:
        with pytest.raises(FramingError):
            client.send_many([b"fine", bytes(70_000)], id=1)
        for one_body in b"body", b"", "text":
            with pytest.raises(TypeError, match="iterable of bodies"):
                client.send_many(one_body, id=1)
    assert outcome.result() == b""


def test_keeps_reading_while_it_writes(talk):
    with talk(echo, framing=LENGTH_U32) as (client, _):
        client.send(LARGE)
        client.send(LARGE)
        assert client.receive().body == client.receive().body == LARGE


def test_close_delivers_to_a_server_that_keeps_talking(talk):
    def script(sock):
        received = 0
        while data := sock.recv(1 << 16):  # With TLS, an end without close_notify raises.
            received += len(data)
            sock.sendall(TLV.encode(b"chatter", id=9))
        return received

    with talk(script) as (client, outcome):
        client.write(LARGE)
    assert outcome.result() == len(LARGE)


@pytest.mark.skipif(sys.platform == "win32", reason="the kernel does not tell what is unacknowledged")
def test_close_outlasts_its_time_out_while_a_slow_server_makes_progress(dial):
    def script(sock):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        received = 0
        while data := read_exactly(sock, 1 << 16):
            received += len(data)
            time.sleep(0.015)
            sock.sendall(TLV.encode(b"", id=1))
        return received

    with scripted_server(script) as (address, outcome), dial(*address) as client:
        client.write(LARGE[:2_000_000])  # The kernel takes all this at once.
        assert client.close(timeout=0.3)
    assert outcome.result() == 2_000_000


def test_replies_can_be_read_after_write_eof(talk):
    with talk(lambda sock: sock.sendall(read_to_end(sock))) as (client, _):
        client.send(b"last", id=1)
        client.write_eof()
        with pytest.raises(BrokenPipeError, match="after write_eof"):
            client.send(b"", id=1)
        assert [message.body for message in client] == [b"last"]
        with pytest.raises(ConnectionClosed, match=r"127\.0\.0\.1:\d+ closed the connection"):
            client.receive()


@pytest.mark.parametrize(
    ("tail", "cause"), [(b"\0\1\0\0\0\5\1", "inside a frame"), (b"\0\1\xff\xff\0\2\1\3", "constant")]
)
def test_unfinished_or_bad_frame_is_reported_after_the_good_ones(talk, tail, cause):
    good = MODBUS.encode(b"good", id=3, transaction=1, unit=1)
    with talk(lambda sock: (sock.recv(1), sock.sendall(good + tail)), framing=MODBUS) as (client, _):
        client.write(b"!")
        assert client.receive().body == b"good"
        with pytest.raises(FramingError, match=rf"^127\.0\.0\.1:\d+ .*{cause}"):
            list(client)


def test_time_out_inside_an_incoming_frame_loses_nothing(talk):
    def script(sock):
        sock.sendall(b"\0\1\0\5he")
        sock.recv(1)
        sock.sendall(b"llo")

    with talk(script) as (client, _):
        with pytest.raises(TimeoutError, match=r"0\.02 s waiting for a message"):
            client.receive(timeout=0.02)
        client.write(b"!")
        assert client.receive().body == b"hello"


@pytest.mark.parametrize("framing", [LENGTH_U32, Lines()], ids=["length", "lines"])
def test_unfinished_frames_of_two_clients_stay_apart(talk, framing):
    sizes = [0, 1, 700, 70_000, 3, 600_000, 5]
    bodies = [[letter * size for size in sizes] for letter in (b"a", b"b")]
    streams = [b"".join(map(framing.encode, each)) for each in bodies]
    cuts = [0, 1, 3, 11, 500, 40_000, 71_000, 400_000, len(streams[0]) - 1, None]
    received = [[], []]
    with talk(echo, framing=framing) as (first, _), talk(echo, framing=framing) as (second, _):
        for start, end in pairwise(cuts):
            for client, stream, messages in zip((first, second), streams, received, strict=True):
                client.write(stream[start:end])
                with suppress(TimeoutError):
                    messages.append(client.receive(timeout=0.001))
        for client, messages in zip((first, second), received, strict=True):
            client.write_eof()
            messages += client
    assert [[message.body for message in messages] for messages in received] == bodies


def test_time_out_inside_an_outgoing_frame_leaves_the_stream_whole(talk):
    go = Event()
    with talk(lambda sock: go.wait(PATIENCE) and read_to_end(sock), framing=LENGTH_U32) as (client, outcome):
        with pytest.raises(TimeoutError, match="room to send"):
            client.send(LARGE, timeout=0.02)
        go.set()
        client.send(b"next")
    assert outcome.result() == LENGTH_U32.encode(LARGE) + LENGTH_U32.encode(b"next")


def test_bad_time_out_is_refused_before_anything_is_sent(dial):
    with scripted_server(read_to_end) as (address, outcome), dial(*address) as client:
        calls = [
            lambda timeout: client.send(b"", id=1, timeout=timeout),
            lambda timeout: client.send_many([b""], id=1, timeout=timeout),
            lambda timeout: client.request(b"", id=1, timeout=timeout),
            lambda timeout: client.write(b"!", timeout=timeout),
            client.receive,
            client.write_eof,
            client.close,
            lambda timeout: setattr(getattr(client, "client", client), "timeout", timeout),
        ]
        for call in calls:
            for timeout, error in (
                (-1, ValueError),
                (math.nan, ValueError),
                ("5", TypeError),
                (True, TypeError),
            ):
                with pytest.raises(error, match=f"timeout must be .*, not {timeout!r}"):
                    call(timeout)
        assert client.timeout == PATIENCE
        client.write(b"still open")
    assert outcome.result() == b"still open"


def test_time_out_may_be_zero_or_infinite(dial):
    with scripted_server(echo) as (address, _), dial(*address) as client:
        getattr(client, "client", client).timeout = 0
        with pytest.raises(TimeoutError, match="after 0 s"):
            client.receive()
        assert client.request(b"hi", id=1, timeout=math.inf).body == b"hi"
        assert client.close(math.inf)


def test_close_gives_up_on_a_stuck_server_and_logs_the_loss(dial, caplog):
    go = Event()
    with scripted_server(lambda sock: go.wait(PATIENCE)) as (address, _), dial(*address) as client:
        with suppress(TimeoutError):
            client.write(LARGE, timeout=0)
        assert not client.close(timeout=0.05)
        go.set()
    assert "bytes not delivered to 127.0.0.1" in caplog.text


def test_request_keeps_other_messages_for_receive(talk):
    def script(sock):
        read_exactly(sock, 4)
        sock.sendall(b"".join(TLV.encode(body, id=id) for id, body in [(1, b"a"), (2, b"answer"), (2, b"b")]))

    with talk(script) as (client, _):
        assert client.request(b"", id=1, expect=2).body == b"answer"
        assert [message.body for message in client] == [b"a", b"b"]


def test_late_answer_goes_to_receive_and_never_to_a_later_request(talk):
    with talk(lambda sock: sock.sendall(read_exactly(sock, 10))) as (client, _):
        with pytest.raises(TimeoutError, match="an answer"):
            client.request(b"1", id=7, timeout=0.02)
        assert client.request(b"2", id=7).body == b"2"
        assert client.receive().body == b"1"


def test_request_that_could_not_be_sent_takes_no_message(dial):
    with scripted_server(echo) as (address, _), dial(*address) as client:
        client.send(b"sent", id=1)
        client.write_eof()
        with pytest.raises(BrokenPipeError):
            client.request(b"refused", id=1)
        assert [message.body for message in client] == [b"sent"]


def test_echo_fields_pick_the_answer_even_when_they_are_defaults(dial):
    framing = Header(Bytes("tag", 2, echo=True), Int("unit", 1, echo=True, default=5), Length(1))

    def script(sock):
        answer = read_exactly(sock, 5)
        sock.sendall(
            framing.encode(b"other", tag=b"ab", unit=6) + framing.encode(b"other", tag=b"xy") + answer
        )

    with scripted_server(script) as (address, _), dial(*address, framing=framing) as client:
        assert client.request(b"!", tag=bytearray(b"ab")).body == b"!"


def test_request_works_without_ids_and_with_a_framing_for_each_direction(dial):
    framing = Duplex(send=Header(Int("id", 1), Length(1)), receive=Lines())
    with scripted_server(echo) as (address, _), dial(*address, framing=framing) as client:
        assert client.request(b"hi\n", id=65).body == b"A\x03hi"
        with pytest.raises(FramingError, match="expect=2 needs"):
            client.request(b"", id=1, expect=2)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_opaque_id_may_be_any_kind_of_bytes(dial, kind):
    framing = Header(Bytes("id", 3), Length(2))
    with scripted_server(echo) as (address, _), dial(*address, framing=framing) as client:
        assert client.request(b"1", id=kind(b"abc")).body == b"1"
        assert client.request(b"2", id=b"abc", expect=kind(b"abc")).body == b"2"


def test_request_for_an_answer_that_cannot_exist_sends_nothing(dial):
    with scripted_server(read_to_end) as (address, outcome), dial(*address) as client:
        for expect in 70_000, 70_000, -1, "1":
            with pytest.raises(FramingError, match=f"no answer can match expect={expect!r}"):
                client.request(b"", id=1, expect=expect)
    assert outcome.result() == b""


def test_spare_read_buffer_goes_with_the_last_client():
    program = """if True:
        import sys
        from fastreactor.client import connect
        from fastreactor.client.cutter import Spare
        with connect(port=int(sys.argv[1])) as client:
            client.request(b"", id=1)
            assert Spare.size() > 0
        assert Spare.size() == 0
    """
    with scripted_server(echo) as (address, _):  # In a process of its own, which has no other client.
        subprocess.run([sys.executable, "-c", program, str(address[1])], check=True, timeout=PATIENCE)


def test_request_fails_at_once_when_the_server_hangs_up(talk):
    with talk(lambda sock: read_exactly(sock, 4)) as (client, _), pytest.raises(ConnectionClosed):
        client.request(b"", id=1)


def test_reset_is_an_error_and_not_an_end(dial):
    def script(sock):
        sock.recv(1)
        linger = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    with scripted_server(script) as (address, _), dial(*address) as client:
        client.write(b"!")
        with pytest.raises(ConnectionResetError, match="lost the connection to 127"):
            list(client)
        assert not client.close()


def test_what_does_not_fit_the_framing_sends_nothing(dial):
    with scripted_server(echo) as (address, _), dial(*address) as client:
        with pytest.raises(FramingError):
            client.request(bytes(70_000), id=1)
        assert client.request(b"fine", id=1).body == b"fine"


def test_unread_messages_are_bounded_and_their_loss_is_reported(dial):
    with scripted_server(echo) as (address, _), dial(*address, max_unread=100_000) as client:
        client.write(TLV.encode(bytes(1000), id=1) * 30_000)
        with pytest.raises(BufferError, match="max_unread"):
            list(client)


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="no Unix sockets")
def test_unix_socket_with_tls_checks_the_name_given(dial, contexts):
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be longer than a socket's path may be.
        path = Path(folder, "socket")
        with (
            scripted_server(echo, contexts[0], str(path)),
            dial(path=path, ssl=contexts[1], server_hostname="service.example") as client,
        ):
            assert client.request(b"hi", id=1).body == b"hi"
            assert client.ssl_object.getpeercert()["subjectAltName"]


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="no Unix sockets")
@pytest.mark.parametrize("kind", [os.fsencode, lambda path: enum.StrEnum("Paths", {"ONE": path}).ONE])
def test_path_may_be_bytes_or_a_kind_of_str(dial, kind):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "socket"))
        with scripted_server(echo, path=path), dial(path=kind(path)) as client:
            assert client.request(b"hi", id=1).body == b"hi"


def test_tls_refuses_an_unknown_authority_and_a_wrong_name(dial, contexts):
    for options in {"ssl": True}, {"ssl": contexts[1], "server_hostname": "other.example"}:
        with (
            scripted_server(echo, contexts[0]) as (address, _),
            pytest.raises(ssl.SSLCertVerificationError),
            dial(*address, **options),
        ):
            pass


@pytest.mark.parametrize("during", ["encrypt", "decrypt"])
def test_signal_handler_does_not_wait_for_the_call_that_it_interrupted(contexts, during):
    def interrupt(*_):
        with pytest.raises(RuntimeError, match="interrupted"):
            client.request(b"", 2)
        if during == "decrypt":
            assert not client.close()
        handled.append(True)

    def signal_inside(frame, event, _):  # TLS is where Python code runs while a call holds a lock.
        if event == "call" and frame.f_code.co_name == during and not handled:
            signal.raise_signal(signal.SIGINT)

    def script(sock):
        with suppress(OSError):
            echo(sock)

    handled = []
    with scripted_server(script, contexts[0]) as (address, _), connect(*address, ssl=contexts[1]) as client:
        previous = signal.signal(signal.SIGINT, interrupt)
        sys.setprofile(signal_inside)
        try:
            with suppress(ConnectionClosed):
                client.request(b"", 1)
        finally:
            sys.setprofile(None)
            signal.signal(signal.SIGINT, previous)
    assert handled


@pytest.mark.parametrize("during", ["write", "read"])
def test_an_interrupt_inside_tls_ends_the_client_rather_than_skip_a_record(contexts, during):
    def interrupt_inside(frame, event, _):
        if event == "return" and frame.f_code is getattr(ssl.SSLObject, during).__code__:
            raise KeyboardInterrupt

    def script(sock):
        with suppress(OSError):
            echo(sock)

    with scripted_server(script, contexts[0]) as (address, _), connect(*address, ssl=contexts[1]) as client:
        client.request(b"past the session tickets", 1)
        sys.setprofile(interrupt_inside)
        try:
            with pytest.raises(KeyboardInterrupt):
                client.request(b"lost", 1)
        finally:
            sys.setprofile(None)
        with pytest.raises(ConnectionError, match="interrupted inside TLS"):
            client.request(b"next", 1)


def test_silent_tls_server_times_out(dial, contexts):
    with (
        scripted_server(read_to_end) as (address, _),
        pytest.raises(TimeoutError, match="TLS handshake"),
        dial(*address, ssl=contexts[1], timeout=0.1),
    ):
        pass


def test_refused_connection_names_the_address(dial):
    host, port = unused_address()
    with pytest.raises(ConnectionRefusedError, match=f"cannot connect to {host}:{port}"), dial(host, port):
        pass


@pytest.mark.parametrize("function", [connect, connect_async])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"port": None}, "either a host and a port"),
        ({"path": "socket"}, "either a host and a port"),
        ({"host": ("127.0.0.1", 1)}, "host must be a string"),
        ({"port": "9000"}, "port must be an integer"),
        ({"port": 65536}, "port must be from"),
        ({"framing": Lines}, "framing must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"ssl": "yes"}, "ssl must be"),
        ({"server_hostname": "service.example"}, "only for TLS"),
    ],
)
def test_bad_option_is_named(function, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        function(**{"port": unused_address()[1], **options})
