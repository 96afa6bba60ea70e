"""A server's counters and gauges."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fastreactor.errors import CloseReason


@dataclass(frozen=True, kw_only=True, slots=True)
class Stats:
    """A snapshot. Counters run from the server's start, and `+` adds up several servers."""

    connections: int = 0
    """Open now, links included."""
    opened: int = 0
    refused: int = 0
    """Turned away before `on_connect`: by a limit, a bad PROXY header or a failed handshake."""
    closed: Mapping[CloseReason, int] = field(default_factory=lambda: dict.fromkeys(CloseReason, 0))
    messages_in: int = 0
    messages_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    queue_depth: int = 0
    """Connections now waiting for a thread to run their handlers."""
    queue_bytes: int = 0
    """Input that is waiting for handlers."""
    partial_bytes: int = 0
    """Memory held by incomplete frames."""
    output_bytes: int = 0
    """Memory held by unsent output."""
    loop_lag: float = 0.0
    """The longest turn that any loop took in the last few seconds."""
    backplane_lost: int = 0
    """Group messages that could not be passed to other processes."""

    def __add__(self, other: "Stats") -> "Stats":
        if not isinstance(other, Stats):
            return NotImplemented
        return Stats.total(
            {item.name: getattr(part, item.name) for item in fields(part)} for part in (self, other)
        )

    @classmethod
    def total(cls, parts: Iterable[Mapping[str, Any]]) -> "Stats":
        """Combine figures by field name."""
        totals: dict[str, Any] = {}
        closed = Counter(dict.fromkeys(CloseReason, 0))
        for part in parts:
            for name, value in part.items():
                if name == "closed":
                    closed.update({CloseReason(reason): count for reason, count in value.items()})
                elif name == "loop_lag":
                    totals[name] = max(totals.get(name, 0.0), value)
                else:
                    totals[name] = totals.get(name, 0) + value
        return cls(closed=dict(closed), **totals)
