"""How long a stop waits for each of its steps."""

import math
import time
from collections.abc import Callable, Generator

from fastreactor._core.reporting import logger
from fastreactor.limits import Limits

Steps = Generator[float | None, None, None]

# Once a stop has been cut short, each remaining step gets this long without progress.
GRACE_AFTER_DEADLINE = 0.5
GRACE_AFTER_SIGNAL = 0.1
LONGEST_POLL = 0.02


class Patience:
    """Waits while there is progress, up to a hard cap on the whole stop."""

    def __init__(self, limits: Limits, progress: Callable[[], object], give_up: Callable[[], None]) -> None:
        self._limits = limits
        self._progress = progress
        self._give_up = give_up
        self._allowed = limits.stop_timeout
        self._cap = math.inf
        self._is_out = False

    def run_out(self) -> None:
        """Any thread, and signal handlers."""
        self._is_out = True

    def wait(self, is_done: Callable[[], bool], what: str) -> Steps:
        if is_done():
            return
        began = moved_at = time.monotonic()
        self._cap = min(self._cap, began + self._limits.max_stop_time)
        progress = self._progress()
        while not is_done():
            now = time.monotonic()
            if progress != (progress := self._progress()):
                moved_at = now
            if cause := self._cause_to_give_up(now - began, now - moved_at, now):
                logger.warning("the stop gave up waiting for %s: %s", what, cause)
                self._allowed = min(self._allowed, GRACE_AFTER_DEADLINE)
                return self._give_up()
            yield min(LONGEST_POLL, 0.001 + (now - began) / 10)

    def _cause_to_give_up(self, waited: float, stalled: float, now: float) -> str | None:
        if self._is_out and waited > GRACE_AFTER_SIGNAL:
            return "it was told to hurry"
        if now > self._cap and waited > GRACE_AFTER_SIGNAL:
            return f"max_stop_time ({self._limits.max_stop_time:g} s) has passed"
        if stalled > self._allowed:
            return f"no progress within stop_timeout ({self._limits.stop_timeout:g} s)"
        return None
