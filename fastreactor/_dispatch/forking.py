"""A forked child shares its parent's pollers and sockets, and must let go of them untouched."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

Owner = TypeVar("Owner")

_owners: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def disown_after_fork(owner: Owner, disown: Callable[[Owner], None]) -> None:
    """Call `disown(owner)` in any child forked while `owner` lives."""
    _owners[owner] = disown


def _disown_all() -> None:
    for owner, disown in list(_owners.items()):
        disown(owner)
    _owners.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
