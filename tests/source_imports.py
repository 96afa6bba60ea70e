"""What each source file of the package imports or cimports."""

import ast
import re
from importlib.util import find_spec, resolve_name
from pathlib import Path

# Found without being imported, which a stale build might not survive.
PACKAGE = Path(find_spec("fastreactor").origin).parent

DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)
IMPORT = re.compile(r"^[ \t]*((?:from +[\w.]+ +)?c?import +(?:\([^)]*\)|.*))", re.MULTILINE)


def module_name(path, package=PACKAGE):
    return ".".join(path.relative_to(package.parent).with_suffix("").parts)


def imported_names(path, package=PACKAGE, only_cimports=False):
    """Absolute dotted names. `from a import b` gives `a.b`, whether or not `b` is a module."""
    text = path.read_text(encoding="utf-8")
    if path.suffix in (".pyx", ".pxd"):
        statements = IMPORT.findall(DOCSTRING.sub("", text))
        text = "\n".join(
            s.replace("cimport ", "import ") for s in statements if "cimport " in s or not only_cimports
        )
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module_name(path.parent, package))
            yield from (f"{origin}.{alias.name}" for alias in node.names)
