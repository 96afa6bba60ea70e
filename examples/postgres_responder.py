"""Enough of the PostgreSQL protocol for psql: every query returns its own text. There is no password.

    psql -h 127.0.0.1 -p 5433 -c "select 1"

A connection starts with frames of one kind, and switches to another after its start-up message.
"""

import struct

from fastreactor import Connection, Server
from fastreactor.framing import Header, Int, Length, Message

STARTUP = Header(Length(4, counts="frame"), Int("id", 4), max_frame=10_000)
SESSION = Header(Int("id", 1), Length(4, counts="from_length"))

VERSION_3, SSL_REQUEST, GSS_REQUEST = 196608, 80877103, 80877104
QUERY, TERMINATE = b"QX"
AUTHENTICATION, PARAMETER, READY, COLUMNS, ROW, COMPLETE = b"RSZTDC"
TEXT_COLUMN = struct.pack(">IHIhiH", 0, 0, 25, -1, -1, 0)  # of no table, type 25, any size, sent as text

server = Server(STARTUP)


@server.on(SSL_REQUEST, GSS_REQUEST)
def decline_encryption(conn: Connection, message: Message) -> None:
    conn.write(b"N")


@server.on(VERSION_3)
def start_session(conn: Connection, message: Message) -> None:
    conn.framing = SESSION
    conn.send(bytes(4), AUTHENTICATION)
    conn.send(b"server_version\x0015.0\0", PARAMETER)
    conn.send(b"client_encoding\0UTF8\0", PARAMETER)
    conn.send(b"I", READY)


@server.on(QUERY)
def query(conn: Connection, message: Message) -> None:
    text = message.body.removesuffix(b"\0")
    conn.send(b"\0\1query\0" + TEXT_COLUMN, COLUMNS)
    conn.send(struct.pack(">HI", 1, len(text)) + text, ROW)
    conn.send(b"SELECT 1\0", COMPLETE)
    conn.send(b"I", READY)


@server.on(TERMINATE)
def terminate(conn: Connection, message: Message) -> None:
    conn.close()


if __name__ == "__main__":
    server.listen(5433)
    server.run()
