"""Random descriptions and streams, and the checks on them, for both hypothesis and the fuzzer.

`pick(low, high)` supplies every choice.
"""

import itertools

from plain_reading import PlainDelimited, PlainHeader, PlainLines, read_stream, value_ranges

from fastreactor.framing import Bits, Bytes, Constant, FramingError, Int, Length


def choose(pick, *options):
    return options[pick(0, len(options) - 1)]


def some_bytes(pick, size):
    seed = pick(0, 2**32 - 1).to_bytes(4, "big")
    return bytes(seed[index % 4] ^ index // 4 % 256 for index in range(size))


def awkward_text(pick, low, high):
    return bytes(choose(pick, *b"ab\r\n") for _ in range(pick(low, high)))


def random_field(pick, names):
    kind, echo = pick(0, 4), bool(pick(0, 1))
    if kind == 0:
        return Constant(some_bytes(pick, pick(1, 9)))
    if kind == 1:
        return Bytes(next(names), pick(1, 24), echo=echo)
    if kind == 2:
        total = 8 * pick(1, 8)
        first = pick(1, total - 1)
        return Bits(**{next(names): first, next(names): total - first})
    order = choose(pick, None, "big", "little")
    return Int(next(names), pick(1, 8), signed=bool(pick(0, 1)), echo=echo, byteorder=order)


def random_length(pick, names):
    options = {
        "counts": choose(pick, "body", "after_length", "from_length", "frame"),
        "adjust": choose(pick, 0, 0, 1, -1, 4, -130),
    }
    kind = pick(0, 4)
    if kind == 0:
        return [Length(pick(1, 8), byteorder=choose(pick, None, "big", "little"), **options)]
    if kind == 1:
        return [Length(pick(3, 8), ascii=True, **options)]
    if kind == 2:
        return [Length("varint", **options)]
    if kind == 3:
        return [Length("digits", **options), Constant(b":")]
    bits = pick(9, 31)
    parts = [("length", Length(bits=bits, **options)), (next(names), 32 - bits)]
    return [Bits(**dict(parts[:: choose(pick, 1, -1)]))]


def random_description(pick):
    kind = pick(0, 9)
    max_frame = choose(pick, 2**24, 400, 2**40)
    if kind == 8:
        return PlainDelimited(awkward_text(pick, 1, 4), awkward_text(pick, 0, 2), choose(pick, max_frame, 9))
    if kind == 9:
        return PlainLines(choose(pick, b"\n", b"\r\n"), choose(pick, max_frame, 5))
    id_place = pick(0, 5)
    names = ("id" if place == id_place else f"f{place}" for place in itertools.count())
    fields = [random_field(pick, names) for _ in range(pick(0, 5))]
    trailer = some_bytes(pick, choose(pick, 0, 0, 1, 3))
    if kind == 7:
        max_frame = sum(field.size for field in fields) + len(trailer) + pick(1, 9)
    else:
        place = pick(0, len(fields))
        fields[place:place] = random_length(pick, names)
    return PlainHeader(fields, choose(pick, "big", "little"), trailer, max_frame, fixed=kind == 7)


def random_message(pick, description):
    values = {
        name: some_bytes(pick, room) if isinstance(room, int) else choose(pick, room[0], room[-1], None)
        for name, room in value_ranges(description).items()
    }
    for name, room in value_ranges(description).items():
        if values[name] is None:
            values[name] = room[0] + pick(0, room[-1] - room[0])
    if not isinstance(description, PlainHeader):
        return awkward_text(pick, 0, 6), values
    if description.fixed:
        overhead = sum(field.size for field in description.fields) + len(description.trailer)
        return some_bytes(pick, description.max_frame - overhead), values
    return some_bytes(pick, choose(pick, 4, 0, 90, 120) + pick(0, 12)), values


def random_stream(pick, description, framing):
    """Some messages, and their frames."""
    messages, stream = [], b""
    for _ in range(pick(1, 4)):
        body, values = random_message(pick, description)
        try:
            stream += framing.encode(body, **values)
        except FramingError:
            continue
        messages.append((body, values))
    return messages, stream


def damaged(pick, stream):
    stream = bytearray(stream)
    for _ in range(pick(0, 3) if stream else 0):
        at = pick(0, min(len(stream) - 1, choose(pick, 12, 40, 1000)))
        stream[at : at + 1] = bytes([choose(pick, 0, 0x80, 0xFF, 0x39, pick(0, 255))]) * choose(
            pick, 1, 1, 20
        )
    return bytes(stream[: choose(pick, len(stream), pick(0, len(stream)))])


def pieces(pick, stream):
    size = choose(pick, len(stream) or 1, 1, pick(2, 70))
    return [stream[start : start + size] for start in range(0, len(stream), size)]


def as_plain(message):
    return message.body, message.fields | ({"id": message.id} if "id" in message else {})


def decode(framing, chunks):
    """What `read_stream` returns, but from the codec."""
    decoder, frames = framing.decoder(), []
    try:
        for chunk in chunks:
            for message in decoder.feed(chunk):
                frames.append(as_plain(message))
    except FramingError:
        return frames, "bad"
    try:
        decoder.eof()
    except FramingError:
        return frames, "incomplete"
    return frames, "clean"


def check_against_plain_reading(pick, description, framing, stream):
    expected = read_stream(description, stream)
    assert decode(framing, pieces(pick, stream)) == expected, (framing, stream)
    return expected
