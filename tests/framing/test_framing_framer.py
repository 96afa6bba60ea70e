"""Framings written in Python."""

import pytest
from random_framings import decode

from fastreactor.framing import Framer, FramingError, Message


def measure_chunks(data, chunks_seen):
    """Chunks of a length byte and that many bytes; an empty one ends the frame."""
    return (1 + data[0], chunks_seen + 1) if data[0] else 1


def measure_request(data, state):
    head, blank_line, _ = data.partition(b"\n\n")
    return len(head) + 2 + int(head.split()[1]) if blank_line else None


def unpack_request(frame):
    head, _, body = frame.partition(b"\n\n")
    verb, _, tag = head.split()
    return Message(body, id=verb.decode(), tag=tag)


def pack_request(body, id, tag=b"-"):
    return b"%s %d %s\n\n%s" % (id.encode(), len(body), tag, body)


REQUESTS = Framer(measure=measure_request, unpack=unpack_request, pack=pack_request, max_frame=100_000)


def framer(measure, unpack=Message, **options):
    return Framer(measure=measure, unpack=unpack, pack=bytes, **options)


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_frames_are_the_same_at_any_split(piece):
    sent = [(b"a\n\nb", {"id": "PUT", "tag": b"t" * 5000}), (b"", {"id": "GET", "tag": b"-"})]
    stream = b"".join(REQUESTS.encode(body, **values) for body, values in sent)
    pieces = [stream[at : at + piece] for at in range(0, len(stream), piece)]
    assert decode(REQUESTS, pieces) == (sent, "clean")


def test_the_framer_is_only_given_copies():
    seen = []
    framing = framer(
        lambda data, _: seen.append(data) or 2, lambda frame: seen.append(frame) or Message(frame)
    )
    assert len(list(framing.decoder().feed(bytearray(b"abcd")))) == 2
    assert seen == [b"abcd", b"ab", b"cd", b"cd"]
    assert {type(data) for data in seen} == {bytes}


def test_measuring_resumes_where_it_left_off():
    states, stream = [], (b"\x09" + bytes(9)) * 1000 + b"\0"
    framing = framer(lambda data, state: states.append(state) or measure_chunks(data, state))
    assert decode(framing, [bytes([byte]) for byte in stream]) == ([(stream, {})], "clean")
    assert states == list(range(1001))


def test_many_frames_in_one_piece_are_not_copied_over_and_over():
    sizes = []
    framing = framer(lambda data, _: sizes.append(len(data)) or 10)
    assert len(list(framing.decoder().feed(bytes(100_000)))) == len(sizes) == 10_000
    assert max(sizes) <= 256


@pytest.mark.parametrize(
    ("framing", "data", "complaint"),
    [
        (REQUESTS, b"PUT 999999 -\n\n", "1,000,013 bytes; max_frame is 100,000"),
        (REQUESTS, b"PUT \x1b -\n\n", "ValueError: invalid literal"),
        (REQUESTS, bytes(65536), "could not tell its size"),
        (framer(lambda *_: None, max_frame=8), bytes(8), "does not end within max_frame"),
        (framer(measure_chunks, max_frame=8), b"\x07", "over 8 bytes"),
        (framer(lambda *_: 0), b"x", "at least one byte"),
        (framer(lambda *_: (1, -1)), b"x", "state is -1"),
        (framer(lambda *_: "1"), b"x", "measure must return"),
        (framer(lambda *_: 1, bytes), b"x", "unpack must return a Message"),
        (framer(lambda *_: 1, lambda frame: Message(frame, id=[])), b"x", "unhashable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_whatever_goes_wrong_while_decoding_is_a_framing_error(framing, data, complaint):
    with pytest.raises(FramingError, match=complaint) as raised:
        next(framing.decoder().feed(data))
    assert str(raised.value).isprintable()


def test_a_framer_cannot_disturb_the_decoder_that_is_calling_it():
    decoder = framer(lambda *_: decoder.feed(bytes(10_000))).decoder()
    with pytest.raises(FramingError, match="in the middle of cutting"):
        next(decoder.feed(bytearray(b"x")))


def test_what_pack_returns_is_checked():
    with pytest.raises(FramingError, match="max_frame is 100,000"):
        REQUESTS.encode(bytes(100_000), "PUT")
    with pytest.raises(TypeError, match="pack must return bytes"):
        Framer(measure=measure_chunks, unpack=Message, pack=repr).encode(b"")
