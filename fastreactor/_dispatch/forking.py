"""A forked child shares its parent's pollers and sockets, and must let go of them untouched."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

Owner = TypeVar("Owner")

_owners: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def disown_after_fork(owner: Owner, disown: Callable[[Owner], None]) -> None:
    """Call `disown(owner)` in any child forked while `owner` lives."""
    _owners[owner] = disown


def exit_child(error: BaseException) -> NoReturn:
    """End a child that was forked inside a handler. Unwinding would run its parent's hooks and clean-up."""
    code = error.code if isinstance(error, SystemExit) else repr(error)
    with suppress(Exception):
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
    os._exit(code if isinstance(code, int) else code is not None)


def _disown_all() -> None:
    for owner, disown in list(_owners.items()):
        disown(owner)
    _owners.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
