import os
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import stale_build

SOURCES = {
    "_core/loop.pyx": "from fastreactor._core.table cimport (\n    Table,\n)\nfrom .other import name\n",
    "_core/loop.pxd": "",
    "_core/table.pxd": "from .._poll cimport system\n",
    "_core/other.pxd": "",
    "_poll/system.pxd": 'cdef extern from "platform.h":\n    pass\n',
    "_poll/platform.h": "",
    f"_core/loop{EXTENSION_SUFFIXES[0]}": "",
}


@pytest.fixture
def package(tmp_path):
    for name, text in SOURCES.items():
        path = tmp_path / "fastreactor" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1e9, 1e9))
    return tmp_path / "fastreactor"


@pytest.mark.parametrize(
    "edited", ["_core/loop.pyx", "_core/loop.pxd", "_core/table.pxd", "_poll/system.pxd", "_poll/platform.h"]
)
def test_only_an_edit_to_what_is_compiled_in_stops_the_run(package, edited):
    (package / "_core/other.pxd").touch()
    stale_build.check(package)
    (package / edited).touch()
    with pytest.raises(pytest.UsageError, match=r"loop\.pyx is stale"):
        stale_build.check(package)
