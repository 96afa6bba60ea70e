"""Which pollers this platform has, and opening one by name."""

import sys
from importlib import import_module

from fastreactor._poll.poller import Poller

_HOMES = {"epoll": "Linux", "kqueue": "macOS", "poll": "any platform"}
_NATIVE = {"linux": ("epoll",), "darwin": ("kqueue",)}


def available_pollers() -> tuple[str, ...]:
    """The names of this platform's pollers, best first."""
    return (*_NATIVE.get(sys.platform, ()), "poll")


def check_poller(name: str | None) -> str:
    """The poller that `name` stands for, None being the best. Raises ValueError if there is none."""
    available = available_pollers()
    if name is None:
        return available[0]
    if name in available:
        return name
    choices = " or ".join(map(repr, available))
    if isinstance(name, str) and name in _HOMES:
        raise ValueError(f"poller {name!r} needs {_HOMES[name]}; on {sys.platform}, use {choices}")
    raise ValueError(f"unknown poller {name!r}; on {sys.platform}, use {choices}")


def open_poller(name: str | None = None) -> Poller:
    """A new poller, which the caller must close."""
    poller: Poller = import_module(f"fastreactor._poll.{check_poller(name)}").Backend()
    return poller
