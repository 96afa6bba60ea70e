"""A server and its peers, for a process that has faults.c preloaded. It exits with 0 if all went well.

usage: faulty_server.py SCENARIO FAULT
"""

import ctypes
import enum
import itertools
import logging
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from effort import EFFORT
from support import MODES, Peer, ServerUnderTest, frame, wait_until

import fastreactor
from fastreactor._poll import available_pollers, open_poller

Fault = enum.IntFlag("Fault", "SHORT INTERRUPTED WOULD_BLOCK NO_BUFFERS ACCEPT WATCH MEMORY")
FATAL_TO_A_CONNECTION = Fault.WATCH | Fault.MEMORY
ECHO, JOIN, NEWS, LAST = range(1, 5)
SIZES = (0, 3, 100, 100, 5000, 60_000)
shim = ctypes.CDLL(None)


@contextmanager
def failing(fault, one_in):
    """Yields a list, to which the number of faults is added at the end."""
    injected = []
    shim.faults_set(fault, one_in)
    try:
        yield injected
    finally:
        injected.append(shim.faults_set(0, 1))


def body_of(number):
    return number.to_bytes(4) + bytes([number % 251]) * SIZES[number % len(SIZES)]


@contextmanager
def serving(mode, poller):
    server = ServerUnderTest(mode, poller=poller).echo(ECHO)
    server.on(JOIN)(lambda conn, message: server.group("room").add(conn))
    server.on(LAST)(lambda conn, message: conn.call_later(0, conn.close))
    try:
        yield server.start()
        server.peer().ping(b"service goes on")
    finally:
        server.finish()
    stats = server.stats()
    assert (stats.connections, stats.queue_bytes, stats.partial_bytes, stats.output_bytes) == (0, 0, 0, 0)


def visit(address, messages):
    """Checks that both streams are unbroken for as long as they last. Returns whether that was to the end."""
    expected = {ECHO: 0}
    with suppress(ConnectionError, EOFError), Peer(address) as peer:
        requests = b"".join(frame(ECHO, body_of(number)) for number in range(messages))
        peer.send_in_background(frame(JOIN) + requests + frame(LAST))
        while True:
            id, body = peer.read_frame()
            number = expected.setdefault(id, int.from_bytes(body[:4]))
            assert body == body_of(number), f"stream {id} has {body[:8]} where message {number} belongs"
            expected[id] += 1
    return expected[ECHO] == messages


def now_and_then(fault):
    """Traffic both ways and a group, while a share of the calls fail."""
    pollers = ["epoll"] if fault & Fault.WATCH else available_pollers()
    total = 0
    for round, (index, mode) in itertools.product(range(EFFORT), enumerate(MODES)):
        one_in = 3 + round % 30 + 5 * bool(fault & Fault.MEMORY)
        with serving(mode, pollers[(round + index) % len(pollers)]) as server, ThreadPoolExecutor(4) as pool:
            with failing(fault, one_in) as injected:
                visits = [pool.submit(visit, server.addresses[0], size) for size in (60, 6, 2) * 4]
                for number in itertools.count():
                    server.group("room").send(body_of(number), NEWS)
                    if all(each.done() for each in visits):
                        break
                    time.sleep(0.001)
            completed = [each.result() for each in visits]
            assert all(completed) or fault & FATAL_TO_A_CONNECTION, f"{mode} dropped a connection"
        total += injected[0]
    assert total > 10


def for_a_while(fault):
    """Every call fails, and the loop must wait for better times instead of spinning."""
    for mode in ("inline", "queue", "async"):
        with serving(mode, None) as server:
            reader, (writer, conn) = server.pair()[0], server.pair()
            began = time.monotonic()
            with failing(fault, 1) as injected:
                reader.sendall(frame(ECHO, b"in"))
                is_queued = conn.send(b"out", NEWS)
                newcomer = socket.create_connection(server.addresses[0])
                time.sleep(0.05)
            assert 0 < injected[0] < 100 + 5000 * (time.monotonic() - began), f"{mode} spun: {injected}"
            newcomer.close()
            reader.expect(frame(ECHO, b"in"))
            if fault == Fault.MEMORY:
                assert not is_queued
                assert server.reason(conn) == "overloaded"
                assert writer.read_to_eof() == b""
            else:
                writer.expect(frame(NEWS, b"out"))


def during_a_close(fault):
    """Another thread's close reaches the peer, though there was no memory to tell the loop with."""
    for mode in MODES:
        with serving(mode, None) as server:
            peer, conn = server.pair()
            with failing(fault, 1):
                conn.close()
                assert peer.read_to_eof() == b""
                wait_until(lambda: server.reasons)


def at_the_first_connection(fault):
    """That is when a loop makes most of its tables."""
    for mode in ("inline", "threads", "queue") * 5 * EFFORT:
        with serving(mode, "poll") as server, failing(fault, 3):
            visit(server.addresses[0], 3)


def while_adding_a_listener(fault):
    with serving("inline", "epoll") as server:
        with failing(fault, 1) as injected:
            server.listen(0)
            server.call_later(0.01, injected.append, "the loop has tried")
            wait_until(lambda: injected)
        assert injected[-1]
        server.peer(1).ping()


if __name__ == "__main__":
    logging.disable()
    for name in available_pollers():
        open_poller(name).close()  # which loads its extension
    shim.faults_aim(os.fsencode(os.path.dirname(fastreactor.__file__)))
    globals()[sys.argv[1]](Fault(sum(Fault[name] for name in sys.argv[2].split("+"))))
