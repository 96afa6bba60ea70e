"""Framing with no socket, against the `struct` code that one would write instead."""

from struct import Struct

from bench.formats import bodies, declared, frames
from bench.jobs import Step, expect

TLV, MODBUS = Struct("!HH"), Struct("!HHHBB")
SMALL = 16


def decode(who: str, size: int) -> Step:
    """A buffer of `size` small frames becomes a list of messages, each with an id and a `bytes` body."""
    data, wanted = frames("tlv", size, SMALL), bodies(size, SMALL)

    def with_struct() -> list[tuple[int, bytes]]:
        messages, at, total, unpack_from = [], 0, len(data), TLV.unpack_from
        while total - at >= 4:
            id, length = unpack_from(data, at)
            end = at + 4 + length
            if end > total:
                break
            messages.append((id, data[at + 4 : end]))
            at = end
        return messages

    if who == "struct":
        expect(with_struct(), [(1, body) for body in wanted])
        return lambda: len(with_struct())
    feed = declared("tlv").decoder().feed
    expect([(message.id, message.body) for message in feed(data)], [(1, body) for body in wanted])
    return lambda: len(list(feed(data)))


def decode_and_read(who: str, size: int) -> Step:
    """The same buffer, in a loop that looks at each message and keeps none."""
    data, last = frames("tlv", size, SMALL), bodies(size, SMALL)[-1]

    def with_struct() -> int:
        at, total, unpack_from = 0, len(data), TLV.unpack_from
        while total - at >= 4:
            id, length = unpack_from(data, at)
            end = at + 4 + length
            if end > total:
                break
            body = data[at + 4 : end]
            at = end
        expect((id, body), (1, last))
        return size

    if who == "struct":
        return with_struct
    feed = declared("tlv").decoder().feed

    def with_decoder() -> int:
        for message in feed(data):
            id, body = message.id, message.body
        expect((id, body), (1, last))
        return size

    return with_decoder


def decode_in_pieces(format: str, size: int) -> Step:
    """One frame of `size` KiB arrives 256 bytes at a time."""
    data, (wanted,) = frames(format, 1, size * 1024), bodies(1, size * 1024)
    pieces = [data[at : at + 256] for at in range(0, len(data), 256)]
    feed = declared(format).decoder().feed

    def step() -> int:
        expect([message.body for piece in pieces for message in feed(piece)] == [wanted], True)
        return size

    return step


def encode(who: str, size: int) -> Step:
    batch, wanted = bodies(size, 64), frames("tlv", size, 64)
    pack, encode = TLV.pack, declared("tlv").encode

    def step() -> int:
        if who == "struct":
            encoded = [pack(1, len(body)) + body for body in batch]
        else:
            encoded = [encode(body, id=1) for body in batch]
        expect(b"".join(encoded), wanted)
        return size

    return step


def encode_fields(who: str, size: int) -> Step:
    batch, wanted = bodies(size, 64), frames("modbus", size, 64)
    pack, encode = MODBUS.pack, declared("modbus").encode

    def step() -> int:
        if who == "struct":
            encoded = [pack(7, 0, len(body) + 2, 9, 1) + body for body in batch]
        else:
            encoded = [encode(body, id=1, transaction=7, unit=9) for body in batch]
        expect(b"".join(encoded), wanted)
        return size

    return step
