"""Work that is timed inside one process.

A job takes `(who, size)`, and the port of an echo server if it is a client. It sets up and returns a step.
A step does the work, checks the outcome, and returns how many units that was.
"""

from collections.abc import Callable
from contextlib import ExitStack

Step = Callable[[], int]

kept_open = ExitStack()
"""What a job needs for as long as its process lives."""


def expect(actual: object, wanted: object) -> None:
    if actual != wanted:
        raise AssertionError(f"wrong result: {actual!r:.80} instead of {wanted!r:.80}")
