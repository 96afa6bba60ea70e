import json
import re
import signal
import socket
import ssl
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_server import unused_address

import fastreactor
from fastreactor.cli import main
from fastreactor.cli.latency import Histogram
from fastreactor.framing import MODBUS, RAW
from fastreactor.testing import running

COMMAND = [sys.executable, "-m", "fastreactor"]
APP = """
import fastreactor
server = fastreactor.Server()
server.on(1)(lambda conn, message: conn.reply(message, b"pong"))
server.on_stopping(lambda: server.broadcast(b"bye", id=2))
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="signals cannot be sent to one process")


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def announced_port(process):
    return int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder. Gives the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(line):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        sys.modules.pop("app", None)
        return code, *capsys.readouterr()

    return command


@pytest.fixture(scope="module")
def target():
    server = fastreactor.Server()
    server.on(1)(lambda conn, message: conn.reply(message, message.body))
    server.on(2)(lambda conn, message: None)

    @server.on(3)
    def answer_slowly_among_other_messages(conn, message):
        conn.send(b"", id=9)
        time.sleep(0.01)
        conn.send(b"", id=4)

    @server.on(5, 6)
    def give_up_after_ten(conn, message):
        conn.state = (conn.state or 0) + 1
        if conn.state <= 10:
            conn.reply(message, b"")
        elif message.id == 5:
            conn.close()

    with running(server) as app:
        yield "{}:{}".format(*app.address)


def test_version_is_the_one_in_the_package_metadata(command):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert command("--version") == (0, f"fastreactor {project['version']}\n", "")


@posix_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_run_serves_an_app_with_metrics_and_stops_gracefully(tmp_path, stop):
    (tmp_path / "app.py").write_text(APP)
    with started("run", "app:server", "--port", "0", "--metrics-port", "0", cwd=tmp_path) as process:
        metrics_port, port = announced_port(process), announced_port(process)
        with fastreactor.connect("127.0.0.1", port, timeout=10) as client:
            assert client.request(b"", id=1).body == b"pong"
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{metrics_port}/metrics") as page:
                assert b"\nfastreactor_connections 1.0\n" in page.read()
            process.send_signal(stop)
            assert [message.body for message in client] == [b"bye"]
        assert process.wait(10) == 0


def test_run_adds_no_listener_to_an_app_that_has_its_own(command, tmp_path):
    (tmp_path / "app.py").write_text(APP + "server.listen(0)\nserver.on_start(server.stop)\n")
    code, output, _ = command("run ./app.py:server")
    assert code == 0 and re.fullmatch(r"Listening on 127\.0\.0\.1:\d{5}\n", output)
    assert "add --port" in command("run app:server --host 127.0.0.1")[2]


@pytest.mark.parametrize("path", ["{}/v1.0/app.py", "../v1.0/app.py", "{}/v1.0/app"])
def test_run_takes_a_file_outside_the_current_folder(command, tmp_path, monkeypatch, path):
    for folder in ("v1.0", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "v1.0/app.py").write_text(APP + "server.on_start(server.stop)\n")
    (tmp_path / "elsewhere/app.py").write_text("raise ValueError('the wrong app')")
    monkeypatch.chdir(tmp_path / "elsewhere")
    code, output, _ = command(f"run {path.format(tmp_path)}:server --port 0")
    assert code == 0 and output.startswith("Listening on")


def test_run_imports_a_file_as_part_of_its_package(command, tmp_path):
    (package := tmp_path / "deployed/shop").mkdir(parents=True)
    (package / "__init__.py").write_text(APP)
    (package / "main.py").write_text("from . import server\nserver.on_start(server.stop)\n")
    assert command(f"run {package}/main.py:server --port 0")[0] == 0


def test_run_refuses_a_file_that_another_module_hides(command, tmp_path):
    (tmp_path / "json.py").write_text(APP)
    code, _, errors = command(f"run {tmp_path}/json.py:server")
    assert code == 2 and "rename" in errors


def test_async_handler_on_the_logic_queue_is_one_line_that_names_it(command, tmp_path):
    app = APP.replace("Server()", "Server(dispatch='queue')")
    (tmp_path / "app.py").write_text(app + "@server.on(2)\nasync def look_up(conn, message): pass\n")
    code, _, errors = command("run app:server --port 0")
    assert code == 1 and re.fullmatch(r"fastreactor run: error: look_up .* `async def`.*\n", errors)


@pytest.mark.parametrize("line", ["echo --port {}", "echo --port 0 --metrics-port {}"])
def test_port_in_use_is_one_line_that_names_it(command, line):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, _, errors = command(line.format(port))
    assert code == 1 and re.fullmatch(rf"fastreactor echo: error: .*127\.0\.0\.1:{port}.*\n", errors)


def test_app_that_runs_itself_on_import_is_told_to_guard_that(command, tmp_path):
    (tmp_path / "app.py").write_text("import fastreactor\nserver = fastreactor.Server()\nserver.run()\n")
    code, _, errors = command("run app:server --port 0")
    assert code == 1 and 'if __name__ == "__main__"' in errors


def test_app_that_fails_to_import_shows_its_own_error(command, tmp_path):
    (tmp_path / "app.py").write_text("import a_missing_dependency\n")
    code, _, errors = command("run app:server")
    assert code == 1 and 'app.py", line 1' in errors and "a_missing_dependency" in errors


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run app", "not MODULE:NAME"),
        ("run absent.app:server", "no module named 'absent.app'"),
        ("run ../absent/json.py:loads", "no file .*json.py"),
        ("run json:server", "nothing named 'server'"),
        ("run json:loads", "not a fastreactor.Server"),
        ("echo --port 70000", "not a port"),
        ("echo --framing xml", "'xml' is not a framing"),
        ("send nowhere hello", "not HOST:PORT"),
        ("send {} hello --id 70000", "70,?000"),
        ("send {} hello --hex", "hexadecimal"),
        ("send {} hello --field unit", "NAME=NUMBER"),
        ("send {} hello --framing modbus", "transaction"),
        ("send {} hello --cafile absent.pem", "absent.pem"),
        ("bench {} --connections 0", "--connections"),
        ("bench {} --size 70000", "70,?000"),
    ],
)
def test_wrong_command_line_exits_with_2_and_its_cause(command, target, line, cause):
    code, output, errors = command(line.format(target))
    assert (code, output) == (2, "") and re.search(cause, errors.splitlines()[-1])


def test_echo_and_send_work_together_with_another_framing(command):
    with started("echo", "--port", "0", "--framing", "modbus") as process:
        port = announced_port(process)
        line = f"send :{port} 00ff --hex --framing modbus --id 3 --field transaction=0x10 --field unit=1"
        assert command(line) == (0, "id=3 transaction=16 unit=1 00 ff\n", "")
        with fastreactor.connect("127.0.0.1", port, framing=MODBUS, timeout=10) as client:
            assert client.request(b"hi", id=4, transaction=1, unit=2).body == b"hi"


def test_send_prints_every_reply_escaped(command, target):
    assert command(f"send {target} one \x1b[2J") == (0, "id=1 b'one'\nid=1 b'\\x1b[2J'\n", "")
    assert command(f"send {target} one --id 2 --no-reply") == (0, "", "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("send {target} hello --id 2 --timeout 0.05", "timed out"),
        ("send {target} hello --id 99", "without a reply"),
        ("send {closed} hello", "cannot connect to 127.0.0.1"),
        ("bench {closed}", "cannot connect to 127.0.0.1"),
        ("bench {target} --id 99", "check --id"),
        ("bench {target} --id 5 -c 3", "3 of 3 connections were lost"),
        ("bench {target} --id 6 -c 3 -p 2 -d 0.1 --timeout 0.3", "6 requests had no reply"),
    ],
)
def test_failure_exits_with_1_and_one_line(command, target, line, cause):
    code, _, errors = command(line.format(target=target, closed="{}:{}".format(*unused_address())))
    assert code == 1 and cause in errors and errors.count("\n") == 1


def test_bench_counts_what_the_server_answered_over_tls(command, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server, sizes = fastreactor.Server(), []
    server.on(1)(lambda conn, message: (sizes.append(len(message.body)), conn.reply(message, b"")))
    server.listen(0, ssl=context)
    with running(server) as app:
        code, output, _ = command(f"bench :{app.address[1]} -c 3 -p 4 -s 10 -d 0.1 --json --cafile ca.pem")
    assert code == 0 and set(sizes) == {10}
    assert json.loads(output)["replies"] == len(sizes) - 1  # The first request is a trial.


@pytest.mark.parametrize(("size", "pipeline", "growth"), [(10, 8, 1), (10, 8, 3), (300_000, 1, 1)])
def test_bench_counts_unframed_replies_however_they_are_cut(command, size, pipeline, growth):
    server = fastreactor.Server(RAW)
    server.on_message(lambda conn, message: conn.write(message.body * growth))
    with running(server) as app:
        line = (
            f"bench :{app.address[1]} --framing raw -c 2 -p {pipeline} -s {size} -d 0.05 --json --timeout 2"
        )
        code, output, _ = command(line)
    assert (code, json.loads(output)["replies"]) == (0, server.stats().bytes_in // size - 1)


@posix_only
def test_interrupted_bench_reports_what_it_measured(target):
    with started(
        "bench", target, "-c", "1", "--id", "3", "--expect", "4", stderr=subprocess.STDOUT
    ) as process:
        assert "1 of 5 s" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert [line.split()[0] for line in process.stdout] == ["Load", "Rate", "Latency"]
        assert process.wait(10) == 0


def test_bench_times_only_the_expected_replies(command, target):
    code, output, _ = command(f"bench {target} --id 3 --expect 4 -c 1 -d 0.05")
    assert code == 0 and float(re.search(r"p50 ([\d.]+) ms", output)[1]) > 9


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.integers(0, 10**12), min_size=1), st.integers(1, 100))
def test_percentiles_are_within_one_percent(samples, percent):
    histogram = Histogram()
    for sample in samples:
        histogram.add(sample)
    exact = sorted(samples)[-(-len(samples) * percent // 100) - 1]
    assert exact * 0.99 <= histogram.percentile(percent) <= exact
