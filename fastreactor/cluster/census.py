"""Stats added up across workers, past and present."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

from fastreactor._dispatch.reactor import Reactor
from fastreactor.cluster.carriage import Losses
from fastreactor.cluster.channel import Note
from fastreactor.cluster.child import Child
from fastreactor.stats import Stats

ANSWER_SECONDS = 1.0
NO_GAUGES = dict.fromkeys(
    ["connections", "queue_depth", "queue_bytes", "partial_bytes", "output_bytes", "loop_lag"], 0
)


class Census:
    """Workers are asked only when somebody wants to know, so that idle ones sleep."""

    def __init__(self, reactor: Reactor, children: Callable[[], Iterable[Child]], losses: Losses) -> None:
        self._reactor = reactor
        self._children = children
        self._losses = losses
        self._departed = Stats()
        self._numbers = itertools.count(1)
        self._open: dict[int, tuple[set[Child], Callable[[Stats], object]]] = {}

    def take(self, report: Callable[[Stats], object]) -> None:
        """A worker that does not answer in time counts with its last answer."""
        number, asked = next(self._numbers), set(self._children())
        self._open[number] = asked, report
        for child in asked:
            child.tell(Note.ASK_STATS, number=number)
        self._reactor.call_later(ANSWER_SECONDS if asked else 0, self._conclude, number)

    def answered(self, child: Child, number: int) -> None:
        if number in self._open:
            asked = self._open[number][0]
            asked.discard(child)
            if not asked:
                self._conclude(number)

    def retire(self, child: Child) -> None:
        """Keep its counters, which must never go down."""
        self._departed += replace(child.stats, **NO_GAUGES)  # type: ignore[arg-type]
        for number in list(self._open):
            self.answered(child, number)

    def _conclude(self, number: int) -> None:
        if number in self._open:
            total = self._departed + Stats(backplane_lost=self._losses.count)
            self._open.pop(number)[1](sum((child.stats for child in self._children()), total))
