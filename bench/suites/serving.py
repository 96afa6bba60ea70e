"""Rows in which a server answers the C load generator."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from bench.contenders import Idle, Served, Traffic
from bench.formats import FORMATS
from bench.model import AtLeast, AtMost, Row, Suite

MIB = 1 << 20
PIPELINED, PING_PONG = Traffic(100, 32), Traffic(100)


def each(families: Iterable[str], *variants: str) -> list[str]:
    return [family + variant for family in families for variant in variants]


# Twisted and stock asyncio trail the native transports on every shape, so only the headline rows and
# those with another kind of work spend time on them.
NATIVE = ["uvloop", "zuvloop", "uvloop+aiofastnet", "asyncio+aiofastnet"]
LOOPS = [*NATIVE, "asyncio"]
EVERY_PEER = each([*LOOPS, "twisted"], "", "+batched")
BATCHED = each(NATIVE, "+batched")
BUFFERED = each(LOOPS, "+buffered")
THREADED = each(["uvloop", "zuvloop"], "+thread", "+thread+batched")
STREAMS = each(["uvloop", "zuvloop", "uvloop+aiofastnet"], "+streams")


def served(
    name: str,
    traffic: Traffic,
    peers: Iterable[str],
    *targets: AtLeast,
    subject: str = "",
    beside: Sequence[str] = (),
    **more: Any,
) -> Row:
    """All meet the same traffic. Whoever a target names runs beside the subject."""
    others = [*beside, *(target.rival for target in targets if target.rival != "peer")]
    return Row(
        name,
        Served("fastreactor" + subject, traffic),
        [Served(peer, traffic) for peer in peers],
        {other: Served(other, traffic) for other in others},
        targets,
        **more,
    )


def echo(shape: str, peers: Iterable[str], *targets: AtLeast, **more: Any) -> Row:
    return served(f"echo-{shape}", Traffic.of(shape), peers, *targets, beside=["floor"], **more)


ECHO = Suite(
    "echo",
    "TLV echo on one server core, with a Python handler called for every message.",
    [
        echo("100x32x64", EVERY_PEER, AtLeast(2), effort=1.8, keeps_every_peer=True),
        echo("16x256x16", EVERY_PEER, AtLeast(3.5), effort=1.8, keeps_every_peer=True),
        echo("100x1x64", EVERY_PEER, AtLeast(0.93, "floor"), effort=1.8, keeps_every_peer=True),
        echo("50x24x100", BATCHED, AtLeast(2)),
        echo("200x48x40", BATCHED, AtLeast(2)),
        echo("24x200x24", BATCHED, AtLeast(3.5)),
        echo("250x1x100", NATIVE, AtLeast(0.93, "floor")),
        echo("100x4x64", BATCHED),
    ],
)

BODIES = Suite(
    "bodies",
    "Bodies from empty to 16 MiB. Above 64 KiB the length takes four bytes.",
    [
        echo("100x32x0", BATCHED),
        echo("100x8x1024", BATCHED),
        echo("100x1x32000", [*NATIVE, *BUFFERED], AtLeast(0.85, "floor")),
        served("echo-8x1x1MiB", Traffic(8, 1, MIB, "tlv32"), BUFFERED, beside=["floor"]),
        served("echo-1x1x16MiB", Traffic(1, 1, 16 * MIB, "tlv32"), BUFFERED, beside=["floor"]),
    ],
)

CONNECTIONS = Suite(
    "connections",
    "From 1 to 19,000 connections, then connections that come and go: with no message, and with one.",
    [
        echo("1x1x64", NATIVE),
        echo("1000x1x64", NATIVE),
        echo("10000x1x64", NATIVE[:3], AtLeast(0.9, "floor")),
        echo("19000x1x64", NATIVE[:3], effort=1.8),
        served(
            "accept-close",
            Traffic(64, 0, churn=True),
            NATIVE,
            AtLeast(1.5, "uvloop"),
            beside=["floor"],
            metric="cpu",
            unit="connection",
        ),
        served("churn", Traffic(64, churn=True), NATIVE, beside=["floor"], metric="cpu", unit="connection"),
    ],
)


def idle(name: str, traffic: Traffic, peers: Iterable[str], limit: int) -> Row:
    rivals = [Idle(peer, traffic) for peer in peers]
    subject = Idle("fastreactor", traffic)
    return Row(name, subject, rivals, targets=[AtMost(limit)], metric="memory", unit="connection", effort=0)


MEMORY = Suite(
    "memory",
    "Growth of the server's resident memory per idle connection, after one message on each and a pause.",
    [
        idle("idle-plain", Traffic(10_000), [*NATIVE[:3], "asyncio"], 320),
        idle("idle-tls", Traffic(500, tls=True), NATIVE[:3], 27 * 1024),
    ],
)


def mode(name: str, subject: str, peers: list[str], pipelined: float) -> list[Row]:
    """The targets are set against the first peer."""
    return [
        served(f"{name}-100x32x64", PIPELINED, peers, AtLeast(pipelined, peers[0]), subject=subject),
        served(f"{name}-100x1x64", PING_PONG, peers, AtLeast(1.3, peers[0]), subject=subject),
    ]


MODES = Suite(
    "modes",
    "Dispatch modes on one server core. `+thread` is a logic thread behind a queue; with `+batched` it is "
    "handed whole reads and answers each with one write.",
    [
        *mode("queue", "+dispatch=queue", THREADED, 10),
        *mode("strand", "+dispatch=strand", THREADED, 8),
        *mode("async", "+async", STREAMS, 8),
    ],
)


def loops_and_strands(name: str, traffic: Traffic, handler: str = "") -> Row:
    others = each(["fastreactor" + handler], "", "+dispatch=strand+pool_size=2", "+dispatch=strand")
    return served(name, replace(traffic, two_cores=True), [], subject=f"{handler}+threads=2", beside=others)


def cpu_bound(name: str, setting: str) -> Row:
    def on(threads: int) -> Served:
        return Served(f"fastreactor+compute+{setting}={threads}", Traffic(16, 4, two_cores=True), True)

    return Row(name, on(2), beside={"one thread": on(1)}, targets=[AtLeast(1.7, "one thread")])


THREADS = Suite(
    "threads",
    "Servers that may use both cores, which they share with the load generator. A loop per thread beside "
    "strands, with handlers that echo or block for 1 ms; latency at 1,000 messages a second beside a "
    "CPU-bound Python thread; and CPU-bound handlers on a free-threaded interpreter.",
    [
        loops_and_strands("two-loops-100x32x64", PIPELINED),
        loops_and_strands("two-loops-100x1x64", PING_PONG),
        loops_and_strands("two-loops-blocking", Traffic(32), "+block"),
        served(
            "beside-busy-thread",
            Traffic(10, rate=1000, two_cores=True),
            each(NATIVE[:3], "+hog"),
            subject="+hog",
            beside=each(["fastreactor+hog"], "+dispatch=queue", "+dispatch=strand"),
            metric="p99",
        ),
        cpu_bound("free-threaded-loops", "threads"),
        cpu_bound("free-threaded-strands", "dispatch=strand+pool_size"),
    ],
)


def framing(name: str) -> Row:
    row = served(f"framing-{name}", replace(PIPELINED, format=name), BATCHED[:3], AtLeast(2))
    tlv = Served("fastreactor", PIPELINED)
    return replace(
        row,
        beside={"TLV": tlv, "floor": Served("floor", PIPELINED)},
        targets=[*row.targets, AtLeast(0.85, "TLV")],
    )


FRAMINGS = Suite(
    "framings",
    "Each kind of framing at 100x32x64, against TLV and against a parser written and batched by hand. "
    "`python` is TLV through a `Framer` written in Python. `raw` has no frames, and runs at 100x1x64.",
    [
        *(framing(name) for name in FORMATS if name not in ("tlv", "tlv32", "python", "raw")),
        served("framing-python", replace(PIPELINED, format="python"), BATCHED[:3]),
        served("framing-raw", replace(PING_PONG, format="raw"), NATIVE[:3]),
    ],
)

SENDING = Suite(
    "sending",
    "Answering by `send` instead of `reply`: with an id, with Modbus's keyword fields, and from a thread "
    "that the handler feeds through a queue.",
    [
        served("send-id", PIPELINED, BATCHED[:3], AtLeast(2), subject="+send"),
        served(
            "send-fields", replace(PIPELINED, format="modbus"), BATCHED[:3], AtLeast(2), subject="+fields"
        ),
        served("send-thread-100x32x64", PIPELINED, each(NATIVE[:2], "+thread"), subject="+thread"),
        served("send-thread-100x1x64", PING_PONG, each(NATIVE[:2], "+thread"), subject="+thread"),
    ],
)


BUSY_ROOM, LECTURE, SMALL_ROOM = Traffic(1000, talkers=50), Traffic(1000, talkers=1), Traffic(20, talkers=20)


def fan_out(name: str, traffic: Traffic, peers: list[str], *targets: AtLeast, subject: str = "+chat") -> Row:
    return served(name, traffic, peers, *targets, subject=subject, metric="cpu", unit="delivery")


CHATS = [*each(NATIVE[:3], "+chat+batched"), "zuvloop+chat"]

GROUPS = Suite(
    "groups",
    "One room of 1,000 members, in waves: every talker speaks, and the next wave starts once all have heard. "
    "`uvloop+chat` writes each message to each member; `+batched` joins a turn's messages first.",
    [
        fan_out("group-50-talkers", BUSY_ROOM, CHATS, AtLeast(20, "uvloop+chat")),
        fan_out("group-1-talker", LECTURE, CHATS, AtLeast(1, "uvloop+chat")),
    ],
)

TLS = Suite(
    "tls",
    "TLS 1.3 with a P-256 certificate. A handshake row's connection is new, with no resumption, and "
    "exchanges one message.",
    [
        served("tls-100x32x64", replace(PIPELINED, tls=True), each(LOOPS, "+batched"), AtLeast(1.5)),
        served("tls-100x1x64", replace(PING_PONG, tls=True), NATIVE),
        served("tls-bulk", Traffic(4, 1, MIB, "tlv32", tls=True, per_kib=True), BUFFERED, unit="KiB"),
        served("tls-handshakes", Traffic(16, churn=True, tls=True), NATIVE, metric="cpu", unit="connection"),
    ],
)

TIMEOUTS = Suite(
    "timeouts",
    "The cost of `idle_timeout`, against the same server without it.",
    [
        served(name, traffic, [], AtLeast(0.97, "fastreactor"), subject="+idle_timeout=600", effort=2.2)
        for name, traffic in [("idle-timeout-100x32x64", PIPELINED), ("idle-timeout-100x1x64", PING_PONG)]
    ],
)

LATENCY = Suite(
    "latency",
    "100 connections at a fixed offered rate, timed from when each message was due, so that a stall counts "
    "against every message it delays. Then one connection's round trip with busy polling.",
    [
        served("offered-10k", Traffic(100, rate=10_000), NATIVE, beside=["floor"], metric="p99", effort=3),
        served("offered-50k", Traffic(100, rate=50_000), NATIVE, beside=["floor"], metric="p99", effort=3),
        served(
            "busy-poll",
            Traffic(1),
            NATIVE,
            AtLeast(1, "fastreactor"),
            subject="+busy_poll=0.001",
            beside=["floor", "floor+spin"],
            metric="p50",
        ),
    ],
)

REDIS_CHATS = ["uvloop+chat+workers+redis+batched"]

BACKPLANES = Suite(
    "backplanes",
    "One room over two worker processes, against two uvloop processes joined by redis-py's pub/sub. It has "
    "1,000 members, or 20 who all talk. The workers and Redis share one core, and all their CPU counts.",
    [
        fan_out(f"{name}-{room}", traffic, REDIS_CHATS, subject=subject)
        for name, subject in [("workers", "+workers"), ("redis", "+workers+redis")]
        for room, traffic in [("50-talkers", BUSY_ROOM), ("1-talker", LECTURE), ("small-room", SMALL_ROOM)]
    ],
)

SUITES = [
    *(ECHO, BODIES, CONNECTIONS, MEMORY, MODES, THREADS, FRAMINGS),
    *(SENDING, GROUPS, TLS, TIMEOUTS, LATENCY, BACKPLANES),
]
