from typing import final

from fastreactor._core.bell import Bell

@final
class RunQueue:
    @property
    def bell(self) -> Bell: ...
    def counters(self) -> dict[str, int]: ...
    def count_unsettled(self) -> int: ...
