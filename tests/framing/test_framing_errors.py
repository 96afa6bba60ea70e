"""Impossible descriptions, values that do not fit, and bad frames."""

import tracemalloc

import pytest

from fastreactor import framing as vocabulary
from fastreactor.framing import (
    LENGTH_U32,
    MODBUS,
    MQTT,
    NETSTRING,
    RAW,
    TLV,
    VARINT,
    Bytes,
    Delimited,
    Fixed,
    FramingError,
    Header,
    Int,
    Length,
    Lines,
)

IMPOSSIBLE = {
    "Header(Int('id', 1))": "needs a Length",
    "Header(Length(1), Length(2))": "one Length",
    "Header(Int('a', 1), Bits(a=8), Length(1))": "two fields are named 'a'",
    "Header(Length(4), max_frame=3)": "smallest frame is 4 bytes",
    "Header(Length(1, adjust=50), max_frame=20)": "smallest frame is 51 bytes",
    "Header(Length(1, counts='frame', ascii=True), Bytes('a', 9))": "needs a length of 10",
    "Header(Bytes('a', 250), Length('varint'))": "limit is 256",
    "Header(*[Int(f'f{n}', 1) for n in range(65)], Length(1))": "65 named fields",
    "Header(Length(2), byteorder='middle')": "byteorder is 'middle'",
    "Header(Length('digits'))": "followed by a Constant",
    "Header(Length('digits'), Constant(b'1'))": "followed by a Constant",
    "Header(Length(bits=8))": "belongs inside Bits",
    "Int('a', 9)": "from 1 to 8",
    "Int('exclude', 1)": "argument of send",
    "Int('a', 1, default=256)": "default of 'a' is 256",
    "Bytes('a', 2, default=b'x')": "it must be 2",
    "Bits(a=3, b=4)": "add up to 7",
    "Bits(a=8, echo=('b',))": "tuple of names",
    "Bits(a=Length(1))": r"Length\(bits=",
    "Constant(b'')": "empty",
    "Length(0)": "from 1 to 8",
    "Length('leb')": "'varint', 'digits'",
    "Length('varint', ascii=True)": "needs a size",
    "Length(2, counts='all')": "counts is 'all'",
    "Fixed(0)": "from 1 to",
    "Fixed(2, Int('id', 4))": "its size is 2",
    "Fixed(8, Length(1))": "no Length",
    "Delimited(b'')": "1 to 64",
    "Delimited(b'ab', max_frame=1)": "too small",
    "Lines(max_frame=0)": "max_frame is 0",
    "Lines(ending=b';')": "ending is",
}


@pytest.mark.parametrize(("source", "complaint"), IMPOSSIBLE.items())
def test_an_impossible_description_fails_when_made(source, complaint):
    with pytest.raises(FramingError, match=complaint):
        eval(source, vars(vocabulary))


@pytest.mark.parametrize(
    "source", ["Header('>HH')", "Delimited('\\n')", "Int(2, 'id')", "Length()", "Constant(2)", "Framing()"]
)
def test_a_description_of_the_wrong_type_fails_when_made(source):
    with pytest.raises(TypeError):
        eval(source, vars(vocabulary))


SIGNED = Header(Int("a", 1, signed=True), Length(1))
MISFITS = [
    (TLV, b"", {}, "no value for id"),
    (TLV, b"", {"id": 65536}, "id is 65,536; it must be from 0 to 65,535"),
    (TLV, b"", {"id": -1}, "id is -1"),
    (TLV, b"", {"id": 10**5000}, "id is astronomical"),
    (TLV, b"", {"id": 1, "unit": 1}, "no field named 'unit'"),
    (TLV, bytes(65536), {"id": 1}, "65,536 bytes is too long for Length.2., which allows 65,535"),
    (MODBUS, b"", {"id": 1}, "no value for transaction, unit"),
    (MODBUS, bytes(253), {"id": 1, "unit": 1, "transaction": 1}, "frame of 261; max_frame is 260"),
    (MQTT, b"", {"id": 1, "flags": 16}, "from 0 to 15"),
    (SIGNED, b"", {"a": 128}, "from -128 to 127"),
    (SIGNED, b"", {"a": -129}, "from -128 to 127"),
    (Header(Bytes("a", 2), Length(1)), b"", {"a": b"abc"}, "a is 3 bytes; it must be 2"),
    (Header(Length(2, ascii=True)), bytes(100), {}, "allows 99"),
    (Header(Length(2, adjust=1)), b"", {}, "needs at least 1"),
    (Fixed(4), b"abc", {}, "it must be 4"),
    (Fixed(4), b"abcde", {}, "it must be 4"),
    (VARINT, b"", {"id": 1}, "no field named 'id'"),
    (RAW, b"", {"id": 1}, "no field named 'id'"),
    (Lines(), b"a\nb", {}, "offset 1"),
    (Lines(), b"a\r", {}, "offset 1"),
    (Lines(max_frame=3), b"abc", {}, "max_frame is 3"),
    (Delimited(b"\0"), b"ab\0", {}, "offset 2"),
    (Delimited(b"||"), b"ab|", {}, "offset 2"),
]


@pytest.mark.parametrize(("framing", "body", "values", "complaint"), MISFITS, ids=[row[3] for row in MISFITS])
def test_what_does_not_fit_is_not_encoded(framing, body, values, complaint):
    with pytest.raises(FramingError, match=complaint):
        framing.encode(body, **values)


@pytest.mark.parametrize(
    ("arguments", "keywords", "complaint"),
    [
        (("text", 1), {}, "encode the text first"),
        ((5, 1), {}, "not int"),
        ((memoryview(b"abcd")[::2], 1), {}, "contiguous"),
        ((b"", 1.0), {}, "id must be an integer"),
        ((b"", 1), {"id": 2}, "two values"),
        ((), {"id": 1}, "0 positional"),
        ((b"", 1, 2), {}, "3 positional"),
    ],
)
def test_a_wrong_call_is_a_type_error(arguments, keywords, complaint):
    with pytest.raises(TypeError, match=complaint):
        TLV.encode(*arguments, **keywords)


# Each stream ends at the first byte that proves it wrong.
BAD_FRAMES = [
    (LENGTH_U32, b"GET ", r'1,195,725,860 bytes; max_frame is 16,777,216.*47 45 54 20 \("GET "\).*like HTTP'),
    (LENGTH_U32, b"\x16\x03\x01\x02", "looks like TLS"),
    (LENGTH_U32, b"\x05\0\0\0", 'length is 5: is it byteorder="little"'),
    (Header(Length(8)), b"\xff" * 8, "18,446,744,073,709,551,623 bytes"),
    (Header(Length(4, counts="frame")), b"\0\0\0\3", "length of 3, but a frame with an empty body has 4"),
    (Header(Length(1), Bytes("a", 40, default=bytes(40)), max_frame=50), b"\x0a", "frame of 51 bytes"),
    (VARINT, b"\x80" * 10, "does not end"),
    (VARINT, b"\xff" * 4, "at least 268,435,455"),
    (NETSTRING, b"0" * 19, "does not end"),
    (NETSTRING, b":", "sent 3a where the length needs an ASCII digit"),
    (NETSTRING, b"1;", "3b at offset 1 of a frame, where the constant 3a"),
    (NETSTRING, b"1:a;", "3b instead of the trailer 2c"),
    (Header(Length(4, ascii=True)), b"0-", "ASCII digit"),
    (MODBUS, b"\0\1\7", "07 at offset 2"),
    (Lines(max_frame=4), b"abcd", "no delimiter"),
    (Delimited(b"\3", start=b"\2"), b"x", "78 at offset 0"),
    (Delimited(b"\r\n", max_frame=4), b"abc\r", "no delimiter"),
]


@pytest.mark.parametrize(("framing", "bad", "complaint"), BAD_FRAMES, ids=[row[2] for row in BAD_FRAMES])
def test_a_bad_frame_fails_at_once_after_the_good_ones(framing, bad, complaint):
    values = {"id": 1, "unit": 1, "transaction": 1} if framing is MODBUS else {}
    decoder = framing.decoder()
    assert [message.body for message in decoder.feed(framing.encode(b"a", **values) + bad[:-1])] == [b"a"]
    with pytest.raises(FramingError, match=complaint):
        next(decoder.feed(bad[-1:]))


def test_errors_escape_the_peers_bytes():
    with pytest.raises(FramingError) as raised:
        next(LENGTH_U32.decoder().feed(b'\x1b[2J\n"\xff'))
    assert str(raised.value).isprintable()


def test_a_declared_length_allocates_nothing():
    tracemalloc.start()
    try:
        assert list(LENGTH_U32.decoder().feed(b"\0\xff\0\0abc")) == []
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
