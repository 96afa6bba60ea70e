"""Everything that the engine logs. Each kind of record is rate-limited, and peers' bytes are escaped."""

import errno
import logging
import os
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastreactor._poll import socket_error
from fastreactor.errors import CloseReason, FramingError
from fastreactor.limits import Limits

if TYPE_CHECKING:
    from fastreactor._core.connection import Connection

logger = logging.getLogger("fastreactor")

BURST = 10
SECONDS_PER_RECORD = 5.0
MISHAPS = ("accept_failed", "too_many_connections", "output_lost", "input_lost")
ACCEPT_ADVICE = {
    errno.EMFILE: "the process is at its descriptor limit (RLIMIT_NOFILE, `ulimit -n`)",
    errno.ENFILE: "the system is at its descriptor limit (fs.file-max)",
}


def describe(address: object) -> str:
    """`host:port`, for a log or an error."""
    if not isinstance(address, tuple):
        return repr(address) if address else "a Unix socket's peer"
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def name_of(callback: object) -> str:
    if isinstance(hooks := getattr(callback, "hooks", None), tuple):
        return " or ".join(map(name_of, hooks))
    callback = getattr(callback, "func", callback)
    name = getattr(callback, "__qualname__", type(callback).__qualname__)
    code = getattr(callback, "__code__", None)
    return f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})" if code else name


def escape(text: object) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def escape_traceback(record: logging.LogRecord) -> bool:
    """An exception's text may quote a peer. Formatters use `exc_text` where it is set."""
    if record.exc_info and record.exc_info[1] is not None:
        # Each part is one frame or one message, and only frames and nested parts are indented.
        parts = traceback.format_exception(record.exc_info[1])
        lines = (part.splitlines() if part.startswith(" ") else [part.strip("\n")] for part in parts)
        record.exc_text = "\n".join(escape(line) for part in lines for line in part)
    return True


logger.addFilter(escape_traceback)


@dataclass(slots=True)
class Allowance:
    records: float
    since: float
    level: int
    held_back: int = 0


class RateLimitedLog:
    """A burst of each kind gets through, then a trickle that says how many were left out."""

    def __init__(self) -> None:
        self._allowances: dict[str, Allowance] = {}
        self._lock = threading.RLock()

    def log(
        self, level: int, kind: str, text: str, *args: object, error: BaseException | None = None
    ) -> None:
        now = time.monotonic()
        with self._lock:
            allowance = self._allowances.setdefault(kind, Allowance(BURST, now, level))
            allowance.records = min(BURST, allowance.records + (now - allowance.since) / SECONDS_PER_RECORD)
            allowance.since = now
            if allowance.records < 1:
                allowance.held_back += 1
                return
            allowance.records -= 1
            held_back, allowance.held_back = allowance.held_back, 0
        if held_back:
            text += f" ({held_back:,} more like this were not logged)"
        logger.log(level, text, *args, exc_info=error)

    def flush(self) -> None:
        with self._lock:
            allowances, self._allowances = self._allowances, {}
        for kind, allowance in allowances.items():
            if allowance.held_back:
                logger.log(
                    allowance.level, "%d more records of %s were not logged", allowance.held_back, kind
                )


class Reporter(RateLimitedLog):
    """Any thread may call any method."""

    def __init__(self, limits: Limits, fatal: Callable[[BaseException], None]) -> None:
        super().__init__()
        self._limits = limits
        self.fatal = fatal
        self.starting = False

    def warn(self, kind: str, text: str, *args: object) -> None:
        self.log(logging.WARNING, kind, text, *args)

    def handler_failed(self, conn: "Connection", handler: object, error: BaseException) -> None:
        name = name_of(handler)
        kind = f"{type(error).__name__} in {name}"
        self.log(logging.ERROR, kind, "%s failed for %s", name, describe(conn.peer), error=error)

    def callback_failed(self, callback: object, error: BaseException) -> None:
        if self.starting:
            return self.fatal(error)
        name = name_of(callback)
        self.log(logging.ERROR, f"{type(error).__name__} in {name}", "%s failed", name, error=error)

    def slow_handler(self, callback: object, seconds: float) -> None:
        name = name_of(callback)
        self.warn(
            f"slowness in {name}",
            '%s blocked its loop for %.2f s; dispatch="strand" suits handlers that block',
            name,
            seconds,
        )

    def bad_frame(self, conn: "Connection", error: BaseException) -> None:
        if isinstance(error, FramingError):
            self.warn("bad_frame", "closed as bad_frame: %s %s", describe(conn.peer), escape(error))
        else:
            self.log(
                logging.ERROR,
                "framer failure",
                "cutting a frame from %s failed",
                describe(conn.peer),
                error=error,
            )

    def cut_short(self, conn: "Connection", size: int) -> None:
        text = "closed as bad_frame: %s sent EOF %d bytes into an incomplete frame"
        self.warn("bad_frame", text, describe(conn.peer), size)

    def unknown_id(self, conn: "Connection", id: object) -> None:
        text = "closed as unknown_id: %s sent id %r, which no handler takes; on_message would take any"
        self.warn("unknown_id", text, describe(conn.peer), id)

    def closed(self, conn: "Connection", reason: CloseReason, unhandled: int, error: object) -> None:
        limits = self._limits
        cause = {
            CloseReason.slow_consumer: "did not keep up with its output"
            f" (max_output is {limits.max_output:,}, max_total_output {limits.max_total_output:,},"
            f" write_timeout {limits.write_timeout:g} s)",
            CloseReason.frame_timeout: f"was silent inside a frame for {limits.frame_timeout:g} s",
            CloseReason.overloaded: "was dropped for lack of memory"
            f" (max_total_partial is {limits.max_total_partial:,},"
            f" max_total_output {limits.max_total_output:,})",
            CloseReason.tls_error: f"broke TLS: {escape(error or 'EOF inside a record')}",
            CloseReason.shutdown: "was paused, behind, or inside a frame",
        }[reason]
        loss = f"; {unhandled:,} bytes of its input were not handled" if unhandled else ""
        self.warn(reason, "closed as %s: %s %s%s", reason, describe(conn.peer), cause, loss)

    def failed_greeting(self, peer: object, error: BaseException) -> None:
        self.warn("failed handshakes", "refused %s during its handshake: %s", describe(peer), escape(error))

    def too_many_from(self, peer: object) -> None:
        text = "refused %s: its address has max_connections_per_address (%d) open"
        self.warn(
            "max_connections_per_address", text, describe(peer), self._limits.max_connections_per_address
        )

    def mishap(self, code: int, count: int, detail: int) -> None:
        """What a loop counted since it last had reason to take the GIL."""
        kind = MISHAPS[code]
        if kind == "accept_failed":
            advice = ACCEPT_ADVICE.get(detail, "they wait in the backlog")
            self.warn(kind, "cannot accept connections (%s): %s", socket_error(detail).strerror, advice)
        elif kind == "too_many_connections":
            text = "refused %d connections: max_connections (%d) are open, or memory ran out"
            self.warn(kind, text, count, self._limits.max_connections)
        elif kind == "output_lost":
            self.warn(kind, "lost up to %d bytes of output that %d closing peers never took", detail, count)
        else:
            self.warn(kind, "lost %d bytes of input that arrived after the stop began", detail)
