"""What `connect` and `connect_async` both promise of sending, receiving and closing."""

import asyncio
import math
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from threading import Event

import pytest
from awaited import Awaited
from scripted_server import PATIENCE, echo, read_exactly, read_to_end, scripted_server

from fastreactor.client import ConnectionClosed, connect_async
from fastreactor.client.pipe import Pipe
from fastreactor.framing import (
    LENGTH_U32,
    MODBUS,
    TLV,
    FramingError,
    Lines,
)

LARGE = bytes(range(256)) * 60_000  # More than the kernel's buffers hold.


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
