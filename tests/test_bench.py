"""The benchmark harness measures, and refuses a wrong answer. Nothing here asserts a speed."""

import shutil
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

if sys.platform != "linux" or not all(map(shutil.which, ["cc", "setpriv", "taskset"])):
    pytest.skip("the benchmarks need Linux, util-linux and a C compiler", allow_module_level=True)

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))

from bench import report  # noqa: E402
from bench.contenders import Served, Traffic  # noqa: E402
from bench.formats import FORMATS, bodies, declared, frames  # noqa: E402
from bench.harness import run_row  # noqa: E402
from bench.lab import Failure, open_lab  # noqa: E402
from bench.model import AtLeast, AtMost, Result, Row, Suite  # noqa: E402
from bench.servers.parsers import PARSERS  # noqa: E402
from bench.suites import ROWS, SUITES  # noqa: E402
from bench.suites.serving import served  # noqa: E402


@pytest.fixture(scope="module")
def lab():
    with open_lab() as lab:
        yield lab


@contextmanager
def echoing(spoil):
    """A server whose third answer on each connection passes through `spoil`; None hangs up."""

    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            for number in range(1, 1_000_000):
                try:
                    frame = self.rfile.read(68)
                    if not (answer := spoil(frame) if number == 3 else frame):
                        return
                    self.wfile.write(answer)
                except ConnectionError:
                    return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


@pytest.mark.parametrize(
    "traffic", [Traffic(1), Traffic(1, rate=10), Traffic(1, talkers=1)], ids=["closed", "paced", "fan-out"]
)
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda frame: frame[:-1] + b"!", "wrong reply"),
        (lambda frame: frame + frame[:-1] + b"!", "wrong reply"),
        (lambda frame: None, "missing reply"),
    ],
    ids=["changed", "extra", "hung up"],
)
def test_a_bad_reply_fails_the_round(lab, traffic, spoil, complaint):
    with echoing(spoil) as port, traffic.connected(lab, port) as load:
        assert load.run_round(1e-6)[0] == 1
        with pytest.raises(Failure, match=complaint):
            load.run_round(5)


def test_a_stall_is_charged_to_every_request_that_it_delays(lab):
    def stall(frame):
        time.sleep(0.3)
        return frame

    with echoing(stall) as port, Traffic(1, rate=200).connected(lab, port) as load:
        count, _, p50, _ = load.run_round(0.1)
    assert count >= 20
    assert p50 > 200_000


@pytest.mark.parametrize(
    "row",
    [
        served("echo", Traffic(4, 8), ["asyncio+batched"], beside=["floor"]),
        served("churn", Traffic(4, churn=True), ["asyncio"]),
        served("chat", Traffic(8, talkers=3), ["asyncio+chat"], subject="+chat"),
    ],
    ids=lambda row: row.name,
)
def test_every_contender_is_measured_in_every_round(lab, row):
    result = run_row(row, lab, rounds=2, seconds=0.02)
    assert result.failures == {}
    assert set(result.rounds) == {row.subject.name, row.peers[0].name, *row.beside}
    for first, second in result.rounds.values():
        assert set(first) == set(second) == {"rate", "cpu", "p50", "p99"}
        assert min(*first.values(), *second.values()) > 0


def test_a_peer_that_cannot_start_is_named_in_the_table(lab):
    row = Row("echo", Served("floor", Traffic(1)), [Served("missing_loop", Traffic(1))])
    result = run_row(row, lab, rounds=1, seconds=0.01)
    text = report.summary([Suite("suite", "", [row])], {"echo": result})
    assert "unknown (without missing_loop)" in text
    assert "No module named 'missing_loop'" in text


def test_targets_are_judged_against_the_strongest_peer():
    rates = {"ours": 300, "weak": 100, "strong": 200}
    rounds = {name: [{"rate": rate, "cpu": 1e6 / rate}] for name, rate in rates.items()}
    result = Result("", "ours", {name: rounds[name][0] for name in ("weak", "strong")}, rounds)
    for metric in ("rate", "cpu"):
        assert result.strongest_peer(metric) == "strong"
        assert result.meets(AtLeast(1.4), metric)
        assert result.meets(AtLeast(1.6), metric) is False
    assert result.meets(AtMost(3000), "cpu") is False


@pytest.mark.parametrize("name", sorted(set(PARSERS) - {"raw"}))
def test_a_peers_parser_answers_a_stream_that_arrives_in_pieces(name):
    stream, written = frames(name, 5, 64), []
    parser = PARSERS[name]()
    parser.write, parser.rest = written.append, b""
    for at in range(0, len(stream), 7):
        parser.data_received(stream[at : at + 7])
    assert written == [FORMATS[name].frame(body) for body in bodies(5, 64)]


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"raw"}))
def test_fastreactor_reads_each_format_as_it_was_written(name):
    assert [message.body for message in declared(name).decoder().feed(frames(name, 5, 64))] == bodies(5, 64)


def test_a_name_means_one_row_or_one_suite():
    names = [item.name for item in [*ROWS, *SUITES]]
    assert len(names) == len(set(names))


@pytest.mark.timeout(120)
def test_a_small_million_checks_every_connection(lab, tmp_path):
    options = ["--connections=600", "--workers=3", "--idle=0.01", "--no-accept-close", "--output", tmp_path]
    command = [sys.executable, "-m", "bench.million", "--time-limit=100", *options]
    printed = subprocess.run(command, cwd=lab.folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "600 connections, held by 3 worker processes" in printed
    for step in "connect", "echo", "broadcast", "stop":
        assert f"| {step}: checked and right | 600 | all | met |" in printed


def test_the_command_saves_rows_and_redraws_them(tmp_path):
    pytest.importorskip("matplotlib", reason="the command needs the bench extra")

    def bench(*args):
        command = [sys.executable, "-m", "bench", "--output", tmp_path, *args]
        return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout

    printed = bench("encode", "--rounds", "1", "--seconds", "0.01")
    assert b"| encode |" in printed
    (tmp_path / "ratios.svg").unlink()
    assert bench("--redraw") == printed == (tmp_path / "results.md").read_bytes()
    assert "encode" in (tmp_path / "ratios.svg").read_text(encoding="utf-8")
