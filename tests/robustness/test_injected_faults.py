"""Failing system calls and allocations. faulty_server.py holds the checks, and faults.c the failures."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from effort import EFFORT

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="preloads a library into glibc"),
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
]


@pytest.fixture(scope="module")
def survives(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "faults.c", "-ldl"], check=True)
    # Ahead of a sanitizer, which would otherwise keep malloc to itself.
    environment = os.environ | {
        "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}",
        "ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])),
    }

    def run(scenario, fault):
        command = [sys.executable, "-X", "faulthandler", HERE / "faulty_server.py", scenario, fault]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=50 * EFFORT)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr

    return run


@pytest.mark.parametrize("fault", ["SHORT", "INTERRUPTED+WOULD_BLOCK+NO_BUFFERS", "ACCEPT"])
def test_passing_failures_lose_nothing(survives, fault):
    survives("now_and_then", fault)


@pytest.mark.parametrize("fault", ["WATCH+SHORT", "MEMORY", "MEMORY+SHORT"])
def test_worse_failures_end_a_connection_but_never_skip_a_frame(survives, fault):
    survives("now_and_then", fault)


@pytest.mark.parametrize("fault", ["NO_BUFFERS", "ACCEPT", "MEMORY"])
def test_lasting_failures_do_not_make_the_loop_spin(survives, fault):
    survives("for_a_while", fault)


def test_close_from_another_thread_needs_no_memory(survives):
    survives("during_a_close", "MEMORY")


def test_listener_that_cannot_be_watched_is_tried_again(survives):
    survives("while_adding_a_listener", "WATCH")


def test_connection_that_there_is_no_memory_for_is_refused(survives):
    survives("at_the_first_connection", "MEMORY")
