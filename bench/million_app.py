"""The server that `python -m bench.million` runs."""

from bench.million_client import ECHO, GOODBYE, SHOUT
from fastreactor import Connection, Message, Server
from fastreactor.cluster import worker_number

server = Server(idle_timeout=3600)


@server.on(ECHO)
def echo(conn: Connection, message: Message) -> None:
    conn.reply(message, message.body)


@server.on(SHOUT)
def shout(conn: Connection, message: Message) -> None:
    server.broadcast(message.body, id=SHOUT)


@server.on_stopping
def say_goodbye() -> None:
    if worker_number() == 0:
        server.broadcast(b"goodbye", id=GOODBYE)
