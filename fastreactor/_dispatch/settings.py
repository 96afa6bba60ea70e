"""What `Server(...)` was given, checked."""

import os
from dataclasses import dataclass
from typing import Literal, get_args

from fastreactor._dispatch.listening import Heartbeat, check_type
from fastreactor._poll import check_poller
from fastreactor.framing import Framing
from fastreactor.limits import Limits, check_count, check_seconds

Dispatch = Literal["inline", "queue", "strand"]

MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    framing: Framing
    threads: int
    dispatch: Dispatch
    pool_size: int | None
    idle_timeout: float | None
    heartbeat: Heartbeat | None
    limits: Limits
    poller: str | None
    busy_poll: float | None

    def __post_init__(self) -> None:
        check_type("framing", self.framing, Framing, "a Framing, such as fastreactor.TLV")
        check_type("limits", self.limits, Limits, "a Limits")
        check_poller(self.poller)
        if self.dispatch not in get_args(Dispatch):
            raise ValueError(f'dispatch must be "inline", "queue" or "strand", not {self.dispatch!r}')
        check_threads("threads", self.threads)
        if self.pool_size is not None:
            check_threads("pool_size", self.pool_size)
            if self.dispatch != "strand":
                raise ValueError(f'pool_size needs dispatch="strand"; dispatch="{self.dispatch}" has no pool')
        if self.idle_timeout is not None:
            check_seconds("idle_timeout", self.idle_timeout)
        if self.busy_poll not in (None, 0):
            check_seconds("busy_poll", self.busy_poll)

    @property
    def workers(self) -> int:
        """Threads that run handlers and no loop."""
        if self.dispatch == "strand":
            return self.pool_size or min(32, 4 * (os.cpu_count() or 1) + 8)
        return 1 if self.dispatch == "queue" else 0


def check_threads(name: str, count: int) -> None:
    check_count(name, count)
    if count > MAX_THREADS:
        raise ValueError(f"{name} must be at most {MAX_THREADS}, not {count}")
