"""Every bound on memory and time that a server keeps."""

from dataclasses import dataclass, fields

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# Deadlines are kept as 32-bit milliseconds.
LONGEST_TIMEOUT = 20 * 24 * 3600


def check_seconds(name: str, value: object) -> None:
    """Raise unless `value` is a usable time-out."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 < value <= LONGEST_TIMEOUT:
        raise ValueError(f"{name} must be above 0 and at most {LONGEST_TIMEOUT:,} seconds, not {value!r}")


def check_count(name: str, value: object) -> None:
    """Raise unless `value` is a usable size or count."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 0 < value < 1 << 62:
        raise ValueError(f"{name} must be at least 1 and below 2**62, not {value!r}")


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """Sizes are bytes and times are seconds."""

    max_connections: int = 16_000_000
    """Connections beyond this are refused."""
    max_connections_per_address: int | None = None
    """The same for one IP address. Unlimited by default, as one proxy may bring every client."""
    backlog: int = 65_535
    """Connections that may wait to be accepted. The kernel may allow fewer."""

    output_high_water: int = 256 * KIB
    """With more unsent output than this, an accepted connection's messages wait, as does `drain()`."""
    max_output: int = 64 * MIB
    """A peer this far behind that falls further behind, or stops reading, is a `slow_consumer`."""
    max_total_output: int = GIB
    """Memory for all unsent output. Beyond it, the peers furthest behind are `slow_consumer`s."""

    input_high_water: int = 256 * KIB
    """With this much input waiting for its handler, a connection is not read."""
    max_queue: int = 64 * MIB
    """With this much input waiting in all, no connection that has input waiting is read."""
    max_total_partial: int = GIB
    """Memory for all incomplete frames. Beyond it, the largest holders are closed as `overloaded`."""

    max_backplane_queue: int = 256 * MIB
    """Group messages that may wait for another process or for Redis. Beyond it, they are counted as lost."""

    write_timeout: float = 300.0
    """A peer that takes none of its backed-up output for this long is a `slow_consumer`."""
    frame_timeout: float = 300.0
    """A peer that is silent for this long inside a frame is closed as `frame_timeout`."""
    handshake_timeout: float = 30.0
    """Time for the PROXY header and the TLS handshake."""
    close_timeout: float = 30.0
    """A closing connection is given up after this long without output progress."""
    max_close_time: float = 600.0
    """A closing connection is given up after this long, progress or not."""
    stop_timeout: float = 10.0
    """A stop is cut short after this long without progress."""
    max_stop_time: float = 300.0
    """A stop is cut short after this long, progress or not."""
    keepalive: float = 60.0
    """Silence before the kernel starts probing whether a peer is still there."""
    slow_handler: float = 0.25
    """A handler that blocks its loop for this long is named in a warning."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is float:
                check_seconds(field.name, value)
            elif value is not None or field.default is not None:
                check_count(field.name, value)
