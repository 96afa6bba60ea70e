"""Framings on a live server: replies, switching, and bad frames."""

import queue
import random

import pytest
from random_framings import choose, random_description, random_stream
from support import PATIENCE, frame

from fastreactor import CloseReason
from fastreactor.framing import (
    LENGTH_U32,
    MODBUS,
    RAW,
    TLV,
    Bits,
    Bytes,
    Duplex,
    Framer,
    FramingError,
    Header,
    Int,
    Length,
    Lines,
    Message,
)

TAGGED = Header(Int("id", 1), Int("tag", 2, echo=True), Int("hops", 1, default=0), Length(1))
TRACED = Header(Length("varint"), Bytes("trace", 30, echo=True), Bits(id=4, lane=2, hops=2, echo=("lane",)))
WIDER = Header(
    Length(1), Int("tag", 4, signed=True), Int("hops", 1, default=0), Int("id", 2), byteorder="little"
)
ANONYMOUS = Header(Length(1), Int("tag", 2))
IN_PYTHON = Framer(
    measure=lambda data, _: 3,
    unpack=lambda frame: Message(frame[2:], id=frame[0], tag=frame[1]),
    pack=lambda body, id, tag: bytes([id, tag]) + body,
    echo_fields=["tag"],
)
TRACE = {"trace": bytes(range(30)), "lane": 2}

# What is received, what is sent, the request's fields, and those of them that the reply must have.
REPLIES = {
    "same": (TAGGED, TAGGED, {"id": 1, "tag": 513, "hops": 3}, {"id": 1, "tag": 513}),
    "long header": (TRACED, TRACED, {"id": 9, "hops": 3} | TRACE, {"id": 9} | TRACE),
    "other widths": (TAGGED, WIDER, {"id": 1, "tag": 513, "hops": 3}, {"id": 1, "tag": 513}),
    "echo on the way out": (WIDER, TAGGED, {"id": 1, "tag": 513, "hops": 3}, {"id": 1, "tag": 513}),
    "no id on the way out": (TAGGED, ANONYMOUS, {"id": 1, "tag": 513}, {"tag": 513}),
    "to lines": (TAGGED, Lines(), {"id": 1, "tag": 513}, {}),
    "python": (IN_PYTHON, IN_PYTHON, {"id": 1, "tag": 7}, {"id": 1, "tag": 7}),
    "from python": (IN_PYTHON, ANONYMOUS, {"id": 1, "tag": 7}, {"tag": 7}),
    "to python": (TAGGED, IN_PYTHON, {"id": 1, "tag": 7, "hops": 3}, {"id": 1, "tag": 7}),
}


@pytest.mark.parametrize("switch", [False, True], ids=["duplex", "switched"])
def test_a_reply_copies_the_id_and_echo_fields_by_name(make_inline_server, switch):
    server = make_inline_server()
    for receive, send, _, _ in REPLIES.values():
        server.listen(0, framing=receive if switch else Duplex(receive=receive, send=send))

    @server.on_message
    def answer(conn, message):
        if switch:
            conn.framing = send
        conn.reply(message, b"!")

    for index, (receive, send, asked, copied) in enumerate(REPLIES.values()):
        peer = server.peer(index)
        peer.sendall(receive.encode(b"?", **asked))
        peer.expect(send.encode(b"!", **copied))


@pytest.mark.parametrize("send", [TAGGED, WIDER], ids=["same", "other"])
def test_a_reply_takes_given_values_over_copied_ones(make_inline_server, send):
    server = make_inline_server(Duplex(receive=TAGGED, send=send))
    server.on_message(lambda conn, message: conn.reply(message, b"!", 2, tag=4))
    peer = server.peer()
    peer.sendall(TAGGED.encode(b"?", id=255, tag=0xFFFF))
    peer.expect(send.encode(b"!", id=2, tag=4))


def test_a_copied_value_that_does_not_fit_is_refused_with_nothing_sent(make_inline_server):
    server = make_inline_server(Duplex(receive=WIDER, send=TAGGED))

    @server.on_message
    def answer(conn, message):
        with pytest.raises(FramingError, match="tag is -1"):
            conn.reply(message, b"never")
        conn.reply(message, b"!", tag=0)

    peer = server.peer()
    peer.sendall(WIDER.encode(b"?", id=1, tag=-1))
    peer.expect(TAGGED.encode(b"!", id=1, tag=0))


def test_the_framing_switches_between_frames_of_one_read(make_server):
    later = iter([TLV, IN_PYTHON, MODBUS, RAW, RAW])
    server = make_server(Lines())

    @server.on_message
    def answer_and_switch(conn, message):
        conn.reply(message, message.body)
        conn.framing = next(later)

    stream = b"go\n" + frame(1, b"\n") + b"\1\2x" + MODBUS.encode(b"m", 3, transaction=4, unit=5) + b"r"
    peer = server.peer()
    peer.sendall(stream)
    peer.expect(stream)


def test_messages_that_a_handler_keeps_never_change(make_server):
    server, messages, bodies = make_server(), [], []
    server.on(1)(lambda conn, message: messages.append(message))
    server.on(2)(lambda conn, message: bodies.append(message.body))
    sent = [b"%03d" % number for number in range(100)]
    peer = server.echo(3).peer()
    peer.sendall(b"".join(frame(id, body) for body in sent for id in (1, 2)) + frame(3, b"end"))
    peer.expect(frame(3, b"end"))
    assert [message.body for message in messages] == bodies == sent


def test_a_bad_frame_closes_its_connection_after_the_earlier_replies(make_server, caplog):
    server = make_server(LENGTH_U32).echo()
    peer, conn = server.pair()
    peer.sendall(LENGTH_U32.encode(b"good") + b"GET / HTTP/1.1\r\n\r\n")
    assert peer.read_to_eof() == LENGTH_U32.encode(b"good")
    peer.close()
    assert server.reason(conn) == CloseReason.bad_frame
    assert f":{conn.peer[1]} declared a frame of 1,195,725,860 bytes" in caplog.text
    assert "looks like HTTP" in caplog.text


def outcome_of(call, *args, **fields):
    try:
        return call(*args, **fields)
    except (FramingError, TypeError) as error:
        return repr(error)


def calls_like(pick, body, values):
    """Good and bad arguments for `send`."""
    name = choose(pick, *values, "id", "unknown")
    others = {other: value for other, value in values.items() if other != "id"}
    yield from [((body,), values), ((body, values.get("id")), others), ((body, 1), values), ((body,), {})]
    yield from [((body,), values | {name: odd}) for odd in (None, True, -1, 255, 1 << 63, 1 << 70, b"x")]
    yield from [((body * 3,), values), ((bytearray(body),), values), (("text",), values), ((), values)]


def test_frames_in_a_burst_are_those_that_encode_makes(make_inline_server):
    # Only the first frame of a burst takes the path that `encode` does.
    server, pick, sent = make_inline_server(), random.Random(1).randint, queue.SimpleQueue()
    peer, conn = server.pair()

    def send_burst(framing, messages):
        conn.framing, outcomes = framing, []
        for body, values in messages:
            request = next(framing.decoder().feed(framing.encode(body, **values)))
            echoed = {name: values[name] for name in (*framing.echo_fields, "id") if name in values}
            for args, fields in calls_like(pick, body, values):
                expected = outcome_of(framing.encode, *args, **fields)
                outcomes.append((expected, outcome_of(conn.send, *args, **fields)))
            expected = outcome_of(framing.encode, body[::-1], **echoed)
            outcomes.append((expected, outcome_of(conn.reply, request, body[::-1])))
        sent.put(outcomes)

    for _ in range(400):
        description = random_description(pick)
        if isinstance(framing := outcome_of(description.build), str):
            continue
        server.call_soon(send_burst, framing, random_stream(pick, description, framing)[0])
        outcomes = sent.get(timeout=PATIENCE)
        for expected, outcome in outcomes:
            assert outcome == (True if isinstance(expected, bytes) else expected), framing
        peer.expect(b"".join(expected for expected, outcome in outcomes if outcome is True))
