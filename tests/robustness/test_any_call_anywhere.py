"""Promise 9: any public call, from any thread or callback, in any order, works or raises.

A crash or a hang is the failure. Each test also shows that the calls were made, and that a server lives on.
"""

import asyncio
import copy
import gc
import inspect
import itertools
import logging
import ssl
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import trustme
from disturbances import eager_thread_switching, finalizers, signals, stepper, traffic
from effort import EFFORT
from misuse import BAD, Misuse, members_of, nothing, spoilt
from support import ASYNC_MODES, PATIENCE, Peer, ServerUnderTest, frame, wait_until

import fastreactor
from fastreactor import TLV, Message, Reactor, Router, Server, framing
from fastreactor._poll import available_pollers
from fastreactor.framing import RAW, Delimited, Duplex, Fixed, Framer, Int, Lines

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGUSR1")
TRIGGER, FAIL = 2, 3


@pytest.fixture
def misuse():
    echo = ServerUnderTest("inline").echo()
    with ExitStack() as cleanup:
        cleanup.callback(echo.finish)
        conn = echo.pair()[1]
        yield cleanup.enter_context(Misuse(echo.addresses[0], conn))
        echo.peer().ping()


@pytest.fixture
def server(mode, misuse, request):
    pollers = available_pollers()  # one for each test, by its name
    server = ServerUnderTest(mode, poller=pollers[len(request.node.name) % len(pollers)]).echo(1)
    server.on(FAIL)(lambda conn, message: 1 / 0)
    # Misuse includes `run()`, which must come back if it finds the server stopped.
    runs = itertools.count()
    server.on_start(lambda: next(runs) and server.stop())
    yield server
    server.finish()


def framer(**functions):
    """TLV, apart from those functions."""
    plain = {
        "measure": lambda data, state: 4 + int.from_bytes(data[2:4]) if len(data) >= 4 else None,
        "unpack": lambda frame: Message(frame[4:], int.from_bytes(frame[:2])),
        "pack": TLV.encode,
    }
    return Framer(**plain | functions)


def parts_of(server, conn, misuse):
    """What a program that has a server and a connection can reach."""
    misuse.conn = conn
    (group := server.group("room")).add(conn)
    timers = server.call_every(0.001, nothing), conn.call_later(60, nothing)
    return [group, *timers, server.connect(*misuse.address), conn, server]


def loose_objects(misuse):
    framings = [TLV, RAW, Lines(), Delimited(b"--"), Fixed(6, Int("id", 2)), framer()]
    framings.append(Duplex(receive=TLV, send=TLV))
    reactor = misuse.enter_context(Reactor())
    reactor.call_every(0.001, reactor.stop)  # so that `run` comes back
    client = misuse.enter_context(fastreactor.connect(*misuse.address, timeout=PATIENCE))
    messages = Message(b"made", 1, field=2), next(TLV.decoder().feed(frame(1, b"cut")))
    return [*framings, *(each.decoder() for each in framings), *messages, Router(), reactor, client]


class Once:
    """A callback that misuses a server's parts the first time that it is called."""

    def __init__(self, server, misuse):
        self.server, self.misuse = server, misuse
        self.first, self.is_done = iter([True]), False

    def __call__(self, *args):
        if next(self.first, False):
            conn = self.server.connections[-1] if self.server.connections else self.misuse.conn
            messages = [arg for arg in args if isinstance(arg, Message)]
            self.misuse.everything(*messages, *parts_of(self.server, conn, self.misuse))
            self.is_done = True

    def check(self):
        wait_until(lambda: self.is_done)
        self.server.finish()
        assert len(self.server.reasons) == len(self.server.connections)


def test_every_member_is_reached_with_arguments_that_work(make_server_in, misuse):
    server, subjects = make_server_in("async"), loose_objects(misuse)

    @server.on(TRIGGER)
    def use_all(conn, message):
        subjects.extend(parts_of(server, conn, misuse))
        misuse.everything(*subjects[-6:])
        subjects.append(None)

    misuse.everything(*subjects)
    server.peer().sendall(frame(TRIGGER))
    wait_until(lambda: subjects[-1] is None)
    members = {(type(each), name) for each in subjects for name in members_of(type(each))}
    never_worked = {name for cls, name in members - misuse.worked}
    # These refuse on a running server's own thread, and for a framing without ids.
    assert never_worked == {"run", "serve", "wait_writable", "encode"}


HOOKS = ["on_start", "on_connect", "on_message", "on_drain", "on_error", "on_close", "on_stopping", "on_stop"]


@pytest.mark.parametrize("hook", HOOKS)
def test_from_each_hook(server, misuse, hook):
    getattr(server, hook)(once := Once(server, misuse))
    server.start()
    with suppress(ConnectionError):  # the hook may have stopped the server by now
        (peer := server.peer()).sendall(frame(1))
        peer.recv(1)
        peer.sendall(frame(TRIGGER if hook == "on_message" else FAIL) + frame(1) + frame(1)[:3])
    if hook.startswith("on_stop"):
        peer.close()
        server.stop()
    once.check()


@pytest.mark.parametrize("owner", ["server", "connection"])
def test_from_a_timer(server, misuse, owner):
    conn = server.pair()[1]
    (server if owner == "server" else conn).call_later(0, once := Once(server, misuse))
    once.check()


@pytest.mark.parametrize("mode", ASYNC_MODES)
def test_from_a_spawned_task(server, misuse):
    async def task():
        once()

    once = Once(server, misuse)
    server.on_connect(lambda conn: once.is_done or conn.spawn(task()))
    with suppress(ConnectionError):  # the task may abort it before `connect` has returned
        server.peer()
    once.check()


@pytest.mark.parametrize("mode", ["inline", "strand"])
@pytest.mark.parametrize("role", ["measure", "unpack", "pack"])
def test_from_inside_a_framer(server, misuse, role):
    once, results = Once(server, misuse), {"measure": 4, "unpack": Message(b"", 1), "pack": b"packed"}
    server.listen(0, framing=framer(**{role: lambda *args, **fields: once() or results[role]}))
    server.peer().sendall(frame(1) * 3)
    once.check()


@pytest.mark.parametrize("mode", ["inline", "queue", "async"])
@pytest.mark.parametrize("place", ["sni_callback", "log handler"])
def test_from_the_middle_of_a_loops_own_step(server, misuse, place):
    once, context = Once(server, misuse), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("localhost").configure_cert(context)
    if place == "sni_callback":
        context.sni_callback = once
    else:
        logging.getLogger("fastreactor").addFilter(once)
        misuse.callback(logging.getLogger("fastreactor").removeFilter, once)
    server.listen(0)
    server.listen(0, ssl=context)
    server.pair()
    with pytest.raises(OSError):  # it trusts nobody, so the server logs a failed handshake
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(server.peer(1), server_hostname="localhost")
    once.check()


@pytest.mark.parametrize("kind", ["reader", "timer"])
def test_from_a_reactors_callback(misuse, poller, kind):
    with Reactor(poller=poller) as reactor:
        if kind == "timer":
            reactor.call_soon(misuse.everything, reactor.call_every(0.001, nothing), reactor)
        else:
            reactor.add_writer(misuse.idle_socket, misuse.everything, reactor)
        reactor.run()
    assert (Reactor, "add_reader") in misuse.worked


@pytest.mark.parametrize("round", range(EFFORT))
def test_from_several_threads_at_once(server, misuse, round):
    peer, conn = server.pair()
    reactor = misuse.enter_context(Reactor())
    reactor.call_every(0.001, reactor.stop)
    subjects = [TLV.decoder(), framer().decoder(), reactor, *parts_of(server, conn, misuse)]
    with traffic(peer), eager_thread_switching(), ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: misuse.everything(*subjects), range(3)))
    assert server.reason(conn) == "local"


interruptions = pytest.mark.parametrize(
    "interruption", [finalizers, pytest.param(signals, marks=needs_signals)]
)


@interruptions
@pytest.mark.parametrize("round", range(EFFORT))
def test_interrupting_a_busy_server(server, misuse, interruption, round):
    def drive():
        try:
            peer = misuse.enter_context(Peer(server.addresses[0]))
            (conn,) = wait_until(lambda: server.connections)
            current[0], finished = stepper(misuse.steps(*parts_of(server, conn, misuse)))
            with traffic(peer):
                while not finished:
                    provoke()
            return server.reason(conn)
        finally:
            server.stop()

    current, driving = [nothing], []
    with ThreadPoolExecutor(1) as pool, interruption(lambda: current[0]()) as provoke:
        server.listen(0)
        server.on_start(lambda: driving or driving.append(pool.submit(drive)))
        server.run()
        assert driving[0].result() == "local"


@interruptions
@pytest.mark.parametrize("round", range(EFFORT))
def test_interrupting_calls_on_the_same_object(misuse, interruption, round):
    for subject in loose_objects(misuse)[-6:]:
        step, finished = stepper(misuse.steps(subject))
        with interruption(step) as provoke:
            while not finished:
                misuse.everything(subject)
                provoke()


def test_async_client_in_its_loop_and_after_it(misuse):
    async def main():
        client = await fastreactor.connect_async(*misuse.address)
        client.timeout = 0.01
        for name, call in [*misuse.calls(client)] * 2:
            with suppress(Exception):
                if inspect.isawaitable(outcome := call()):
                    await asyncio.wait_for(outcome, 0.02)
                worked.add(name)
        return client

    worked = set()
    client = asyncio.run(main())
    misuse.everything(client)
    assert client.closed
    assert {"send", "write", "close"} <= worked


def test_before_the_start_and_after_the_server_has_been_dropped(mode, misuse):
    server = ServerUnderTest(mode)
    server.on_start(server.stop)
    misuse.everything(*parts_of(server, misuse.conn, misuse))
    server = ServerUnderTest(mode)
    survivors = parts_of(server, server.pair()[1], misuse)[:-1]
    server.finish()
    del server
    gc.collect()
    misuse.everything(*survivors)
    assert survivors[-1].closed


def test_from_a_finalizer_in_the_same_garbage(mode, misuse):
    class Owner:
        def __del__(self):
            misuse.everything(*self.parts)
            revived.extend(self.parts)

    revived, server, owner = [], ServerUnderTest(mode), Owner()
    conn = server.pair()[1]
    conn.state, owner.parts = owner, [server.group("room"), conn.call_later(60, nothing), conn]
    server.finish()
    del server, owner, conn
    wait_until(lambda: gc.collect() and revived)
    misuse.everything(*revived)


PUBLIC_CLASSES = {
    value
    for module in (fastreactor, framing)
    for value in map(vars(module).get, module.__all__)
    if isinstance(value, type)
}


@pytest.mark.parametrize("cls", sorted(PUBLIC_CLASSES, key=str), ids=lambda cls: cls.__name__)
def test_half_built_objects(misuse, cls):
    classes, built = [cls], []
    with suppress(TypeError):  # it is final
        classes.append(types.new_class("Subclass", (cls,)))
    for each, args in itertools.product(classes, [(), (misuse.conn, nothing, ()), *zip(BAD)]):
        misuse.attempt(lambda: built.append(each.__new__(each, *args)))  # noqa: B023
    for subject in {type(each): each for each in built}.values():
        misuse.everything(subject)
        misuse.attempt(setattr, misuse.conn, "framing", subject)
        misuse.attempt(misuse.conn.reply, subject, b"")
        misuse.attempt(misuse.conn.send, b"")
        misuse.attempt(Duplex, receive=subject, send=subject)
    assert not misuse.attempt(cls, no_such_option=1)


@pytest.mark.parametrize("mode", ["inline"])
def test_initialising_again_and_using_copies(server, misuse):
    peer, conn = server.pair()
    reactor = misuse.enter_context(Reactor())
    for cls, subject in (Server, server), (Reactor, reactor):
        with pytest.raises(TypeError, match="already"):
            cls.__init__(subject)
        with pytest.raises(TypeError, match="copied"):
            copy.copy(subject)
    peer.ping()
    for subject in loose_objects(misuse) + parts_of(server, conn, misuse)[:-1]:
        for args in spoilt((b"", 1)):
            misuse.attempt(subject.__init__, *args)
        misuse.attempt(lambda: misuse.everything(copy.copy(subject)))  # noqa: B023
        misuse.everything(subject)
    assert server.reason(conn) == "local"
