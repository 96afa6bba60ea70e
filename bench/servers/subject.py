"""fastreactor, as its docs show it.

A word of the form OPTION=VALUE goes to `Server`; any other chooses a handler from `HANDLERS`.
"""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from bench.formats import declared
from bench.servers import ECHO, SAY, begin, compute
from fastreactor import Connection, Message, Server

WITHOUT_ID = {"prefix", "varint", "ascii", "netstring", "lines", "delimited", "fixed", "raw"}

handed_over: queue.SimpleQueue[tuple[Connection, bytes]] = queue.SimpleQueue()


def reply(conn: Connection, message: Message) -> None:
    conn.reply(message, message.body)


def reply_with_flags(conn: Connection, message: Message) -> None:
    conn.reply(message, message.body, flags=0)


async def reply_async(conn: Connection, message: Message) -> None:
    conn.reply(message, message.body)


def send(conn: Connection, message: Message) -> None:
    conn.send(message.body, id=ECHO)


def send_fields(conn: Connection, message: Message) -> None:
    conn.send(message.body, id=ECHO, transaction=message["transaction"], unit=message["unit"])


def compute_and_reply(conn: Connection, message: Message) -> None:
    compute()
    conn.reply(message, message.body)


def block_and_reply(conn: Connection, message: Message) -> None:
    time.sleep(0.001)
    conn.reply(message, message.body)


def hand_over(conn: Connection, message: Message) -> None:
    handed_over.put((conn, message.body))


def send_what_is_handed_over() -> None:
    while True:
        conn, body = handed_over.get()
        conn.send(body, id=ECHO)


HANDLERS: dict[str, Callable[[Connection, Message], Any]] = {
    "async": reply_async,
    "send": send,
    "fields": send_fields,
    "compute": compute_and_reply,
    "block": block_and_reply,
    "thread": hand_over,
}


def add_chat(server: Server) -> None:
    @server.on_connect
    def join(conn: Connection) -> None:
        server.group("room").add(conn)

    @server.on(SAY)
    def say(conn: Connection, message: Message) -> None:
        server.group("room").send(message.body, id=SAY)


def parse_value(text: str) -> int | float | str:
    return int(text) if text.isdigit() else float(text) if text[0].isdigit() else text


def build(words: list[str], format: str = "tlv") -> Server:
    pairs = (word.split("=") for word in words if "=" in word)
    settings: dict[str, Any] = {name: parse_value(value) for name, value in pairs}
    server = Server(declared(format), **settings)
    default = reply_with_flags if format == "mqtt" else reply
    handler = next((HANDLERS[word] for word in words if word in HANDLERS), default)
    if format in WITHOUT_ID:
        server.on_message(handler)
    else:
        server.on(ECHO)(handler)
    if "chat" in words:
        add_chat(server)
    if "thread" in words:
        threading.Thread(target=send_what_is_handed_over, daemon=True).start()
    return server


if __name__ == "__main__":
    options = begin()
    server = build(options.words, options.format)
    server.listen(options.port, ssl=options.tls)
    server.run()
