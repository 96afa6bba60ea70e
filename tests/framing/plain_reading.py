"""A slow, obvious reading of framing descriptions that shares no logic with the codec."""

import re
from dataclasses import dataclass

from fastreactor.framing import Bits, Bytes, Constant, Delimited, Fixed, Header, Int, Length, Lines


class Incomplete(Exception):
    pass


class Bad(Exception):
    pass


class Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, count):
        if self.at + count > len(self.data):
            raise Incomplete
        self.at += count
        return self.data[self.at - count : self.at]

    def expect(self, constant):
        for byte in constant:
            if self.take(1)[0] != byte:
                raise Bad


@dataclass
class PlainHeader:
    fields: list
    byteorder: str
    trailer: bytes
    max_frame: int
    fixed: bool

    def build(self):
        if self.fixed:
            return Fixed(self.max_frame, *self.fields, byteorder=self.byteorder, trailer=self.trailer)
        return Header(*self.fields, byteorder=self.byteorder, trailer=self.trailer, max_frame=self.max_frame)

    def read(self, data):
        cursor, values, total = Cursor(data), {}, self.max_frame
        for field in self.fields:
            start = cursor.at
            if isinstance(field, Constant):
                cursor.expect(field.value)
            elif isinstance(field, Bytes):
                values[field.name] = cursor.take(field.size)
            elif isinstance(field, Int):
                order = field.byteorder or self.byteorder
                values[field.name] = int.from_bytes(cursor.take(field.size), order, signed=field.signed)
            elif isinstance(field, Length):
                total = self.checked_total(field, self.read_length(field, cursor), start, cursor.at)
            else:
                digits = f"{int.from_bytes(cursor.take(field.size), self.byteorder):0{field.size * 8}b}"
                for name, part in field.parts.items():
                    width = part.bits if isinstance(part, Length) else part
                    value, digits = int(digits[:width], 2), digits[width:]
                    if isinstance(part, Length):
                        total = self.checked_total(part, value, start, cursor.at)
                    else:
                        values[name] = value
        body = cursor.take(total - cursor.at - len(self.trailer))
        if cursor.take(len(self.trailer)) != self.trailer:
            raise Bad
        return total, body, values

    def read_length(self, field, cursor):
        if field.ascii:
            digits = b""
            for _ in range(field.size):
                digits += cursor.take(1)
                if not digits.isdigit():
                    raise Bad
            return int(digits)
        if isinstance(field.size, int):
            return int.from_bytes(cursor.take(field.size), field.byteorder or self.byteorder)
        rest = cursor.data[cursor.at :]
        if not rest:
            raise Incomplete
        if field.size == "varint":
            text = re.match(rb"[\x80-\xff]{0,10}[\0-\x7f]?", rest)[0]
            value, ended = sum(byte % 128 * 128**place for place, byte in enumerate(text)), text[-1] < 128
            if len(text) + (not ended) > 10 or value >= 2**64:
                raise Bad
        else:
            text = re.match(rb"\d{0,19}", rest)[0]
            if not 1 <= len(text) <= 18:
                raise Bad
            value, ended = int(text), text != rest
        if not ended:
            raise Bad if self.total(field, value, cursor.at, cursor.at) > self.max_frame else Incomplete
        cursor.take(len(text))
        return value

    def overhead(self, field, width):
        others = [other.size for other in self.fields if isinstance(other.size, int)]
        return sum(others) + len(self.trailer) + (width if isinstance(field.size, str) else 0)

    def total(self, field, value, start, end):
        before = {"frame": 0, "from_length": start, "after_length": end}
        return before.get(field.counts, self.overhead(field, end - start)) + value + field.adjust

    def checked_total(self, field, value, start, end):
        total = self.total(field, value, start, end)
        if not self.overhead(field, end - start) <= total <= self.max_frame:
            raise Bad
        return total


@dataclass
class PlainDelimited:
    delimiter: bytes
    start: bytes
    max_frame: int
    fields = ()

    def build(self):
        return Delimited(self.delimiter, start=self.start, max_frame=self.max_frame)

    def read(self, data):
        Cursor(data).expect(self.start)
        body, found, _ = data[len(self.start) : self.max_frame].partition(self.delimiter)
        if not found:
            raise Bad if len(data) >= self.max_frame else Incomplete
        return len(self.start + body + found), body, {}


@dataclass
class PlainLines:
    ending: bytes
    max_frame: int
    fields = ()

    def build(self):
        return Lines(ending=self.ending, max_frame=self.max_frame)

    def read(self, data):
        size, body, values = PlainDelimited(b"\n", b"", self.max_frame).read(data)
        return size, body.removesuffix(b"\r"), values


def read_stream(description, data):
    """The (body, values) of each frame, and whether the stream is then "clean", "incomplete" or "bad"."""
    frames = []
    while data:
        try:
            size, body, values = description.read(data)
        except (Incomplete, Bad) as stop:
            return frames, type(stop).__name__.lower()
        frames.append((body, values))
        data = data[size:]
    return frames, "clean"


def value_ranges(description):
    """For each named field, its size in bytes if opaque, or else its range."""
    ranges = {}
    for field in description.fields:
        if isinstance(field, Bytes):
            ranges[field.name] = field.size
        elif isinstance(field, Int):
            low = -(256**field.size // 2) * field.signed
            ranges[field.name] = range(low, low + 256**field.size)
        elif isinstance(field, Bits):
            ranges |= {name: range(2**part) for name, part in field.parts.items() if isinstance(part, int)}
    return ranges
