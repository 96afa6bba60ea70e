"""Imports and cimports point only towards the start of LAYERS."""

import re

from source_imports import PACKAGE, imported_names, module_name

# The package's other top-level modules, and the names that it exports.
ASSEMBLY = "assembly"
LAYERS = ["base", "stats", "framing", "_poll", "_core", "_dispatch", ASSEMBLY, "cluster", "cli"]
BASE = ["_cpython", "errors", "limits"]
PLACED = dict.fromkeys(BASE, "base") | {"client": ASSEMBLY, "__main__": "cli"}
SOURCES = [path for path in sorted(PACKAGE.rglob("*")) if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]


def layer(name):
    top = [*name.split("."), ASSEMBLY][1]
    return LAYERS.index(PLACED.get(top, top if top in LAYERS else ASSEMBLY))


def own_imports(path):
    return [name for name in imported_names(path) if name.split(".")[0] == "fastreactor"]


def test_every_subpackage_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= {*LAYERS, *PLACED}


def test_no_module_imports_from_a_later_layer():
    imports = [(path, name) for path in SOURCES for name in own_imports(path)]
    backwards = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path, name in imports
        if layer(name) > layer(module_name(path)) and path != PACKAGE / "__init__.py"
    ]
    assert imports
    assert backwards == []


def test_base_modules_import_nothing_from_the_package():
    assert [name for path in SOURCES if layer(module_name(path)) == 0 for name in own_imports(path)] == []


def test_framing_knows_no_sockets():
    used = {
        name.split(".")[0] for path in SOURCES if "framing" in path.parts for name in imported_names(path)
    }
    assert not used & {"asyncio", "select", "socket", "ssl"}


def test_no_module_is_textually_included():
    include = re.compile(r"^include\s+['\"]", re.MULTILINE)
    assert [path for path in SOURCES if include.search(path.read_text(encoding="utf-8"))] == []
