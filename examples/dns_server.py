"""DNS over TCP: answers A queries from a table.

dig +tcp -p 5300 @127.0.0.1 www.example.test
"""

import struct
from ipaddress import IPv4Address

from fastreactor import Connection, Server
from fastreactor.framing import LENGTH_U16, Message

ADDRESSES = {b"www.example.test": IPv4Address("192.0.2.1"), b"mail.example.test": IPv4Address("192.0.2.2")}

HEADER_SIZE = 12
AUTHORITATIVE_RESPONSE, OPCODE, RECURSION_DESIRED = 0x8400, 0x7800, 0x0100
NO_ERROR, FORMAT_ERROR, NO_SUCH_NAME, NOT_IMPLEMENTED = 0, 1, 3, 4
INTERNET_ADDRESS = struct.pack(">HH", 1, 1)  # type A, class IN
QUESTION_NAME = b"\xc0\x0c"  # a pointer to the name that follows the header

server = Server(LENGTH_U16, idle_timeout=30)


def read_question(query: bytes) -> tuple[bytes, bytes]:
    """The name asked about, and the whole question; that is empty unless there is exactly one."""
    labels, at = [], HEADER_SIZE
    while at < len(query) and (size := query[at]):
        labels.append(query[at + 1 : at + 1 + size])
        at += 1 + size
    well_formed = query[4:6] == b"\0\1" and at + 5 <= len(query)
    return b".".join(labels).lower(), query[HEADER_SIZE : at + 5] if well_formed else b""


@server.on_message
def answer(conn: Connection, message: Message) -> None:
    query = message.body
    flags = int.from_bytes(query[2:4]) & (OPCODE | RECURSION_DESIRED)
    name, question = read_question(query)
    code, record = NO_ERROR, b""
    if flags & OPCODE:
        code = NOT_IMPLEMENTED
    elif not question:
        code = FORMAT_ERROR
    elif name not in ADDRESSES:
        code = NO_SUCH_NAME
    elif question.endswith(INTERNET_ADDRESS):
        record = QUESTION_NAME + INTERNET_ADDRESS + struct.pack(">IH", 60, 4) + ADDRESSES[name].packed
    flags |= AUTHORITATIVE_RESPONSE | code
    conn.send(struct.pack(">2s5H", query, flags, bool(question), bool(record), 0, 0) + question + record)


if __name__ == "__main__":
    server.listen(5300)
    server.run()
