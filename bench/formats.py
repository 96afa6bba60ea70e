"""The wire formats, each as fastreactor declares it and as plain Python writes it."""

import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from struct import pack
from typing import Any

TRACE = bytes(range(16))


@dataclass(frozen=True)
class Format:
    declare: Callable[[Any], Any]
    """Takes `fastreactor.framing`, which the peers and the harness never import."""
    frame: Callable[[bytes], bytes]
    """Frames a body, with id 1 where there is an id."""


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def _tlv(body: bytes) -> bytes:
    return pack("!HH", 1, len(body)) + body


def _tlv_in_python(f: Any) -> Any:
    return f.Framer(
        measure=lambda data, _: 4 + (data[2] << 8 | data[3]) if len(data) >= 4 else None,
        unpack=lambda frame: f.Message(frame[4:], id=frame[0] << 8 | frame[1]),
        pack=lambda body, id: pack("!HH", id, len(body)) + body,
    )


FORMATS = {
    "tlv": Format(lambda f: f.TLV, _tlv),
    "tlv32": Format(
        lambda f: f.Header(f.Int("id", 2), f.Length(4), max_frame=32 << 20),
        lambda body: pack("!HI", 1, len(body)) + body,
    ),
    "prefix": Format(lambda f: f.Header(f.Length(4)), lambda body: pack("!I", len(body)) + body),
    "varint": Format(lambda f: f.Header(f.Length("varint")), lambda body: varint(len(body)) + body),
    "ascii": Format(lambda f: f.Header(f.Length(4, ascii=True)), lambda body: b"%04d" % len(body) + body),
    "modbus": Format(lambda f: f.MODBUS, lambda body: pack("!HHHBB", 7, 0, len(body) + 2, 9, 1) + body),
    "mqtt": Format(lambda f: f.MQTT, lambda body: b"\x10" + varint(len(body)) + body),
    "postgres": Format(
        lambda f: f.Header(f.Int("id", 1), f.Length(4, counts="from_length")),
        lambda body: pack("!BI", 1, len(body) + 4) + body,
    ),
    "rcon": Format(
        lambda f: f.Header(
            f.Length(4, counts="after_length"),
            f.Int("request", 4, signed=True, echo=True),
            f.Int("id", 4),
            byteorder="little",
            trailer=b"\0\0",
        ),
        lambda body: pack("<IiI", len(body) + 10, 70_000, 1) + body + b"\0\0",
    ),
    "traced": Format(
        lambda f: f.Header(f.Length(4, counts="frame"), f.Int("id", 4), f.Bytes("trace", 16, echo=True)),
        lambda body: pack("!II16s", len(body) + 24, 1, TRACE) + body,
    ),
    "netstring": Format(lambda f: f.NETSTRING, lambda body: b"%d:%b," % (len(body), body)),
    "lines": Format(lambda f: f.Lines(), lambda body: body + b"\n"),
    "delimited": Format(lambda f: f.Delimited(b"\x1c\r"), lambda body: body + b"\x1c\r"),
    "fixed": Format(lambda f: f.Fixed(64), lambda body: body),
    "duplex": Format(lambda f: f.Duplex(receive=f.TLV, send=f.Header(f.Int("id", 2), f.Length(2))), _tlv),
    "python": Format(_tlv_in_python, _tlv),
    "raw": Format(lambda f: f.RAW, lambda body: body),
}


def declared(name: str) -> Any:
    from fastreactor import framing

    return FORMATS[name].declare(framing)


def bodies(count: int, size: int) -> list[bytes]:
    """Distinct, repeatable and made of letters, so that none holds a delimiter."""
    letters = (string.ascii_letters.encode() * 5)[:256]
    source = random.Random(size)
    return [source.randbytes(size).translate(letters) for _ in range(count)]


def frames(name: str, count: int, size: int) -> bytes:
    return b"".join(map(FORMATS[name].frame, bodies(count, size)))
