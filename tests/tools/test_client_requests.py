"""How a client's request finds its answer."""

import pytest
from scripted_server import echo, read_exactly, read_to_end, scripted_server

from fastreactor.client import ConnectionClosed
from fastreactor.framing import (
    TLV,
    Bytes,
    Duplex,
    FramingError,
    Header,
    Int,
    Length,
    Lines,
)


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


def test_request_fails_at_once_when_the_server_hangs_up(talk):
    with talk(lambda sock: read_exactly(sock, 4)) as (client, _), pytest.raises(ConnectionClosed):
        client.request(b"", id=1)
