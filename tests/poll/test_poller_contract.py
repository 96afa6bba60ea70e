"""The contract of poller.pxd, on every poller that this platform has."""

import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

from fastreactor._poll import available_pollers, open_poller

READABLE, WRITABLE = 1, 2
BOTH = READABLE | WRITABLE
MAX_EVENTS = 1024
PATIENCE = 10


@pytest.fixture(params=available_pollers())
def backend(request):
    with closing(open_poller(request.param)) as opened:
        yield opened


@pytest.fixture
def tcp_pair():
    with ExitStack() as sockets, socket.create_server(("127.0.0.1", 0)) as listener:

        def connect():
            far = sockets.enter_context(socket.create_connection(listener.getsockname()))
            return sockets.enter_context(listener.accept()[0]), far

        yield connect


def ready(backend, timeout=PATIENCE):
    """By descriptor and generation, as one descriptor may be reported once for each direction."""
    found = {}
    for fd, generation, directions in backend.poll(timeout):
        found[fd, generation] = found.get((fd, generation), 0) | directions
    return found


def send_and_await_arrival(far, near):
    far.send(b"x")
    near.recv(1, socket.MSG_PEEK)


def fill(sock):
    sock.setblocking(False)
    while select.select([], [sock], [], 0.05)[1]:
        with suppress(BlockingIOError):
            while True:
                sock.send(bytes(65536))


def test_input_is_reported_until_it_is_read(backend, tcp_pair):
    near, far = tcp_pair()
    backend.change(near.fileno(), 7, 0, READABLE)
    assert ready(backend, 0) == {}
    far.send(b"x")
    assert ready(backend) == ready(backend) == {(near.fileno(), 7): READABLE}
    near.recv(1)
    assert ready(backend, 0) == {}


@pytest.mark.parametrize("generation", [0, 2**31, 2**32 - 1])
def test_any_generation_comes_back(backend, tcp_pair, generation):
    near, _ = tcp_pair()
    backend.change(near.fileno(), generation, 0, WRITABLE)
    assert ready(backend) == {(near.fileno(), generation): WRITABLE}


def test_every_change_of_interest_takes_effect(backend, tcp_pair):
    near, far = tcp_pair()
    send_and_await_arrival(far, near)
    before = 0
    for after in [1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3, 0]:
        backend.change(near.fileno(), 1, before, after)
        assert ready(backend, 0) == ({(near.fileno(), 1): after} if after else {})
        before = after


def test_descriptor_watched_again_has_its_new_generation(backend, tcp_pair):
    near, _ = tcp_pair()
    backend.change(near.fileno(), 1, 0, WRITABLE)
    assert ready(backend)
    backend.change(near.fileno(), 1, WRITABLE, 0)
    backend.change(near.fileno(), 2, 0, WRITABLE)
    assert ready(backend) == {(near.fileno(), 2): WRITABLE}


def test_removing_some_descriptors_leaves_the_others_as_they_were(backend, tcp_pair):
    watched = {tcp_pair()[0].fileno(): generation for generation in range(70)}
    for fd, generation in watched.items():
        backend.change(fd, generation, 0, WRITABLE)
    for fd in [*watched][::2] + [*watched][::-2]:
        backend.change(fd, watched.pop(fd), WRITABLE, 0)
        assert ready(backend, 0) == dict.fromkeys(watched.items(), WRITABLE)


def test_full_socket_is_writable_again_once_the_peer_reads(backend, tcp_pair):
    near, far = tcp_pair()
    fill(near)
    backend.change(near.fileno(), 1, 0, WRITABLE)
    assert ready(backend, 0) == {}
    while select.select([far], [], [], 0.05)[0]:
        far.recv(1 << 20)
    assert ready(backend) == {(near.fileno(), 1): WRITABLE}


def test_half_close_is_readable(backend, tcp_pair):
    near, far = tcp_pair()
    backend.change(near.fileno(), 1, 0, READABLE)
    far.shutdown(socket.SHUT_WR)
    assert ready(backend)[near.fileno(), 1] & READABLE
    assert near.recv(1) == b""


@pytest.mark.parametrize("interest", [READABLE, WRITABLE])
def test_reset_is_reported_in_both_directions(backend, tcp_pair, interest):
    near, far = tcp_pair()
    fill(near)
    backend.change(near.fileno(), 1, 0, interest)
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    far.close()
    assert ready(backend) == {(near.fileno(), 1): BOTH}


def test_waiting_connection_makes_a_listener_readable(backend):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        backend.change(listener.fileno(), 1, 0, READABLE)
        with socket.create_connection(listener.getsockname()):
            assert ready(backend) == {(listener.fileno(), 1): READABLE}


def test_more_ready_descriptors_than_fit_take_turns(backend):
    wanted = MAX_EVENTS + 100
    with ExitStack() as stack:
        if sys.platform != "win32":
            import resource

            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2 * wanted), limits[1]))
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        fds = {stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).fileno() for _ in range(wanted)}
        for fd in fds:
            backend.change(fd, 1, 0, WRITABLE)
        first, second = ready(backend), ready(backend)
        assert len(first) == MAX_EVENTS
        assert {fd for fd, _ in first | second} == fds


@pytest.mark.skipif(sys.platform == "win32", reason="Windows times waits by a clock with 16 ms steps")
@pytest.mark.parametrize("timeout", [0.0002, 0.0015, 0.02])
def test_time_out_is_never_rounded_down(backend, timeout):
    start = time.perf_counter()
    assert backend.poll(timeout) == []
    assert time.perf_counter() - start >= timeout


@pytest.mark.parametrize("timeout", [-1, 1e12, float("inf")])
def test_endless_wait_lets_another_thread_run_and_end_it(backend, tcp_pair, timeout):
    near, far = tcp_pair()
    backend.change(near.fileno(), 1, 0, READABLE)
    sender = threading.Timer(0.02, far.send, [b"x"])
    sender.start()
    assert ready(backend, timeout) == {(near.fileno(), 1): READABLE}
    sender.join()


@pytest.mark.skipif(sys.platform == "win32", reason="signals do not interrupt WSAPoll")
def test_signal_ends_a_wait_with_no_events(backend):
    ended = threading.Event()

    def interrupt(thread):
        while not ended.wait(0.01):
            signal.pthread_kill(thread, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, lambda *_: None)
    sender = threading.Thread(target=interrupt, args=[threading.get_ident()])
    sender.start()
    try:
        assert backend.poll(-1) == []
    finally:
        ended.set()
        sender.join()
        signal.signal(signal.SIGUSR1, previous)


def test_misuse_is_an_error_code(backend, tcp_pair):
    with pytest.raises(OSError):
        backend.change(-1, 1, 0, READABLE)
    with pytest.raises(OSError):
        backend.change(tcp_pair()[0].fileno(), 1, READABLE, 0)


def test_own_descriptor_is_readable_while_events_wait(backend, tcp_pair):
    if backend.fileno() < 0:
        pytest.skip("this poller has no descriptor")
    near, far = tcp_pair()
    backend.change(near.fileno(), 1, 0, READABLE)
    assert not select.select([backend], [], [], 0)[0]
    far.send(b"x")
    assert select.select([backend], [], [], PATIENCE)[0]
    assert not os.get_inheritable(backend.fileno())


def test_closing_twice_spares_the_descriptors_next_owner(backend):
    backend.close()
    with socket.socket() as next_owner:
        backend.close()
        assert backend.fileno() == -1
        assert next_owner.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this platform")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_closing_in_a_forked_child_leaves_the_parent_watching(backend, tcp_pair):
    near, _ = tcp_pair()
    backend.change(near.fileno(), 1, 0, WRITABLE)
    child = os.fork()
    if not child:
        backend.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert ready(backend) == {(near.fileno(), 1): WRITABLE}
