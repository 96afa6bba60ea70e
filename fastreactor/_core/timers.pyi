from collections.abc import Callable
from typing import final

from fastreactor._core.runqueue import RunQueue
from fastreactor._core.strand import Attachment, Strand

@final
class Timer(Attachment):
    def cancel(self) -> None: ...
    @property
    def cancelled(self) -> bool: ...

def call_later(
    strand: Strand, delay: float, function: Callable[..., object], args: tuple[object, ...], repeat: bool
) -> Timer: ...
def call_soon(
    strand: Strand, function: Callable[..., object], args: tuple[object, ...], first: bool = False
) -> Timer: ...
def end_timers(queue: RunQueue) -> None: ...
