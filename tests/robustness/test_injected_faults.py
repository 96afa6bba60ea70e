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
def run_preloaded(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "faults.c", "-ldl"], check=True)
    # Ahead of a sanitizer, which would otherwise keep malloc to itself.
    environment = os.environ | {
        "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}",
        "ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])),
    }

    def run(*arguments):
        command = [sys.executable, "-X", "faulthandler", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=50 * EFFORT)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr

    return run


@pytest.fixture
def survives(run_preloaded):
    return lambda scenario, fault: run_preloaded(HERE / "faulty_server.py", scenario, fault)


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


def test_blocking_client_loses_nothing_to_short_or_interrupted_calls(run_preloaded):
    program = f"""if True:
        import os, sys
        sys.path.append({str(HERE)!r})
        import fastreactor.client
        from faulty_server import ECHO, Fault, body_of, failing, serving, shim
        from support import MODES

        shim.faults_aim(os.fsencode(os.path.dirname(fastreactor.client.__file__)))
        bodies = [body_of(number) for number in range(60)]
        fault = Fault.SHORT | Fault.INTERRUPTED
        with serving(next(iter(MODES)), None) as server, failing(fault, 2) as injected:
            for timeout in None, 10:
                with fastreactor.connect(*server.addresses[0], timeout=timeout) as client:
                    assert [client.request(body, ECHO).body for body in bodies] == bodies
                    client.send_many(bodies, ECHO)
                    client.write_eof()
                    assert [message.body for message in client] == bodies
        assert injected[0] > 100
    """
    run_preloaded("-c", program)
