"""What needs a process of its own: signals, exit, fork, and running out of descriptors."""

import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import support
from support import PATIENCE, Peer, frame

import fastreactor

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, fork or rlimits")
some_modes = pytest.mark.parametrize("mode", ["inline", "queue", "async"])

PRELUDE = """
import os, signal, sys, time
from support import Peer, ServerUnderTest, frame

server = ServerUnderTest(sys.argv[1]).echo(1)
server.listen(0)
server.on_start(lambda: print(server.addresses[0][1], flush=True))
"""


class Child(subprocess.Popen):
    """Runs a script, which finds a `server` in that mode waiting to be started."""

    def __init__(self, mode, script):
        roots = Path(fastreactor.__file__).parents[1], Path(support.__file__).parent
        super().__init__(
            [
                sys.executable,
                "-P",
                "-W",
                "error::ResourceWarning",
                "-c",
                PRELUDE + textwrap.dedent(script),
                mode,
            ],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, roots))},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.address = "127.0.0.1", int(self.stdout.readline() or pytest.fail(self.stderr.read()))

    def outcome(self):
        self.wait(PATIENCE)
        return self.returncode, self.stdout.read(), self.stderr.read()


@pytest.fixture
def launch(mode):
    with ExitStack() as cleanup:

        def launch(script):
            child = cleanup.enter_context(Child(mode, script))
            cleanup.callback(child.kill)
            return child

        yield launch


@posix_only
def test_sigterm_answers_what_had_arrived_and_exits_zero(launch):
    child = launch("""
        server.on(2)(lambda conn, message: time.sleep(0.001) or conn.reply(message, message.body))
        server.run()
    """)
    requests = b"".join(frame(2, b"%04d" % n) for n in range(40))
    with Peer(child.address) as peer:
        peer.sendall(requests[:160])
        peer.expect(requests[:8])
        peer.sendall(requests[160:])
        child.terminate()
        assert peer.read_to_eof() == requests[8:]
    assert child.outcome() == (0, "", "")


@posix_only
@some_modes
def test_sigint_stops_an_idle_server_and_the_old_handlers_come_back(launch):
    child = launch("""
        signal.signal(signal.SIGINT, print)
        server.run()
        print(signal.getsignal(signal.SIGINT) is print, signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
        print(signal.set_wakeup_fd(-1))
    """)
    child.send_signal(signal.SIGINT)
    assert child.outcome() == (0, "True True\n-1\n", "")


@posix_only
@pytest.mark.parametrize("mode", ["inline", "strand", "async"])
def test_a_second_signal_cuts_short_a_stop_that_a_handler_blocks(launch):
    child = launch("""
        @server.on(2)
        def block(conn, message):
            if conn.state:  # the second call, which in the async modes comes after an await
                print("blocked", flush=True)
                time.sleep(600)
            conn.state = True

        server.run()
    """)
    with Peer(child.address) as peer:
        peer.sendall(frame(2) * 2)
        assert child.stdout.readline() == "blocked\n"
        child.send_signal(signal.SIGINT)
        time.sleep(0.05)
        assert child.poll() is None
        child.terminate()
    code, _, log = child.outcome()
    assert (code, "Traceback" in log) == (0, False)


@posix_only
@some_modes
def test_an_exception_from_the_programs_own_signal_handler_stops_the_server_and_is_raised(launch):
    child = launch("""
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        server.call_soon(signal.setitimer, signal.ITIMER_REAL, 0.1)
        server.on_stop(lambda: print("stopped"))
        server.run()
    """)
    code, output, log = child.outcome()
    assert (code, output, "ZeroDivisionError" in log) == (1, "stopped\n", True)


def test_an_exit_with_the_server_running_stops_it_silently(launch):
    child = launch("""
        server.on_stop(lambda: print("stopped"))
        server.call_every(0.001, server.stats)
        peer, conn = server.pair()
        conn.call_later(60, print, "never")
        peer.ping()
        peer.close()
        never_started = ServerUnderTest(sys.argv[1])
        never_started.call_later(1, print, "never")
    """)
    assert child.outcome() == (0, "stopped\n", "")


@pytest.mark.parametrize("ending", ["pass", "del serving; gc.collect()"])
@pytest.mark.parametrize("mode", ["inline", "threads"])
def test_serve_left_pending_in_a_closed_loop_ends_without_a_traceback(launch, ending):
    child = launch(f"""
        import asyncio, gc
        loop = asyncio.new_event_loop()
        server.call_later(0, loop.stop)
        serving = loop.create_task(server.serve())
        loop.run_forever()
        loop.close()
        {ending}
    """)
    code, _, log = child.outcome()
    assert (code, "Traceback" in log) == (0, False)  # asyncio itself mentions the pending task


@posix_only
@some_modes
def test_a_forked_child_leaves_the_parents_server_alone(launch):
    child = launch("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
        server.on_stop(lambda: print("stopped"))
        with server:
            with Peer(server.addresses[0]) as peer:
                peer.ping()
                if os.fork() == 0:
                    print(server.connections[0].send(b"from the child", id=9))
                    server.connections[0].close()
                    sys.exit()
                print(os.wait()[1])
                peer.ping()
    """)
    assert child.outcome() == (0, "False\n0\nstopped\n", "")


@posix_only
def test_a_child_forked_in_a_handler_can_exit(launch):
    child = launch("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads

        @server.on(2)
        def fork(conn, message):
            if os.fork() == 0:
                sys.exit()
            conn.reply(message, b"%d" % os.wait()[1])

        server.on_close(lambda conn, reason: os.write(1, f"{reason} ".encode()))
        server.run()
    """)
    with Peer(child.address) as first, Peer(child.address) as second:
        for peer in (first, second):
            peer.sendall(frame(2) + frame(1))
            peer.expect(frame(2, b"0") + frame(1))
        child.terminate()
        assert first.read_to_eof() == second.read_to_eof() == b""
    assert child.outcome() == (0, "shutdown shutdown ", "")


@posix_only
@pytest.mark.parametrize("mode", ["inline", "async-threads"])
def test_running_out_of_descriptors_neither_spins_nor_ends_the_server(launch):
    child = launch("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        server.on(2)(lambda conn, message: conn.reply(message, b"%f" % time.process_time()))
        server.run()
    """)

    def cpu_seconds():
        early.sendall(frame(2))
        return float(early.read_frame()[1])

    with Peer(child.address) as early:
        with ExitStack() as crowd:
            for _ in range(40):
                crowd.enter_context(Peer(child.address))
            assert "ulimit -n" in child.stderr.readline()
            before = cpu_seconds()
            time.sleep(0.2)
            assert cpu_seconds() - before < 0.05
        with Peer(child.address) as late:
            late.ping()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build")
@pytest.mark.parametrize("mode", ["threads"])
def test_importing_every_extension_leaves_the_gil_off(launch):
    child = launch("""
        import importlib, importlib.machinery, pathlib, fastreactor
        package = pathlib.Path(fastreactor.__file__).parent
        for path in package.rglob("*" + importlib.machinery.EXTENSION_SUFFIXES[0]):
            folders = path.parent.relative_to(package.parent).parts
            importlib.import_module(".".join([*folders, path.name.split(".")[0]]))
        with server:
            print(sys._is_gil_enabled())
    """)
    assert child.outcome() == (0, "False\n", "")
