"""Threads and signal handlers that share a blocking client, and tasks that share an async one."""

import _thread
import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted_server import PATIENCE, echo, read_exactly, read_to_end, scripted_server

from fastreactor.client import ConnectionClosed, connect, connect_async
from fastreactor.framing import LENGTH_U32, MODBUS, TLV, Framer, Message


@pytest.mark.parametrize("timeout", [None, PATIENCE])
def test_threads_each_get_their_own_answers_while_another_receives(timeout):
    def ask(thread):
        bodies = [b"%d %d" % (thread, number) for number in range(200)]
        return [client.request(body, id=1).body for body in bodies] == bodies

    with (
        ThreadPoolExecutor(5) as pool,
        scripted_server(echo) as (address, _),
        connect(*address, timeout=timeout) as client,
    ):
        listener = pool.submit(client.receive)
        assert all(pool.map(ask, range(4)))
        client.send(b"news", id=2)
        assert listener.result(PATIENCE).body == b"news"


def test_clients_in_different_threads_get_their_own_bytes():
    def ask(thread):
        bodies = [bytes([thread]) * size for size in [10, 300_000, 0, 70_000] * 10]
        with scripted_server(echo) as (address, _), connect(*address, framing=LENGTH_U32) as client:
            return all(client.request(body, timeout=PATIENCE).body == body for body in bodies)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(4)))


def test_one_thread_sends_while_another_receives():
    bodies = [bytes([number]) * 60_000 for number in range(256)]
    with ThreadPoolExecutor(1) as pool, scripted_server(echo) as (address, _), connect(*address) as client:
        received = pool.submit(lambda: [message.body for message in client])
        for body in bodies:
            client.send(body, id=1)
        client.write_eof()
        assert received.result(PATIENCE) == bodies


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_ending_the_client_wakes_a_thread_that_waits(ending):
    with ThreadPoolExecutor(1) as pool, scripted_server(echo) as (address, _), connect(*address) as client:
        waiting = pool.submit(client.request, b"", id=1, expect=2)
        assert client.receive().id == 1
        getattr(client, ending)()
        assert isinstance(waiting.exception(PATIENCE), ConnectionClosed)


@pytest.fixture
def ctrl_c_raises():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_request_amid_other_messages_and_loses_none(ctrl_c_raises):
    interrupted = threading.Event()

    def script(sock):
        request = read_exactly(sock, 8)
        _thread.interrupt_main()  # Like a signal that comes between two system calls, it ends no wait.
        sent = 0
        while not interrupted.wait(0.001):
            sock.sendall(TLV.encode(b"%d" % sent, id=2))
            sent += 1
        sock.sendall(request)
        return sent

    with scripted_server(script) as (address, outcome), connect(*address, timeout=PATIENCE) as client:
        try:
            with pytest.raises(KeyboardInterrupt) as caught:
                client.request(b"late", id=1)
        finally:
            interrupted.set()
        assert caught.value.__context__ is None  # It did not wait for the time-out.
        bodies = [message.body for message in client]
    assert bodies == [*(b"%d" % number for number in range(outcome.result())), b"late"]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="signals do not interrupt a wait here")
@pytest.mark.parametrize("timeout", [None, PATIENCE])
def test_signal_handler_can_send_while_a_request_waits(timeout):
    handled = threading.Event()

    def handler(*_):
        if not handled.is_set():
            handled.set()
            client.send(b"hand", id=1)

    def script(sock):
        read_exactly(sock, 4)
        while not handled.wait(0.005):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        sock.sendall(read_exactly(sock, 8))

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with scripted_server(script) as (address, _), connect(*address, timeout=timeout) as client:
            assert client.request(b"", id=1).body == b"hand"
    finally:
        signal.signal(signal.SIGUSR1, previous)


def start_receiving(pool, client, timeout):
    """A `receive` that waits in the kernel, and that no time-out of its own ends before the test's."""
    waiting = pool.submit(client.receive, timeout and 2 * timeout)
    time.sleep(0.02)  # Nothing shows that it has got there.
    return waiting


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="signals do not interrupt a wait here")
@pytest.mark.parametrize("timeout", [None, PATIENCE])
def test_waiting_receive_gets_an_answer_that_came_as_its_request_was_interrupted(timeout):
    answered = threading.Event()

    def handler(*_):
        answered.wait(PATIENCE)
        time.sleep(0.02)  # The other thread files the answer, and waits again.
        raise TimeoutError("from the handler")

    def script(sock):
        request = read_exactly(sock, 8)
        time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        sock.sendall(request)
        answered.set()
        sock.settimeout(None)
        read_to_end(sock)

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with (
            ThreadPoolExecutor(1) as pool,
            scripted_server(script) as (address, _),
            connect(*address) as client,
        ):
            waiting = start_receiving(pool, client, timeout)
            with pytest.raises(TimeoutError, match="from the handler"):
                client.request(b"late", id=1)
            assert waiting.result(PATIENCE).body == b"late"
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("timeout", [None, PATIENCE])
def test_waiting_receive_sends_what_a_timed_out_send_left(timeout):
    go, body = threading.Event(), bytes(15_000_000)

    def script(sock):
        go.wait(PATIENCE)
        sock.sendall(LENGTH_U32.encode(b"%d" % len(read_exactly(sock, 4 + len(body)))))

    with (
        ThreadPoolExecutor(1) as pool,
        scripted_server(script) as (address, _),
        connect(*address, framing=LENGTH_U32) as client,
    ):
        waiting = start_receiving(pool, client, timeout)
        with pytest.raises(TimeoutError):
            client.send(body, timeout=0)
        go.set()
        assert waiting.result(PATIENCE).body == b"15000004"


def test_ctrl_c_inside_a_python_framer_strands_no_message():
    interruptions = [KeyboardInterrupt]

    def unpack(frame):
        if frame == b"b" and interruptions:
            raise interruptions.pop()
        return Message(frame)

    framing = Framer(measure=lambda *_: 1, unpack=unpack, pack=bytes, has_id=False)
    with (
        scripted_server(echo) as (address, _),
        connect(*address, framing=framing, timeout=PATIENCE) as client,
    ):
        client.write(b"abc")
        with pytest.raises(KeyboardInterrupt):
            client.receive()
        assert [client.receive().body for _ in range(3)] == [b"a", b"b", b"c"]


def test_concurrent_requests_get_their_own_answers_in_any_order():
    def answer_backwards(sock):
        sock.sendall(b"".join(reversed([read_exactly(sock, 9) for _ in range(200)])))

    async def main():
        async with connect_async(*address, framing=MODBUS, timeout=PATIENCE) as client:
            requests = [client.request(bytes([n]), id=3, transaction=n, unit=1) for n in range(200)]
            return [answer.body[0] for answer in await asyncio.gather(*requests)]

    with scripted_server(answer_backwards) as (address, _):
        assert asyncio.run(main()) == list(range(200))


def test_cancelling_at_any_moment_loses_no_message():
    async def main():
        client = await asyncio.create_task(connect_async(*address, timeout=PATIENCE))
        bodies = []
        for number in range(200):
            tasks = [
                asyncio.create_task(call) for call in (client.request(bytes([number]), 1), client.receive())
            ]
            for _ in range(1 + number % 10):
                await asyncio.sleep(0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            bodies += [task.result().body[0] for task in tasks if not task.cancelled()]
            assert tasks[0].cancelled() or tasks[0].result().body[0] == number
        await client.write_eof()
        async with client:
            return bodies + [message.body[0] async for message in client]

    with scripted_server(echo) as (address, _):
        assert sorted(asyncio.run(main())) == list(range(200))


def test_burst_of_sends_is_delivered_by_close():
    async def main():
        async with connect_async(*address) as client:
            for number in range(20_000):
                await client.send(b"burst", id=number)

    with scripted_server(read_to_end) as (address, outcome):
        asyncio.run(main())
    assert outcome.result() == b"".join(TLV.encode(b"burst", id=number) for number in range(20_000))


def test_async_client_that_does_not_receive_holds_the_server_back():
    frame = TLV.encode(bytes(60_000), id=1)

    def flood(sock):
        sock.settimeout(0.2)
        for sent in range(2000):
            try:
                sock.sendall(frame)
            except TimeoutError:
                return sent
        return None

    async def main():
        async with connect_async(*address, timeout=PATIENCE) as client:
            sent = await asyncio.wrap_future(outcome)
            assert sent is not None
            for _ in range(sent):
                assert len((await client.receive()).body) == 60_000

    with scripted_server(flood) as (address, outcome):
        asyncio.run(main())
