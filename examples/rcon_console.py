"""A Source RCON console with two commands. Without RCON_PASSWORD it makes one up and prints it.

RCON_PASSWORD=secret python examples/rcon_console.py
rconclt secret@127.0.0.1:27015 echo hello
"""

import os
import secrets

from fastreactor import Connection, Server
from fastreactor.framing import Header, Int, Length, Message

RCON = Header(
    Length(4, counts="after_length"),
    Int("request", 4, signed=True, echo=True),
    Int("id", 4),
    byteorder="little",
    trailer=b"\0\0",
    max_frame=4100,
)
LOGIN, LOGIN_RESULT, COMMAND, OUTPUT = 3, 2, 2, 0
PASSWORD = os.environ.get("RCON_PASSWORD") or secrets.token_hex(8)

server = Server(RCON)


@server.on(LOGIN)
def log_in(conn: Connection, message: Message) -> None:
    if secrets.compare_digest(message.body, PASSWORD.encode()):
        server.group("operators").add(conn)
        conn.reply(message, b"", LOGIN_RESULT)
    else:
        refuse(conn)


@server.on(COMMAND)
def command(conn: Connection, message: Message) -> None:
    operators = server.group("operators")
    name, _, argument = message.body.partition(b" ")
    if conn not in operators:
        refuse(conn)
    elif name == b"echo":
        conn.reply(message, argument, OUTPUT)
    elif name == b"status":
        conn.reply(message, b"operators: %d" % len(operators), OUTPUT)
    else:
        conn.reply(message, b"commands: echo TEXT, status", OUTPUT)


def refuse(conn: Connection) -> None:
    conn.send(b"", LOGIN_RESULT, request=-1)
    conn.close()


if __name__ == "__main__":
    if not os.environ.get("RCON_PASSWORD"):
        print("password:", PASSWORD, flush=True)
    server.listen(27015)
    server.run()
