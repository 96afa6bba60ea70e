"""The server's and the connections' timers, and idle time-outs."""

import gc
import socket
import threading
import time
import weakref

import pytest
from support import PATIENCE, frame, wait_until

from fastreactor import Server


def test_timers_fire_in_order_and_never_early(make_server):
    server, fired = make_server().start(), []
    began = time.perf_counter()

    def set_timers():
        server.call_later(0.005, fired.append, "cancelled").cancel()
        server.call_soon(fired.append, "cancelled").cancel()
        server.call_soon(fired.append, "soon")
        server.call_later(-1, fired.append, "overdue")
        for n in range(20):
            server.call_later(0.01, fired.append, n)
        server.call_later(0.02, lambda: fired.append(time.perf_counter() - began))

    for never in (1e300, float("inf")):
        server.call_later(never, fired.append, "never")
    server.call_soon(set_timers)
    wait_until(lambda: len(fired) == 23)
    assert fired[:-1] == ["soon", "overdue", *range(20)]
    assert fired[-1] >= 0.02


def test_a_timer_from_another_thread_wakes_a_sleeping_server(make_server):
    server = make_server()
    conns = [server.pair()[1] for _ in range(2)]
    for owner in (server, *conns):
        fired = threading.Event()
        owner.call_later(0.002, fired.set)
        assert fired.wait(PATIENCE)


def test_timers_set_beforehand_follow_on_start_and_end_with_the_run(make_server):
    server, history = make_server(), []
    server.call_soon(history.append, "soon")
    server.on_start(lambda: history.append("start"))
    pending = server.call_later(60, history.append, "never")
    server.start().finish()
    assert history == ["start", "soon"]
    assert pending.cancelled


def test_call_every_set_beforehand_ticks_in_every_run_until_it_is_cancelled(make_server):
    server, ticks = make_server(), []
    timer = server.call_every(0.001, ticks.append, "lasting")
    server.call_later(0, ticks.append, "once")
    server.call_soon(server.call_every, 0.001, ticks.append, "set in the first run")
    for expected in ({"lasting", "once", "set in the first run"}, {"lasting"}):
        ticks.clear()
        server.start()
        wait_until(lambda expected=expected: set(ticks) == expected and ticks.count("lasting") > 2)
        server.finish()
        assert (set(ticks), timer.cancelled) == (expected, False)
    timer.cancel()
    ticks.clear()
    server.start().call_later(0.005, ticks.append, "later")
    assert wait_until(lambda: ticks) == ["later"]


@pytest.mark.parametrize("runs", [0, 1])
def test_a_server_that_only_its_timers_and_links_refer_to_is_collected(runs):
    server = Server()
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        server.call_every(60, server.stats)
        server.connect(*upstream.getsockname())
        for _ in range(runs):
            with server:
                wait_until(lambda stats=server.stats: stats().opened)
    server.call_later(60, server.stop)
    server.call_soon(server.stop)
    dropped = weakref.ref(server)
    del server
    wait_until(lambda: gc.collect() >= 0 and dropped() is None)


def test_call_soon_keeps_its_order_whether_handles_are_kept_dropped_or_cancelled(make_server):
    server, calls, kept = make_server().start(), [], []

    def schedule(numbers):
        for number in numbers:
            timer = server.call_soon(calls.append, number)
            if number % 7 == 0:
                kept.append(timer)
            elif number % 7 == 3:
                timer.cancel()
            del timer

    def schedule_and_cancel():
        schedule(range(2000))
        for timer in kept[::2]:
            timer.cancel()
        server.call_soon(chain, 2000)

    def chain(number):
        calls.append(number)
        if number < 3000:
            server.call_soon(chain, number + 1)

    server.call_soon(schedule_and_cancel)
    wait_until(lambda: calls[-1:] == [3000])
    assert calls == [number for number in range(3001) if number >= 2000 or number % 14 not in (0, 3, 10)]
    assert [timer.cancelled for timer in kept] == [index % 2 == 0 for index in range(len(kept))]


def test_call_soon_lets_go_of_its_arguments_once_it_has_run(make_server):
    server, events = make_server().start(), [threading.Event() for _ in range(3)]
    references = [weakref.ref(event) for event in events]
    while events:
        server.call_soon(threading.Event.set, events.pop())
    wait_until(lambda: not any(reference() for reference in references))


def test_no_timer_runs_after_on_start_has_failed(make_server):
    server, fired = make_server(), []

    @server.on_start
    def open_database():
        server.call_soon(fired.append, "set by the hook")
        time.sleep(0.005)
        raise OSError("no database")

    server.call_soon(fired.append, "soon")
    server.call_later(0, fired.append, "later")
    server.call_every(0.001, fired.append, "every")
    with pytest.raises(OSError, match="no database"):
        server.start()
    assert fired == []


def test_cancelled_timers_do_not_pile_up_while_the_server_is_not_running():
    server = Server()
    kept = server.call_later(60, print)
    for _ in range(10_000):
        server.call_later(60, print).cancel()
    assert sum(type(thing) is type(kept) for thing in gc.get_objects()) < 1000


def test_call_every_skips_the_ticks_that_it_missed(make_inline_server):
    server, ticks = make_inline_server(), []

    def tick():
        if not ticks:
            time.sleep(0.1)
        ticks.append(time.monotonic())
        if len(ticks) == 5:
            timer.cancel()

    timer = server.call_every(0.01, tick)
    server.start()
    wait_until(lambda: timer.cancelled)
    assert ticks[4] - ticks[0] >= 0.03  # catching up would take no time
    time.sleep(0.02)
    assert len(ticks) == 5


def test_a_failing_timer_is_logged_and_goes_on(make_server, caplog):
    server = make_server().start()
    server.call_every(0.001, lambda: 1 / 0)
    wait_until(lambda: len(caplog.records) >= 2)
    assert caplog.records[1].exc_info[0] is ZeroDivisionError


def test_a_connections_failing_timer_closes_it(make_inline_server):
    server = make_inline_server()
    _, conn = server.pair()
    conn.call_later(0, lambda: 1 / 0)
    assert server.reason(conn) == "handler_error"


def test_a_cancelled_timer_lets_go_of_its_arguments(make_inline_server):
    argument = threading.Event()
    watcher = weakref.ref(argument)
    timer = make_inline_server().start().call_later(60, print, argument)
    del argument
    assert watcher() is not None
    timer.cancel()
    assert watcher() is None


def test_a_silent_peer_is_closed_as_idle(make_server):
    server = make_server().echo()
    (exempt, _), (peer, conn) = server.pair(), server.pair()
    began = time.monotonic()
    conn.idle_timeout = 0.02
    assert peer.read_to_eof() == b""
    assert time.monotonic() - began >= 0.02
    assert server.reason(conn) == "idle"
    exempt.ping()


@pytest.mark.parametrize("mode", ["inline", "queue"])
def test_a_slow_handlers_time_is_not_the_peers_idleness(make_server):
    server = make_server().echo(1)

    @server.on(2)
    def dawdle(conn, message):
        conn.idle_timeout = 0.02
        time.sleep(0.06)

    peer = server.peer()
    peer.sendall(frame(2) + frame(1))
    assert peer.read_to_eof() == frame(1)


def test_timers_outlast_a_start_that_found_its_port_in_use(make_server):
    server = make_server()
    fired = threading.Event()
    server.call_later(0.01, fired.set)
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        server.listen(squatter.getsockname()[1])
        with pytest.raises(OSError, match="cannot listen"), server:
            pass
    with server:
        assert fired.wait(10)
