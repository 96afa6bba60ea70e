from typing import Self, final

from fastreactor._core.hub import Hub
from fastreactor._core.runqueue import RunQueue

@final
class Wire:
    def __new__(cls, hub: Hub, queue: RunQueue) -> Self: ...
    def counters(self) -> dict[str, int]: ...
    def count_progress(self) -> int: ...
