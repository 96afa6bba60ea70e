"""Runs one row: a brief trial to find the strongest peers, then alternating rounds."""

from contextlib import ExitStack

from bench.lab import Failure, Lab, Unavailable
from bench.model import Contender, Measure, Result, Row, merit

BRIEF = 0.25
"""The length of a warm-up, and of each half of a trial, as a share of a round."""

FINALISTS = 4
CLOSE = 0.7
"""A peer that does this well against the best in the trial may be the stronger, so it goes on too."""


def run_row(row: Row, lab: Lab, rounds: float, seconds: float, setting: str = "") -> Result:
    result = Result(setting, row.subject.name)
    try:
        with _Heat(row, lab, seconds, result) as heat:
            if heat.enter(row.subject.name, row.subject):
                heat.choose_peers()
                for name, contender in row.beside.items():
                    heat.enter(name, contender)
                heat.alternate(max(1, round(rounds * row.effort)))
    except Unavailable as reason:
        result.skipped = str(reason)
    return result


class _Heat(ExitStack):
    """The contenders of one row that are still running. One that fails is dropped, and reported."""

    def __init__(self, row: Row, lab: Lab, seconds: float, result: Result) -> None:
        super().__init__()
        self.row, self.lab, self.seconds, self.result = row, lab, seconds, result
        self.running: dict[str, tuple[Measure, ExitStack]] = {}

    def enter(self, name: str, contender: Contender, *, trial: bool = False) -> bool:
        if name in self.running:
            return True
        try:
            stack = self.enter_context(ExitStack())
            measure = stack.enter_context(contender.start(self.lab))
            self.running[name] = measure, stack
            # The better of two, so that neither a cold start nor one hiccup puts a peer out.
            samples = [measure(self.seconds * BRIEF) for _ in range(1 + trial)]
            if trial:
                self.result.trials[name] = max(samples, key=lambda sample: merit(sample, self.row.metric))
        except Failure as failure:
            self.fail(name, failure)
        return name in self.running

    def drop(self, name: str) -> None:
        if name in self.running:
            self.running.pop(name)[1].close()

    def fail(self, name: str, failure: Failure) -> None:
        self.result.failures[name] = str(failure)
        self.result.rounds.pop(name, None)
        self.drop(name)

    def choose_peers(self) -> None:
        merits: dict[str, float] = {}
        for peer in self.row.peers:
            if self.enter(peer.name, peer, trial=True):
                merits[peer.name] = merit(self.result.trials[peer.name], self.row.metric)
            ranking = sorted(merits, key=merits.__getitem__, reverse=True)
            for place, name in enumerate(ranking):
                beaten = place >= FINALISTS or merits[name] < CLOSE * merits[ranking[0]]
                if beaten and name not in self.row.beside and not self.row.keeps_every_peer:
                    self.drop(name)

    def alternate(self, rounds: int) -> None:
        for number in range(rounds):
            # Reversing every other round cancels a drift in the machine's speed.
            for name in list(self.running)[:: -1 if number % 2 else 1]:
                try:
                    sample = self.running[name][0](self.seconds)
                    self.result.rounds.setdefault(name, []).append(sample)
                except Failure as failure:
                    self.fail(name, failure)
