"""A hand-batched parser for each wire format.

Each loop is written out for its format, as someone tuning it would: a shared, general one is slower.
"""

from collections.abc import Callable
from struct import Struct
from typing import Any

from bench.formats import varint
from bench.servers import ECHO
from bench.servers.protocols import HANDLERS, Batched, Peer, replies

PREFIX, MODBUS, POSTGRES, RCON, TRACED = map(Struct, ["!I", "!HHHBB", "!BI", "<IiI", "!II16s"])
SHORT_MQTT = Struct("BB")
SHORT_VARINTS = [varint(number) for number in range(1 << 14)]


def echo_body(conn: Any, body: bytes) -> None:
    conn.send(body)


def echo_tagged(conn: Any, id: int, tag: object, body: bytes) -> None:
    conn.send(id, tag, body)


def echo_modbus(conn: Any, id: int, transaction: int, unit: int, body: bytes) -> None:
    conn.send(id, transaction, unit, body)


TAGGED_HANDLERS = {ECHO: echo_tagged}
MODBUS_HANDLERS = {ECHO: echo_modbus}


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number and where it ends, which is past the data if it is incomplete."""
    number = 0
    for index, byte in enumerate(data[at : at + 4]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    return 0, len(data) + 1


class Parser(Peer):
    __slots__ = ()
    parse: Callable[..., int]
    """Handles the whole frames in `(data, size)` and returns where they end."""

    def data_received(self, data: bytes) -> None:
        if self.rest:
            data = self.rest + data
        self.rest = data[self.parse(data, len(data)) :]
        if replies:
            self.write(b"".join(replies))
            replies.clear()


class Prefix(Parser):
    def send(self, body: bytes) -> None:
        replies.append(PREFIX.pack(len(body)) + body)

    def parse(self, data: bytes, size: int) -> int:
        at, unpack_from = 0, PREFIX.unpack_from
        while size - at >= 4 and (end := at + 4 + unpack_from(data, at)[0]) <= size:
            echo_body(self, data[at + 4 : end])
            at = end
        return at


class Ascii(Parser):
    def send(self, body: bytes) -> None:
        replies.append(b"%04d%b" % (len(body), body))

    def parse(self, data: bytes, size: int) -> int:
        at = 0
        while size - at >= 4 and (end := at + 4 + int(data[at : at + 4])) <= size:
            echo_body(self, data[at + 4 : end])
            at = end
        return at


class Netstring(Parser):
    def send(self, body: bytes) -> None:
        replies.append(b"%d:%b," % (len(body), body))

    def parse(self, data: bytes, size: int) -> int:
        at = 0
        while (colon := data.find(b":", at)) > 0 and (end := colon + 1 + int(data[at:colon])) < size:
            echo_body(self, data[colon + 1 : end])
            at = end + 1
        return at


class Varint(Parser):
    def send(self, body: bytes) -> None:
        size = len(body)
        replies.append((SHORT_VARINTS[size] if size < 1 << 14 else varint(size)) + body)

    def parse(self, data: bytes, size: int) -> int:
        at = 0
        while at < size:
            length, start = data[at], at + 1
            if length >= 0x80:
                length, start = read_varint(data, at)
            if (end := start + length) > size:
                break
            echo_body(self, data[start:end])
            at = end
        return at


class Mqtt(Parser):
    def send(self, id: int, flags: int, body: bytes) -> None:
        if (size := len(body)) < 0x80:
            replies.append(SHORT_MQTT.pack(id << 4 | flags, size) + body)
        else:
            replies.append((id << 4 | flags).to_bytes() + varint(size) + body)

    def parse(self, data: bytes, size: int) -> int:
        at = 0
        while size - at >= 2:
            first, length, start = data[at], data[at + 1], at + 2
            if length >= 0x80:
                length, start = read_varint(data, at + 1)
            if (end := start + length) > size:
                break
            id = first >> 4
            TAGGED_HANDLERS[id](self, id, first & 15, data[start:end])
            at = end
        return at


class Modbus(Parser):
    def send(self, id: int, transaction: int, unit: int, body: bytes) -> None:
        replies.append(MODBUS.pack(transaction, 0, len(body) + 2, unit, id) + body)

    def parse(self, data: bytes, size: int) -> int:
        at, unpack_from = 0, MODBUS.unpack_from
        while size - at >= 8:
            transaction, _, length, unit, id = unpack_from(data, at)
            if (end := at + 6 + length) > size:
                break
            MODBUS_HANDLERS[id](self, id, transaction, unit, data[at + 8 : end])
            at = end
        return at


class Postgres(Parser):
    def send(self, id: int, body: bytes) -> None:
        replies.append(POSTGRES.pack(id, len(body) + 4) + body)

    def parse(self, data: bytes, size: int) -> int:
        at, unpack_from = 0, POSTGRES.unpack_from
        while size - at >= 5:
            id, length = unpack_from(data, at)
            if (end := at + 1 + length) > size:
                break
            HANDLERS[id](self, id, data[at + 5 : end])
            at = end
        return at


class Rcon(Parser):
    def send(self, id: int, request: int, body: bytes) -> None:
        replies.append(RCON.pack(len(body) + 10, request, id) + body + b"\0\0")

    def parse(self, data: bytes, size: int) -> int:
        at, unpack_from = 0, RCON.unpack_from
        while size - at >= 12:
            length, request, id = unpack_from(data, at)
            if (end := at + 4 + length) > size:
                break
            TAGGED_HANDLERS[id](self, id, request, data[at + 12 : end - 2])
            at = end
        return at


class Traced(Parser):
    def send(self, id: int, trace: bytes, body: bytes) -> None:
        replies.append(TRACED.pack(len(body) + 24, id, trace) + body)

    def parse(self, data: bytes, size: int) -> int:
        at, unpack_from = 0, TRACED.unpack_from
        while size - at >= 24:
            length, id, trace = unpack_from(data, at)
            if (end := at + length) > size:
                break
            TAGGED_HANDLERS[id](self, id, trace, data[at + 24 : end])
            at = end
        return at


class Fixed(Parser):
    def send(self, body: bytes) -> None:
        replies.append(body)

    def parse(self, data: bytes, size: int) -> int:
        end = size - size % 64
        for at in range(0, end, 64):
            echo_body(self, data[at : at + 64])
        return end


class Raw(Parser):
    def send(self, body: bytes) -> None:
        self.write(body)

    def data_received(self, data: bytes) -> None:
        echo_body(self, data)


def delimited_by(delimiter: bytes) -> type[Parser]:
    class Delimited(Parser):
        def send(self, body: bytes) -> None:
            replies.append(body + delimiter)

        def parse(self, data: bytes, size: int) -> int:
            bodies = data.split(delimiter)
            rest = bodies.pop()
            for body in bodies:
                echo_body(self, body)
            return size - len(rest)

    return Delimited


PARSERS: dict[str, type[Peer]] = {
    "tlv": Batched,
    "duplex": Batched,
    "python": Batched,
    "raw": Raw,
    "netstring": Netstring,
    "prefix": Prefix,
    "ascii": Ascii,
    "varint": Varint,
    "mqtt": Mqtt,
    "modbus": Modbus,
    "postgres": Postgres,
    "rcon": Rcon,
    "traced": Traced,
    "fixed": Fixed,
    "lines": delimited_by(b"\n"),
    "delimited": delimited_by(b"\x1c\r"),
}
