"""Calls on a running server, made where its handlers run."""

import queue
import socket
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future

from bench.jobs import Step, expect, kept_open
from bench.jobs.loops import set_and_cancel
from fastreactor import Connection, Server

ROOMS = [f"room {number}" for number in range(10)]


def _start(clients: int) -> tuple[Server, list[Connection]]:
    server = Server()
    accepted: queue.SimpleQueue[Connection] = queue.SimpleQueue()
    server.on_connect(lambda conn: accepted.put(conn))
    server.listen(0)
    kept_open.enter_context(server)
    for _ in range(clients):
        kept_open.enter_context(socket.create_connection(server.addresses[0]))
    return server, [accepted.get(timeout=10) for _ in range(clients)]


def _on_loop(server: Server, work: Callable[[], object], units: int) -> Step:
    def run(done: Future[int]) -> None:
        try:
            work()
            done.set_result(units)
        except Exception as error:
            done.set_exception(error)

    def step() -> int:
        done: Future[int] = Future()
        server.call_soon(run, done)
        return done.result()

    return step


def cancelled_timers(who: str, size: int) -> Step:
    """`who` is `fastreactor+server` or `fastreactor+connection`."""
    server, (conn,) = _start(1)
    owner = server if who == "fastreactor+server" else conn
    return _on_loop(server, lambda: set_and_cancel(owner, size), size)


def joins_and_leaves(who: str, size: int) -> Step:
    """`size` connections join ten rooms by name, then leave them."""
    server, conns = _start(size)

    def with_groups() -> None:
        for name in ROOMS:
            for conn in conns:
                server.group(name).add(conn)
        expect(len(server.group(ROOMS[0])), size)
        for name in ROOMS:
            for conn in conns:
                server.group(name).discard(conn)
        expect(len(server.group(ROOMS[0])), 0)

    # Leaving on close needs the second index, by connection.
    members: defaultdict[str, set[Connection]] = defaultdict(set)
    rooms_of: dict[Connection, set[str]] = {conn: set() for conn in conns}

    def with_sets() -> None:
        for name in ROOMS:
            for conn in conns:
                members[name].add(conn)
                rooms_of[conn].add(name)
        expect(len(members[ROOMS[0]]), size)
        for name in ROOMS:
            for conn in conns:
                members[name].discard(conn)
                rooms_of[conn].discard(name)
        expect(len(members[ROOMS[0]]), 0)

    return _on_loop(server, with_groups if who == "fastreactor" else with_sets, 2 * size * len(ROOMS))
