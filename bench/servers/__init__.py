"""The servers under test. Each takes NAME PORT, where NAME is a family and words joined by `+`.

All do the same work: find the frame, hand its body as `bytes` to a Python handler, and frame the answer.
"""

import argparse
import ssl
import threading
from dataclasses import dataclass

ECHO = 1
SAY = 2
BACKLOG = 4096


@dataclass(frozen=True)
class Options:
    family: str
    words: list[str]
    port: int
    format: str
    tls: ssl.SSLContext | None
    backplane: str | None


def begin() -> Options:
    """Reads the command line. The word `hog` starts a CPU-bound Python thread beside any server."""
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("port", type=int)
    parser.add_argument("--format", default="tlv")
    parser.add_argument("--certificate")
    parser.add_argument("--backplane")
    args = parser.parse_args()
    family, *words = args.name.split("+")
    tls = None
    if args.certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(args.certificate)
    if "hog" in words:
        threading.Thread(target=_hog, daemon=True).start()
    return Options(family, words, args.port, args.format, tls, args.backplane)


def compute() -> int:
    """A few hundred microseconds of pure Python that shares nothing with other threads."""
    total = 0
    for number in range(10_000):
        total += number * number
    return total


def _hog() -> None:
    while True:
        compute()
