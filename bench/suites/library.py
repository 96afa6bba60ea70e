"""Rows about calls made inside one process."""

from collections.abc import Iterable
from typing import Any

from bench.contenders import Import, Job
from bench.model import AtLeast, Row, Suite

LOOPS = ["uvloop", "zuvloop", "asyncio"]
MILLION = 1_000_000


def job(name: str, function: str, size: int, peers: Iterable[str], *targets: AtLeast, **more: Any) -> Row:
    rivals = [Job(peer, function, size) for peer in peers]
    return Row(name, Job("fastreactor", function, size), rivals, targets=targets, **more)


def client(name: str, function: str, depth: int, peers: Iterable[str], subject: str = "fastreactor") -> Row:
    ours, *rivals = (Job(who, f"clients.{function}", depth, needs_echo=True) for who in [subject, *peers])
    return Row(name, ours, rivals)


def server_timers(owner: str) -> Row:
    rivals = [Job(peer, "loops.cancelled_timers", 100_000) for peer in LOOPS[:2]]
    subject = Job(f"fastreactor+{owner}", "live_server.cancelled_timers", 100_000)
    return Row(f"timers-{owner}", subject, rivals, unit="timer")


CODEC = Suite(
    "codec",
    "Framing with no socket, against `struct`. `decode` turns a buffer of 16-byte bodies into a list of "
    "messages; `decode-and-read` reads each one's id and body in a Python loop.",
    [
        job("decode", "codec.decode", 1000, ["struct"], AtLeast(4)),
        job("decode-and-read", "codec.decode_and_read", 1000, ["struct"], AtLeast(4)),
        job("encode", "codec.encode", 1000, ["struct"]),
        job("encode-fields", "codec.encode_fields", 1000, ["struct"]),
    ],
)

CALLBACKS = Suite(
    "callbacks",
    "`Reactor` against the asyncio loops. Timers are set and then cancelled: a million on a `Reactor`, and "
    "100,000 on a `Server` and on a `Connection`. Last, joining and leaving groups, against sets in a dict.",
    [
        job("call-soon", "loops.soon_in_bulk", 10_000, LOOPS, unit="callback"),
        job("call-soon-chain", "loops.soon_in_a_chain", 10_000, LOOPS, unit="callback"),
        job("call-soon-thread", "loops.soon_from_a_thread", 20_000, LOOPS, unit="callback"),
        job("readers", "loops.readers", 20_000, LOOPS, unit="callback"),
        job("timers-fired", "loops.fired_timers", 50_000, LOOPS[:2], unit="timer"),
        job("timers-million", "loops.cancelled_timers", MILLION, LOOPS[:2], unit="timer", effort=0.6),
        server_timers("server"),
        server_timers("connection"),
        job("group-join-leave", "live_server.joins_and_leaves", 1000, ["sets"], unit="change"),
    ],
)

STREAMS = [f"{loop}+streams" for loop in LOOPS]
PROTOCOLS = [f"{loop}+batched" for loop in LOOPS]

CLIENTS = Suite(
    "clients",
    "One connection to the C floor, with 1 or 32 messages in flight: the blocking client, the asyncio "
    "client (on uvloop) and `server.connect`. Bodies have 64 bytes, or 1 MB where the name says so.",
    [
        client("client-request", "blocking", 1, ["socket"]),
        client("client-request-1mb", "blocking_large", MILLION, ["socket"]),
        client("client-pipelined", "blocking", 32, ["socket", "socket+batched"]),
        client("client-send-many", "blocking", 32, ["socket+batched"], "fastreactor+send_many"),
        client("async-client-request", "asynchronous", 1, STREAMS, "fastreactor+uvloop"),
        client("async-client-pipelined", "asynchronous", 32, STREAMS, "fastreactor+uvloop"),
        client("link-1x1x64", "link", 1, PROTOCOLS),
        client("link-1x32x64", "link", 32, PROTOCOLS),
    ],
)

STARTUP = Suite(
    "startup",
    "The time that `import` takes in a new interpreter.",
    [Row("import", Import("fastreactor"), [*map(Import, LOOPS)], metric="p50", unit="import")],
)

SUITES = [CODEC, CALLBACKS, CLIENTS, STARTUP]
