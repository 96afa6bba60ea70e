"""Stops a test run whose extensions are older than their source, as they would run the old code."""

from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
from source_imports import PACKAGE, imported_names


@cache
def direct_inputs(path, package):
    """The interfaces and the header that `path` names."""
    text = path.read_text(encoding="utf-8")
    found = [path.with_suffix(".pxd")]
    if '"platform.h"' in text:
        found.append(package / "_poll" / "platform.h")
    for name in imported_names(path, package, only_cimports=True):
        parts = name.split(".")
        found += [package.parent / f"{'/'.join(module)}.pxd" for module in (parts, parts[:-1])]
    return {path for path in found if path.exists()}


def inputs(source, package):
    """`source` and every file of the package that is compiled into it."""
    found, waiting = set(), {source}
    while waiting:
        path = waiting.pop()
        found.add(path)
        if path.suffix != ".h":
            waiting |= direct_inputs(path, package) - found
    return found


def check(package=PACKAGE):
    """Raise if the fastreactor that the tests import needs building again. A wheel never does."""
    stale = []
    for source in sorted(package.rglob("*.pyx")):
        # One that was never built fails loudly on import, or belongs to another platform.
        built = source.with_suffix(EXTENSION_SUFFIXES[0])
        if built.exists() and any(p.stat().st_mtime > built.stat().st_mtime for p in inputs(source, package)):
            stale.append(source.name)
    if stale:
        raise pytest.UsageError(f"the build of {', '.join(stale)} is stale: run `pip install -e .` again")
