"""Percentiles of any number of samples, in bounded memory."""

from collections import defaultdict
from math import ceil

SIGNIFICANT_BITS = 8  # A percentile is at most 0.8% below the true one.


class Histogram:
    def __init__(self) -> None:
        self.count = 0
        self._buckets: defaultdict[int, int] = defaultdict(int)

    def add(self, nanoseconds: int) -> None:
        spare = nanoseconds.bit_length() - SIGNIFICANT_BITS
        self._buckets[nanoseconds >> spare << spare if spare > 0 else nanoseconds] += 1
        self.count += 1

    def percentile(self, percent: float) -> int:
        """The least sample that `percent` of all samples do not exceed."""
        rank = ceil(round(self.count * percent / 100, 6))
        for value in sorted(self._buckets):
            rank -= self._buckets[value]
            if rank <= 0:
                return value
        raise ValueError("there are no samples")


def duration_text(nanoseconds: int) -> str:
    if nanoseconds < 1e6:
        return f"{nanoseconds / 1e3:.1f} us"
    return f"{nanoseconds / 1e6:.2f} ms" if nanoseconds < 1e9 else f"{nanoseconds / 1e9:.2f} s"
