"""Stops a test run whose extensions are older than their source, as they would run the old code."""

import re
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

import pytest

CIMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?cimport\s+(\([^)]*\)|.*)", re.MULTILINE)
HEADER = re.compile(r'^cdef extern from "(\w+\.h)"', re.MULTILINE)


def inputs(source, package):
    """`source` and every file of the package that is compiled into it."""
    found, waiting = set(), [source, source.with_suffix(".pxd")]
    while waiting:
        path = waiting.pop()
        if path in found or not path.exists():
            continue
        found.add(path)
        text = path.read_text(encoding="utf-8")
        waiting += [package / "_poll" / header for header in HEADER.findall(text)]
        for origin, names in CIMPORT.findall(text):
            for module in [origin, *(f"{origin}.{name}" for name in re.findall(r"[\w.]+", names))]:
                if parts := module.strip(".").split("."):
                    base = path.parent if module.startswith(".") and origin else package.parent
                    waiting.append(base.joinpath(*parts[:-1], f"{parts[-1]}.pxd"))
    return found


def stale_modules(package):
    """The .pyx files under `package` whose extension is older than one of its inputs."""
    stale = []
    for source in sorted(package.rglob("*.pyx")):
        # One that was never built fails loudly on import, or belongs to another platform.
        built = source.with_suffix(EXTENSION_SUFFIXES[0])
        if built.exists() and any(p.stat().st_mtime > built.stat().st_mtime for p in inputs(source, package)):
            stale.append(source)
    return stale


def check():
    """Raise if the fastreactor that the tests import needs building again. A wheel never does."""
    stale = stale_modules(Path(find_spec("fastreactor").origin).parent)
    if stale:
        names = ", ".join(source.name for source in stale)
        raise pytest.UsageError(f"the build is older than {names}: run `pip install -e .` again")
