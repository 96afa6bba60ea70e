import runpy
from pathlib import Path
from types import SimpleNamespace

EXAMPLES = Path(__file__).parent.parent / "examples"


def load_example(name):
    """A fresh copy of an example's globals, so that tests share no state."""
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
