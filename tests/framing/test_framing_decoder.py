"""The socket-free decoder, its messages, and `encode`'s arguments."""

import array
import copy
import enum
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastreactor.framing import (
    LENGTH_U32,
    MODBUS,
    TLV,
    VARINT,
    Bytes,
    Delimited,
    FramingError,
    Header,
    Int,
    Length,
    Lines,
    Message,
)


def frames(*bodies):
    return b"".join(TLV.encode(body, id=1000 + index) for index, body in enumerate(bodies))


def test_feed_takes_its_input_whether_or_not_it_is_iterated():
    decoder, data = TLV.decoder(), bytearray(frames(b"a", b"b"))
    decoder.feed(data)
    data.clear()
    assert next(decoder.feed(frames(b"c"))).body == b"a"
    assert decoder.buffered == 10
    assert [message.body for message in decoder.feed(b"")] == [b"b", b"c"]


def test_eof_looks_past_messages_not_yet_taken():
    decoder = TLV.decoder()
    decoder.feed(frames(b"a", b"b"))
    decoder.eof()
    decoder.feed(b"\0\1\0")
    with pytest.raises(FramingError, match="ended inside a frame, after 3 of its bytes"):
        decoder.eof()
    assert len(list(decoder)) == 2


def test_a_failed_decoder_keeps_failing_and_stops_collecting():
    decoder = LENGTH_U32.decoder()
    for data in b"GET ", LENGTH_U32.encode(b"good"):
        with pytest.raises(FramingError, match=r"^the stream declared"):
            list(decoder.feed(data))
    assert decoder.buffered == 4
    with pytest.raises(FramingError, match="make a new one"):
        decoder.framing = TLV


def test_the_framing_can_change_between_two_frames_of_one_piece():
    decoder = Lines().decoder()
    assert next(decoder.feed(b"binary\n" + frames(b"\n"))).body == b"binary"
    decoder.framing = TLV
    assert [(message.id, message.body) for message in decoder] == [(1000, b"\n")]


def test_whatever_is_kept_of_a_message_never_changes():
    bodies = [b"%03d" % number for number in range(50)]
    assert [message.body for message in TLV.decoder().feed(frames(*bodies))] == bodies
    assert [memoryview(message.body) for message in TLV.decoder().feed(frames(*bodies))] == bodies
    assert [(kept.id, kept.body) for kept in list(TLV.decoder().feed(frames(*bodies)))] == list(
        enumerate(bodies, 1000)
    )


def test_a_body_that_is_not_kept_still_hashes_as_its_own_bytes():
    bodies = [b"%03d" % number for number in range(50)]
    assert [hash(message.body) for message in TLV.decoder().feed(frames(*bodies))] == list(map(hash, bodies))


def test_a_message_reads_like_a_mapping_of_its_fields():
    (message,) = MODBUS.decoder().feed(MODBUS.encode(b"x", 3, transaction=513, unit=7))
    assert (message["id"], message["transaction"], message["".join("unit")]) == (3, 513, 7)
    assert message.fields == {"transaction": 513, "unit": 7}
    assert ("unit" in message, "id" in message, "other" in message) == (True, True, False)
    assert repr(message) == "Message(b'x', id=3, transaction=513, unit=7)"
    with pytest.raises(KeyError, match="other"):
        message["other"]


def test_a_message_of_a_framing_without_ids_has_none():
    (message,) = VARINT.decoder().feed(VARINT.encode(bytes(1000)))
    assert (message.id, "id" in message, message.fields) == (None, False, {})
    assert repr(message).endswith("... (1,000 bytes))")


def test_a_message_can_be_made_by_hand_but_not_changed():
    message = Message(bytearray(b"x"), id=2, unit=1)
    assert (type(message.body), message.id, message["unit"]) == (bytes, 2, 1)
    assert not gc.is_tracked(message)
    with pytest.raises(AttributeError):
        message.body = b"y"
    with pytest.raises(TypeError):
        message.__init__(b"y")


@pytest.mark.parametrize("body", [bytearray(b"aaaa"), memoryview(b"-aaaa")[1:], array.array("H", b"aaaa")])
def test_any_contiguous_buffer_can_be_encoded_and_fed(body):
    assert TLV.encode(body, enum.IntEnum("Kind", "FIRST").FIRST) == b"\0\1\0\4aaaa"
    assert [message.body for message in Delimited(b"aa").decoder().feed(body)] == [b"", b""]


def test_defaults_fill_in_what_is_left_out():
    framing = Header(Int("a", 2, signed=True, default=-2), Bytes("b", 2, default=b"ok"), Length(1))
    assert framing.encode(b"") == framing.encode(b"", None, a=None) == b"\xff\xfeok\0"
    assert framing.encode(b"", a=1, b=bytearray(b"no")) == b"\0\1no\0"


@pytest.mark.parametrize("framing", [LENGTH_U32, VARINT, Lines(), Delimited(b"\r\n.\r\n")], ids=repr)
def test_the_largest_frame_can_arrive_in_tiny_pieces(framing):
    # Searching or copying from the start for every piece would move terabytes.
    body = b"x" * (16 * 2**20 - 5)
    frame, decoder = framing.encode(body), framing.decoder()
    got = [message for at in range(0, len(frame), 64) for message in decoder.feed(frame[at : at + 64])]
    assert [message.body for message in got] == [body]


def test_threads_sharing_a_decoder_take_each_message_once():
    bodies = [b"%05d" % number for number in range(20_000)]
    decoder = TLV.decoder().feed(frames(*bodies))
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: [message.body for message in decoder], range(4))
        assert sorted(body for share in shares for body in share) == bodies


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_message_can_be_copied_or_pickled(duplicate):
    (message,) = MODBUS.decoder().feed(MODBUS.encode(b"body", id=3, transaction=7, unit=1))
    twin = duplicate(message)
    assert (twin.body, twin.id, twin.fields) == (b"body", 3, {"transaction": 7, "unit": 1})


def test_settings_that_hold_a_framing_can_be_copied():
    settings = {"binary": MODBUS, "text": Lines()}
    assert copy.deepcopy(settings) == settings
    assert copy.copy(MODBUS) is MODBUS
