import os
import signal
import socket
import sys
import tempfile
from collections import Counter
from urllib.request import ProxyHandler, build_opener

import pytest
from cluster_app import Ask
from clusters import Cluster, Member, free_port, posix_only
from support import frame, wait_until


@pytest.fixture(scope="module")
def running():
    with Cluster("--port=0", "--metrics-port=0", workers=3) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    """One for all the tests that leave it running. Their connections are closed."""
    with running.members:
        yield running


def goodbyes(member):
    heard = member.read_to_eof()
    return sorted(heard[start : start + 5] for start in range(0, len(heard), 5))


def goodbyes_from(*workers):
    return [frame(Ask.BYE, b"%d" % worker) for worker in workers]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, whichever worker is free accepts")
def test_workers_share_port_0_evenly(cluster):
    shares = Counter(cluster.connect().worker for _ in range(300))
    assert len(shares) == 3 and min(shares.values()) > 50
    assert cluster.output.count("Listening on") == 1


def test_group_spans_workers_in_each_senders_order(cluster):
    members = cluster.one_on_each(b"order")
    for member in members:
        member.send_in_background(
            b"".join(frame(Ask.SAY, b"order %d %d" % (member.worker, n)) for n in range(3000))
        )
    for member in members:
        heard = {worker: [] for worker in range(3) if worker != member.worker}
        for _ in range(6000):
            worker, number = map(int, member.read_frame()[1].split())
            heard[worker].append(number)
        assert list(heard.values()) == [list(range(3000))] * 2


def test_message_sent_just_after_a_join_on_another_worker_arrives(cluster):
    sender, joiner, _ = cluster.one_on_each()
    for number in range(100):
        joiner.ask(Ask.JOIN, b"new%d" % number)
        sender.say(b"new%d" % number, b"hello")
        joiner.hear(b"hello")


def test_broadcast_reaches_every_worker_once(cluster):
    members = cluster.one_on_each()
    members[0].sendall(frame(Ask.SHOUT, b"one") + frame(Ask.SHOUT, b"two"))
    for member in members:
        member.expect(frame(Ask.SHOUT, b"one") + frame(Ask.SHOUT, b"two"))


def test_burst_larger_than_the_sockets_between_workers_arrives_whole(cluster):
    sender, member, _ = cluster.one_on_each()
    member.ask(Ask.JOIN, b"burst")
    sender.ask(Ask.BURST, b"300")
    member.hear(*[bytes(60_000)] * 300)


def test_stats_and_metrics_add_up(cluster):
    members = cluster.one_on_each()
    wait_until(lambda: members[0].totals()["connections"] == 3)
    with build_opener(ProxyHandler({})).open(cluster.printed("Metrics at ")) as page:
        assert b"\nfastreactor_connections 3.0\n" in page.read()


def test_second_server_cannot_take_half_of_the_port(cluster):
    port = cluster.address[1]
    with Cluster(f"--port={port}") as second:
        assert second.wait() == 1
        assert f"cannot listen on 127.0.0.1:{port}" in second.output


def test_two_listeners_of_one_app_cannot_share_a_port():
    port = free_port()
    with Cluster(f"--port={port}", twice=port) as cluster:
        assert cluster.wait() == 1
        assert f"cannot listen on 127.0.0.1:{port}" in cluster.output


def test_app_that_cannot_be_imported_says_so_once(tmp_path):
    with Cluster("--port=0", workers=4, broken=tmp_path) as cluster:
        assert cluster.wait() == 1
        assert cluster.output.count("RuntimeError: the import broke") == 1


def test_missing_app_is_a_usage_error():
    with Cluster("--port=0", app="absent:server") as cluster:
        assert cluster.wait() == 2
        assert "no module named 'absent'" in cluster.output


def test_failure_in_one_on_start_ends_all():
    with Cluster("--port=0", refuse=1) as cluster:
        assert cluster.wait() == 1
        assert "no database" in cluster.output and "Listening" not in cluster.output


def test_messages_from_on_start_reach_a_worker_that_starts_late():
    with socket.create_server(("127.0.0.1", 0)) as observer:
        observer.settimeout(40)
        with Cluster("--port=0", greet=observer.getsockname()[1], import_delay=0.3) as cluster:
            for member in [cluster.enter_context(observer.accept()[0]) for _ in range(2)]:
                member.settimeout(10)
                with member.makefile("rb") as heard:
                    assert {heard.read(5), heard.read(5)} == {frame(Ask.SAY, b"0"), frame(Ask.SAY, b"1")}


def test_crashed_worker_is_replaced_with_back_off_and_rejoins_the_groups(tmp_path):
    with Cluster("--port=0", broken=tmp_path / "broken") as cluster:
        survivor, victim = cluster.one_on_each(b"room")
        opened = survivor.totals()["opened"]
        (tmp_path / "broken").touch()
        victim.sendall(frame(Ask.CRASH))
        cluster.printed("replacing it in 0.2 s")
        assert "exited with status 3; replacing it in 0.1 s" in cluster.output
        assert cluster.connect().worker == 0
        (tmp_path / "broken").unlink()
        _, replacement = cluster.one_on_each()
        replacement.say(b"room", b"back")
        survivor.hear(b"back")
        assert replacement.pid != victim.pid and survivor.totals()["opened"] > opened


def test_stop_called_in_one_worker_stops_all_and_delivers_late_goodbyes():
    with Cluster("--port=0", stop_delay=0.7) as cluster:
        members = cluster.one_on_each(b"room")
        members[0].sendall(frame(Ask.STOP))
        assert [goodbyes(member) for member in members] == [goodbyes_from(0, 1)] * 2
        assert cluster.wait() == 0


@posix_only
@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C", "one by one"])
def test_signal_stops_gracefully_however_it_reaches_the_processes(how):
    with Cluster("--port=0", stop_delay=0.3) as cluster:
        members = cluster.one_on_each(b"room")
        if how == "Ctrl-C":
            os.killpg(cluster.process.pid, signal.SIGINT)
        else:
            for member in members if how == "one by one" else ():
                os.kill(member.pid, signal.SIGTERM)
            cluster.process.terminate()
        assert [goodbyes(member) for member in members] == [goodbyes_from(0, 1)] * 2
        assert cluster.wait() == 0
        assert cluster.output.count("\n") == 1


@posix_only
def test_stop_waits_past_stop_timeout_for_a_worker_that_is_getting_on():
    with Cluster("--port=0", stop_timeout=0.8) as cluster:
        idle, busy = cluster.one_on_each(b"room")
        busy.sendall(frame(Ask.BLOCK, b"0.03") * 45 + frame(Ask.SAY, b"room last"))
        cluster.printed("blocking")
        cluster.process.terminate()
        assert frame(Ask.SAY, b"last") in idle.read_to_eof()
        assert cluster.wait() == 0


@posix_only
def test_second_signal_ends_a_worker_that_is_stuck():
    with Cluster("--port=0", workers=1) as cluster:
        cluster.connect().sendall(frame(Ask.BLOCK, b"600"))
        cluster.printed("blocking")
        cluster.process.send_signal(signal.SIGINT)
        cluster.process.terminate()
        assert cluster.wait() == 1
        assert "killing worker 0" in cluster.output


@posix_only
def test_signal_to_one_worker_replaces_only_that_one():
    with Cluster("--port=0") as cluster:
        stays, leaves = cluster.one_on_each(b"room")
        wait_until(lambda: stays.totals()["connections"] == 2)
        stays.ask(Ask.JOIN, b"departures")
        os.kill(leaves.pid, signal.SIGTERM)
        assert goodbyes(leaves) == goodbyes_from(1)
        wait_until(lambda: stays.read_frame() == (Ask.BYE, b"1"))
        stays.hear(b"shutdown")
        cluster.printed("exited with status 0; replacing it")
        assert cluster.one_on_each()[0].pid == stays.pid


def test_killed_supervisor_leaves_no_orphans():
    with Cluster("--port=0") as cluster:
        members = cluster.one_on_each()
        cluster.process.kill()
        assert [member.read_to_eof() for member in members] == [b"", b""]
        cluster.wait()
        with pytest.raises(ConnectionRefusedError):
            Member(cluster.address)


@posix_only
def test_workers_share_a_unix_socket_which_is_removed_afterwards():
    with tempfile.TemporaryDirectory() as folder, Cluster(path=(path := f"{folder}/s")) as cluster:
        cluster.printed("Listening on")
        first = cluster.connect(path)
        first.ask(Ask.JOIN, b"room")
        os.kill(first.pid, signal.SIGSTOP)  # so that the other one accepts
        second = cluster.connect(path)
        second.say(b"room", b"hello")
        os.kill(first.pid, signal.SIGCONT)
        first.hear(b"hello")
        cluster.process.terminate()
        assert cluster.wait() == 0 and not os.path.exists(path)


@posix_only
def test_frozen_worker_holds_up_nobody_and_what_it_misses_is_counted():
    with Cluster("--port=0", queue=1 << 20) as cluster:
        sender, frozen = cluster.one_on_each()
        frozen.ask(Ask.JOIN, b"burst")
        os.kill(frozen.pid, signal.SIGSTOP)
        for _ in range(20):
            sender.ask(Ask.BURST, b"5")
        cluster.printed("max_backplane_queue")
        os.kill(frozen.pid, signal.SIGCONT)
        lost = wait_until(lambda: sender.totals()["lost"])
        frozen.hear(*[bytes(60_000)] * (100 - lost))
        assert frozen.ask(Ask.WHO)
