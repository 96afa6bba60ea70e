"""What a row declares, and what running it yields."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, Protocol

from bench.lab import Lab

Metric = Literal["rate", "cpu", "p50", "p99", "memory"]

Sample = dict[Metric, float]
"""One round: units per second; CPU per unit and latencies in µs; or bytes per connection."""

Measure = Callable[[float], Sample]
"""Runs a round of about that many seconds."""

PEER = "peer"
"""In a target, stands for the strongest of the row's peers."""


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def start(self, lab: Lab) -> AbstractContextManager[Measure]:
        """Keeps its processes and connections for as many rounds as are asked of it."""


@dataclass(frozen=True)
class AtLeast:
    """The subject is `ratio` times as good as `rival`: `PEER`, or a key of the row's `beside`."""

    ratio: float
    rival: str = PEER


@dataclass(frozen=True)
class AtMost:
    """The subject's own figure is no more than this."""

    figure: float


@dataclass(frozen=True)
class Row:
    name: str
    subject: Contender
    peers: Sequence[Contender] = ()
    """Each gets a brief trial, and the strongest go on to the rounds."""
    beside: Mapping[str, Contender] = field(default_factory=dict)
    """These run in every round."""
    targets: Sequence[AtLeast | AtMost] = ()
    metric: Metric = "rate"
    """What ratios and targets are about."""
    unit: str = "message"
    effort: float = 1
    """Scales the number of rounds: up for a fine difference, down for a slow or steady measurement."""
    keeps_every_peer: bool = False
    """For a row whose chart shows them all: a trial is too brief to set beside the rounds."""

    @property
    def all_targets(self) -> list[AtLeast | AtMost]:
        """No row should be behind its strongest peer, whatever else it aims for."""
        stated = any(isinstance(target, AtLeast) and target.rival == PEER for target in self.targets)
        return [*self.targets, AtLeast(1)] if self.peers and not stated else [*self.targets]


@dataclass(frozen=True)
class Suite:
    name: str
    about: str
    rows: Sequence[Row]


def merit(sample: Sample, metric: Metric) -> float:
    """The figure, turned so that more is better."""
    return sample[metric] if metric == "rate" else 1 / max(sample[metric], 1e-9)


@dataclass
class Result:
    """A row's samples, by contender. This is what is saved."""

    setting: str
    subject: str
    trials: dict[str, Sample] = field(default_factory=dict)
    rounds: dict[str, list[Sample]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    skipped: str = ""

    def typical(self, name: str) -> Sample:
        samples = self.rounds.get(name) or [self.trials[name]]
        return {metric: median(sample[metric] for sample in samples) for metric in samples[0]}

    def strongest_peer(self, metric: Metric) -> str | None:
        finalists = [name for name in self.trials if name in self.rounds]
        return max(finalists, key=lambda name: merit(self.typical(name), metric), default=None)

    def ratio(self, rival: str, metric: Metric) -> float | None:
        """The median, over the rounds, of how many times better the subject was in that round."""
        name = self.strongest_peer(metric) if rival == PEER else rival
        if name is None or name not in self.rounds or self.subject not in self.rounds:
            return None
        pairs = zip(self.rounds[self.subject], self.rounds[name], strict=True)
        return median(merit(ours, metric) / merit(theirs, metric) for ours, theirs in pairs)

    def meets(self, target: AtLeast | AtMost, metric: Metric) -> bool | None:
        """None when a side of the comparison did not run."""
        if self.subject not in self.rounds:
            return None
        if isinstance(target, AtMost):
            return self.typical(self.subject)[metric] <= target.figure
        ratio = self.ratio(target.rival, metric)
        return None if ratio is None else ratio >= target.ratio
