"""The app that the workers run. Environment variables switch on its faults."""

import os
import threading
import time
from enum import IntEnum, auto
from pathlib import Path

import fastreactor
from fastreactor.cluster import total_stats, worker_number


class Ask(IntEnum):
    WHO = auto()
    JOIN = auto()
    LEAVE = auto()
    SAY = auto()
    SHOUT = auto()
    BURST = auto()
    TOTALS = auto()
    CRASH = auto()
    STOP = auto()
    BLOCK = auto()
    BYE = auto()


def setting(name, default=""):
    return os.environ.get(f"APP_{name}", default)


def is_last_worker():
    return worker_number() == int(setting("LAST", "1"))


def build(**options):
    server = fastreactor.Server(**options)

    @server.on(Ask.WHO)
    def who(conn, message):
        conn.reply(message, b"%d %d" % (worker_number(), os.getpid()))

    @server.on(Ask.JOIN)
    def join(conn, message):
        server.group(message.body.decode()).add(conn)
        conn.reply(message, b"")

    @server.on(Ask.LEAVE)
    def leave(conn, message):
        server.group(message.body.decode()).discard(conn)
        conn.reply(message, b"")

    @server.on(Ask.SAY)
    def say(conn, message):
        name, _, text = message.body.partition(b" ")
        server.group(name.decode()).send(text, id=Ask.SAY, exclude=conn)

    @server.on(Ask.SHOUT)
    def shout(conn, message):
        server.broadcast(message.body, id=Ask.SHOUT)

    @server.on(Ask.BURST)
    def burst(conn, message):
        for _ in range(int(message.body)):
            server.group("burst").send(bytes(60_000), id=Ask.SAY)
        conn.reply(message, b"")

    @server.on(Ask.TOTALS)
    def totals(conn, message):
        stats = total_stats(server)
        conn.reply(message, b"%d %d %d" % (stats.connections, stats.opened, stats.backplane_lost))

    @server.on(Ask.BLOCK)
    def block(conn, message):
        print("blocking", flush=True)
        time.sleep(float(message.body))

    @server.on_close
    def left(conn, reason):
        server.group("departures").send(reason.encode(), id=Ask.SAY)

    server.on(Ask.CRASH)(lambda conn, message: os._exit(3))
    server.on(Ask.STOP)(lambda conn, message: server.stop())
    return server


if setting("BROKEN") and Path(setting("BROKEN")).exists():
    raise RuntimeError("the import broke")
if is_last_worker():
    time.sleep(float(setting("IMPORT_DELAY", "0")))

limits = fastreactor.Limits(
    max_backplane_queue=int(setting("QUEUE", 1 << 28)), stop_timeout=float(setting("STOP_TIMEOUT", "10"))
)
server = build(limits=limits)
if setting("PATH"):
    server.listen(path=setting("PATH"))
if setting("TWICE"):
    server.listen(int(setting("TWICE")))

if setting("GREET"):
    # A member from before the start: a connection of another server in this process.
    side = fastreactor.Server().__enter__()
    joined, observed = threading.Event(), fastreactor.Router()
    observed.on_connect(lambda conn: (server.group("news").add(conn), joined.set()))
    side.connect("127.0.0.1", int(setting("GREET")), router=observed)
    joined.wait()


@server.on_start
def start():
    if setting("REFUSE") and is_last_worker():
        raise RuntimeError("no database")
    if setting("GREET"):
        server.group("news").send(b"%d" % worker_number(), id=Ask.SAY)


@server.on_stopping
def goodbye():
    if is_last_worker():
        time.sleep(float(setting("STOP_DELAY", "0")))
    server.group("room").send(b"%d" % worker_number(), id=Ask.BYE)
