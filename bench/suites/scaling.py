"""Ten times the size should cost about ten times as much."""

from collections.abc import Callable

from bench.contenders import Job, Served, Traffic
from bench.model import AtLeast, Contender, Row, Suite


def tenfold(name: str, unit: str, size: int, sized: Callable[[int], Contender]) -> Row:
    tenth = {"a tenth": sized(size // 10)}
    targets = [AtLeast(0.67, "a tenth")]
    return Row(f"scale-{name}", sized(size), (), tenth, targets, metric="cpu", unit=unit, effort=0.6)


def serving(traffic: Traffic, words: str = "") -> Served:
    return Served("fastreactor" + words, traffic)


SCALING = Suite(
    "scaling",
    "CPU per unit at full size against a tenth of that size: 1.00x is linear, and the target allows ten "
    "times the work to cost fifteen times as much. Full size is 10,000 connections or members, 10,000 "
    "messages in flight, a 16,000 KiB body (whole, or in 256-byte pieces), a million timers, and 5,000 "
    "connections joining groups.",
    [
        tenfold("connections", "message", 10_000, lambda size: serving(Traffic(size))),
        tenfold("depth", "message", 10_000, lambda size: serving(Traffic(4, size))),
        tenfold("members", "delivery", 10_000, lambda size: serving(Traffic(size, talkers=1), "+chat")),
        tenfold(
            "body", "KiB", 16_000 << 10, lambda size: serving(Traffic(1, 1, size, "tlv32", per_kib=True))
        ),
        tenfold("pieces", "KiB", 16_000, lambda size: Job("tlv32", "codec.decode_in_pieces", size)),
        tenfold("line-pieces", "KiB", 16_000, lambda size: Job("lines", "codec.decode_in_pieces", size)),
        tenfold(
            "timers", "timer", 1_000_000, lambda size: Job("fastreactor", "loops.cancelled_timers", size)
        ),
        tenfold(
            "joins", "change", 5000, lambda size: Job("fastreactor", "live_server.joins_and_leaves", size)
        ),
    ],
)

SUITES = [SCALING]
