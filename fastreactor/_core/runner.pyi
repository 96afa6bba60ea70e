from collections.abc import Callable
from threading import Lock
from typing import Self, final

from fastreactor._core.hub import Hub
from fastreactor._core.runqueue import RunQueue
from fastreactor._core.slice import Slice

@final
class Runner:
    queue: RunQueue
    driver: Callable[[Slice], None] | None
    busy: bool
    def __new__(cls, hub: Hub, queue: RunQueue) -> Self: ...
    def turn(self) -> float: ...
    def work(self, lead: Lock) -> None: ...
    def halt(self) -> None: ...
