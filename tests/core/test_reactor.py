"""The bare loop."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from support import PATIENCE

from fastreactor import Reactor


@pytest.fixture
def reactor(poller):
    with Reactor(poller=poller) as reactor:
        yield reactor


@pytest.fixture
def make_pair():
    with ExitStack() as cleanup:
        yield lambda: [cleanup.enter_context(end) for end in socket.socketpair()]


@contextmanager
def in_background(reactor):
    running = threading.Event()
    reactor.call_soon(running.set)
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(reactor.run)
        try:
            assert running.wait(PATIENCE)
            yield
        finally:
            reactor.stop()
    outcome.result()


def test_a_reader_is_called_until_its_input_is_gone(reactor, make_pair):
    (ours, theirs), received = make_pair(), []

    def read(size):
        received.append(ours.recv(size))
        if len(received) == 3:
            reactor.stop()

    reactor.add_reader(ours, print)
    reactor.add_reader(ours.fileno(), read, 1)
    theirs.sendall(b"abc")
    reactor.run()
    assert received == [b"a", b"b", b"c"]
    assert (reactor.remove_reader(ours), reactor.remove_reader(ours)) == (True, False)


def test_one_descriptor_has_a_reader_and_a_writer(reactor, make_pair):
    (ours, theirs), history = make_pair(), []

    def write():
        history.append(reactor.remove_writer(ours))
        theirs.sendall(b"answer")

    reactor.add_reader(ours, lambda: history.append(ours.recv(10)) or reactor.stop())
    reactor.add_writer(ours, write)
    reactor.run()
    assert history == [True, b"answer"]


def test_an_event_never_reaches_its_descriptors_next_owner(reactor, make_pair):
    pairs, calls = [make_pair(), make_pair()], []

    def replace_both():
        calls.append("ready")
        for ours, _ in pairs:
            reactor.remove_reader(ours)
            ours.close()
        for end in make_pair():
            reactor.add_reader(end, calls.append, "stale")
        reactor.call_later(0.001, reactor.stop)

    for ours, theirs in pairs:
        theirs.sendall(b"x")
        reactor.add_reader(ours, replace_both)
    reactor.run()
    assert calls == ["ready"]


def test_a_descriptor_closed_without_removal_can_be_watched_by_its_next_owner(reactor, make_pair):
    forgotten, _ = make_pair()
    reactor.add_reader(forgotten, print)
    forgotten.close()
    (ours, theirs), received = make_pair(), []
    reactor.add_reader(ours, lambda: received.append(ours.recv(1)) or reactor.stop())
    theirs.sendall(b"x")
    reactor.run()
    assert received == [b"x"]


def test_other_threads_add_and_remove_watches_while_it_runs(reactor, make_pair):
    (ours, theirs), called = make_pair(), threading.Event()
    with in_background(reactor):
        reactor.add_reader(ours, lambda: ours.recv(1) and called.set())
        theirs.sendall(b"x")
        assert called.wait(PATIENCE)
        assert reactor.remove_reader(ours)
        with pytest.raises(RuntimeError, match="already running"):
            reactor.run()


def test_timers_survive_a_stop_and_it_runs_again(reactor):
    history = []
    reactor.stop()
    reactor.run()
    reactor.call_soon(reactor.stop)
    reactor.run()
    ticker = reactor.call_every(0.001, lambda: history.append("tick") or len(history) < 3 or reactor.stop())
    reactor.run()
    assert history == ["tick"] * 3
    reactor.close()
    assert ticker.cancelled


def test_a_callbacks_exception_is_logged_and_the_loop_goes_on(reactor, make_pair, caplog):
    ours, _ = make_pair()
    reactor.add_writer(ours, lambda: reactor.remove_writer(ours) / 0)
    reactor.call_soon(lambda: {}["missing"])
    reactor.call_later(0.005, reactor.stop)
    reactor.run()
    assert {record.exc_info[0] for record in caplog.records} == {ZeroDivisionError, KeyError}


def interrupt():
    raise KeyboardInterrupt


def test_an_interrupt_ends_the_run(reactor, make_pair):
    reactor.call_soon(interrupt)
    with pytest.raises(KeyboardInterrupt):
        reactor.run()
    reactor.add_writer(make_pair()[0], interrupt)
    with pytest.raises(KeyboardInterrupt):
        reactor.run()


def test_it_may_be_closed_from_its_own_callback(reactor, make_pair):
    ours, _ = make_pair()
    reactor.add_writer(ours, reactor.close)
    reactor.run()
    assert not reactor.remove_writer(ours)
    for call in (reactor.run, lambda: reactor.add_reader(ours, print)):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def test_a_bad_descriptor_or_callback_is_refused(reactor, make_pair):
    with pytest.raises(ValueError, match="-1"):
        reactor.add_reader(-1, print)
    with pytest.raises(TypeError, match="callable"):
        reactor.add_reader(make_pair()[0], None)


def test_one_that_is_dropped_unclosed_leaks_no_descriptor(poller):
    Reactor(poller=poller)  # the check is that of the `no_leaks` fixture


def test_what_is_scheduled_after_a_stop_awaits_the_next_run(poller):
    calls = []

    def step():
        calls.append(len(calls))
        reactor.stop()
        reactor.call_soon(step)

    with Reactor(poller=poller) as reactor:
        reactor.call_soon(step)
        reactor.run()
        assert calls == [0]
        reactor.run()
        assert calls == [0, 1]
