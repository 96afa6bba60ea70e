"""`async def` handlers, and `serve()` inside somebody else's event loop."""

import asyncio
import contextvars
import socket
import threading

import pytest
from support import ASYNC_MODES, KIB, MIB, PATIENCE, frame, wait_until

from fastreactor import Limits, Router, Server, connect_async

in_async_modes = pytest.mark.parametrize("mode", ASYNC_MODES)


@in_async_modes
def test_later_messages_wait_for_an_async_handler_and_other_connections_do_not(make_server):
    server, released, history = make_server().echo(1), asyncio.Event(), []

    @server.on_connect
    async def joined(conn):
        await asyncio.sleep(0.001)
        conn.send(b"hello", id=0)

    @server.on(2)
    async def wait(conn, message):
        history.append("waiting")
        await released.wait()
        conn.reply(message, message.body)

    @server.on_close
    async def left(conn, reason):
        await asyncio.sleep(0.001)
        history.append("closed")

    server.on_stop(lambda: history.append("stopped"))
    server.on(3)(lambda conn, message: released.set())
    waiter, other = server.peer(), server.peer()
    waiter.send_in_background(frame(2, b"first") + frame(1, b"second"), then_eof=True)
    wait_until(lambda: history)
    other.expect(frame(0, b"hello"))
    other.ping()
    other.sendall(frame(3))
    assert waiter.read_to_eof() == frame(0, b"hello") + frame(2, b"first") + frame(1, b"second")
    server.finish()
    assert history == ["waiting", "closed", "closed", "stopped"]


@in_async_modes
def test_timeouts_task_groups_and_threads_work_in_a_handler(make_server):
    server = make_server()

    @server.on(1)
    async def handle(conn, message):
        try:
            async with asyncio.timeout(0.001):
                await asyncio.Event().wait()
        except TimeoutError:
            conn.send(b"timed out", id=1)
        async with asyncio.TaskGroup() as tasks:
            parts = [
                tasks.create_task(asyncio.sleep(0, b"a")),
                tasks.create_task(asyncio.to_thread(bytes, 1)),
            ]
        conn.send(b"".join(part.result() for part in parts), id=2)

    peer = server.peer()
    peer.sendall(frame(1) * 2)
    peer.expect((frame(1, b"timed out") + frame(2, b"a\0")) * 2)


@in_async_modes
def test_context_variables_last_for_a_connection_and_reach_no_other(make_server):
    server, user = make_server(), contextvars.ContextVar("user", default=b"nobody")

    @server.on(1)
    async def log_in(conn, message):
        await asyncio.sleep(0)
        user.set(message.body)

    server.on(2)(lambda conn, message: conn.reply(message, user.get()))
    ann, other = server.peer(), server.peer()
    ann.sendall(frame(1, b"ann"))
    for peer, name in [(ann, b"ann"), (other, b"nobody"), (ann, b"ann")]:
        peer.sendall(frame(2))
        peer.expect(frame(2, name))


@in_async_modes
def test_drain_paces_a_handler_and_is_false_once_closed(make_server):
    server, sizes = make_server(limits=Limits(output_high_water=64 * KIB)), []

    @server.on(1)
    async def stream(conn, message):
        while await conn.drain():
            conn.write(bytes(64 * KIB))
            sizes.append(conn.buffered)

    peer, conn = server.pair()
    peer.sendall(frame(1))
    peer.expect(bytes(6 * MIB))
    peer.reset()
    assert server.reason(conn) == "reset"
    assert max(sizes) <= 4 * 64 * KIB  # bytes count twice while the loop copies them


@in_async_modes
def test_a_spawned_task_awaits_later_messages_and_is_cancelled_on_close(make_server):
    server, unwound = make_server(), threading.Event()

    async def converse(conn):
        try:
            while True:
                conn.send((await conn.state.get()).upper(), id=1)
        finally:
            await asyncio.sleep(0)
            unwound.set()

    @server.on_connect
    def joined(conn):
        conn.state = asyncio.Queue()
        conn.spawn(converse(conn))

    server.on_message(lambda conn, message: conn.state.put_nowait(message.body))
    peer = server.peer()
    peer.sendall(frame(1, b"a") + frame(1, b"b"))
    peer.expect(frame(1, b"A") + frame(1, b"B"))
    peer.close()
    assert unwound.wait(PATIENCE)


async def fail_later(*_):
    await asyncio.sleep(0)
    raise LookupError("after an await")


async def cancel_self(*_):
    asyncio.current_task().cancel()
    await asyncio.sleep(PATIENCE)


@in_async_modes
@pytest.mark.parametrize("handler", [fail_later, cancel_self, lambda conn, _: conn.spawn(fail_later())])
def test_a_failing_coroutine_closes_its_connection_alone(make_server, caplog, handler):
    server = make_server().echo(1)
    server.on(2)(handler)
    peer, conn = server.pair()
    peer.sendall(frame(1) + frame(2))
    assert peer.read_to_eof() == frame(1)
    assert server.reason(conn) == "handler_error"
    assert len(caplog.records) == 1
    server.peer().ping()


@in_async_modes
def test_an_async_on_error_is_awaited_before_the_next_message(make_server):
    server = make_server().echo(1)
    server.on(2)(fail_later)

    @server.on_error
    async def apologise(conn, error):
        await asyncio.sleep(0.001)
        conn.send(str(error).encode(), id=0)

    peer = server.peer()
    peer.sendall(frame(2) + frame(1))
    peer.expect(frame(0, b"after an await") + frame(1))


@in_async_modes
def test_async_timers_run_one_at_a_time(make_server):
    server, history = make_server(), []

    async def tick(name):
        history.append(name)
        await asyncio.sleep(0.001)
        history.append(name)

    server.call_soon(tick, "a")
    server.call_later(0, tick, "b")
    server.start()
    wait_until(lambda: len(history) == 4)
    assert history == ["a", "a", "b", "b"]


def test_spawn_says_what_it_needs(make_server_in):
    with pytest.raises(RuntimeError, match="async def"):
        make_server_in("inline").pair()[1].spawn(fail_later())
    with pytest.raises(RuntimeError, match="asyncio's thread"):
        make_server_in("async").pair()[1].spawn(fail_later())


@pytest.mark.parametrize("dispatch", ["queue", "strand"])
def test_async_def_is_refused_at_start_where_nothing_can_await_it(dispatch):
    server, router = Server(dispatch=dispatch), Router()
    router.on_close(fail_later)
    server.listen(0, router=router)
    with pytest.raises(ValueError, match=f"fail_later.*async def.*{dispatch}"):
        server.run()


def test_a_coroutine_that_cannot_be_awaited_is_an_error_and_never_dropped_silently(
    make_inline_server, caplog
):
    server = make_inline_server()
    server.on(1)(lambda conn, message: fail_later())
    peer, conn = server.pair()
    with pytest.raises(RuntimeError, match="register it beforehand"):
        server.on(2)(fail_later)
    peer.sendall(frame(1))
    assert server.reason(conn) == "handler_error"
    assert "returned a coroutine" in caplog.text


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    return pytest.importorskip(request.param).run


async def start_serving(server):
    started = asyncio.Event()
    loop = asyncio.get_running_loop()
    server.on_start(lambda: loop.call_soon_threadsafe(started.set))
    server.listen(0)
    serving = asyncio.create_task(server.serve())
    await started.wait()
    return serving, *await asyncio.open_connection(*server.addresses[0])


@pytest.mark.parametrize("mode", ["inline", "threads", "queue", "strand", "async"])
def test_serve_shares_the_callers_loop_and_cancelling_it_stops_gracefully(make_server, mode, run):
    server, threads = make_server().echo(), set()
    server.on_connect(lambda conn: threads.add(threading.get_ident()))
    server.on_stopping(lambda: server.broadcast(b"bye", id=9))

    async def main():
        serving, reader, writer = await start_serving(server)
        writer.write(frame(1))
        assert await reader.readexactly(4) == frame(1)
        server.broadcast(b"from a task", id=2)
        assert await reader.readexactly(15) == frame(2, b"from a task")
        writer.write(frame(1) * 100)
        await asyncio.sleep(0)
        serving.cancel()
        assert await reader.read() == frame(1) * 100 + frame(9, b"bye")
        writer.close()
        await asyncio.wait([serving])
        assert serving.cancelled()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run(main())
    assert (threads == {threading.get_ident()}) == (mode not in ("queue", "strand"))


@in_async_modes
def test_a_second_cancellation_cuts_the_stop_short(make_server, caplog):
    server, entered = make_server(limits=Limits(stop_timeout=600)), asyncio.Event()

    @server.on(1)
    async def hang(conn, message):
        entered.set()
        await asyncio.Event().wait()

    async def main():
        serving, _, writer = await start_serving(server)
        writer.write(frame(1))
        await entered.wait()
        writer.close()
        for _ in range(2):
            serving.cancel()
            await asyncio.sleep(0.005)
        await asyncio.wait([serving])

    asyncio.run(main())
    assert "told to hurry" in caplog.text
    assert len(server.reasons) == 1


@in_async_modes
@pytest.mark.parametrize("iterations", range(4))
def test_a_program_may_end_at_any_point_of_the_start(make_server, iterations, caplog):
    server = make_server(limits=Limits(stop_timeout=1))
    server.listen(0)

    async def main():
        serving = asyncio.create_task(server.serve())
        for _ in range(iterations):
            await asyncio.sleep(0)
        return serving

    assert asyncio.run(main()).cancelled()
    assert caplog.text == ""


def test_serve_returns_after_stop(make_server_in, run):
    server = make_server_in("async")
    server.call_soon(server.stop)
    assert run(server.serve()) is None


def test_an_async_link_survives_a_start_that_could_not_bind():
    server, router, connected = Server(), Router(), threading.Event()

    @router.on_connect
    async def joined(conn):
        connected.set()

    with socket.create_server(("127.0.0.1", 0)) as squatter:
        server.listen(squatter.getsockname()[1])
        server.connect(*squatter.getsockname(), router=router)
        with pytest.raises(OSError, match="cannot listen"):
            server.run()
    with server:
        assert connected.wait(PATIENCE)


@pytest.mark.parametrize(
    ("method", "delay"), [("call_soon", ()), ("call_later", [0]), ("call_every", [0.01])]
)
def test_an_async_timer_alone_is_enough_to_run_on_asyncio(method, delay):
    server, ticked = Server(), threading.Event()

    async def tick():
        await asyncio.sleep(0)
        ticked.set()

    getattr(server, method)(*delay, tick)
    with server:
        assert ticked.wait(PATIENCE)


def test_an_async_timer_on_the_logic_queue_is_refused_at_start_unless_cancelled():
    server = Server(dispatch="queue")
    timer = server.call_later(0, asyncio.sleep, 0)
    with pytest.raises(ValueError, match="no event loop"):
        server.run()
    timer.cancel()
    server.call_soon(server.stop)
    server.run()


@pytest.mark.parametrize("dispatch", ["inline", "queue", "strand"])
def test_async_with_listens_on_entry_and_stops_on_exit(dispatch):
    server, stops = Server(dispatch=dispatch), []
    server.on(1)(lambda conn, message: conn.reply(message, b"pong"))
    server.on_stop(lambda: stops.append("stopped"))
    server.listen(0)

    async def main():
        for runs in (1, 2):
            async with server, connect_async(*server.addresses[0], timeout=PATIENCE) as client:
                with pytest.raises(RuntimeError, match="already running"):
                    await server.__aenter__()
                assert (await client.request(b"", id=1)).body == b"pong"
            assert len(stops) == runs

    asyncio.run(main())


def test_async_with_raises_what_kept_the_server_from_starting():
    server = Server()
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        server.listen(squatter.getsockname()[1])
        with pytest.raises(OSError, match="cannot listen"):
            asyncio.run(server.__aenter__())


def test_cancelling_async_with_during_on_start_leaves_the_server_stopped():
    server, history = Server(), []
    server.on_stop(lambda: history.append("stopped"))

    async def main():
        entering = asyncio.create_task(server.__aenter__())

        @server.on_start
        async def start_slowly():
            entering.cancel()
            await asyncio.sleep(0.01)

        with pytest.raises(asyncio.CancelledError):
            await entering
        assert history == ["stopped"]

    asyncio.run(main())


def test_run_inside_a_running_loop_points_to_serve():
    server = Server()

    @server.on_start
    async def main():
        server.run()

    with pytest.raises(RuntimeError, match=r"await server\.serve"):
        asyncio.run(main())
