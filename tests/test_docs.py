"""Every Python block in the manual runs. A page's blocks share one namespace, in order."""

import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
RUN_STDIN = "import sys; exec(compile(sys.stdin.buffer.read(), sys.argv[1], 'exec'), {'__name__': 'manual'})"


def code_of(page):
    """The page's blocks on their own line numbers, so that a traceback points into the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + dedent(block[1])
    return code


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_of(page)]


def test_blocks_are_found():
    assert {"README.md", "guide.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_without_errors_or_warnings(page, tmp_path):
    command = [sys.executable, "-W", "error", "-c", RUN_STDIN, page]
    done = subprocess.run(
        command, input=code_of(page).encode(), cwd=tmp_path, capture_output=True, timeout=30
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")
