"""What line coverage showed that no other test reaches."""

import asyncio
import socket
import threading

import pytest
from support import wait_until

from fastreactor import Reactor


def test_busy_polling_server_answers_during_and_after_its_spin(make_server):
    server = make_server(busy_poll=0.001).echo()
    peer, conn = server.pair()
    peer.ping()
    conn.call_later(0.01, conn.write, b"later")
    peer.expect(b"later")
    peer.ping()


def test_hooks_that_follow_an_async_one_wait_for_it(make_server_in):
    server, order = make_server_in("async"), []

    async def slow(conn):
        await asyncio.sleep(0.001)
        order.append("slow")

    for hook in (slow, lambda conn: order.append("plain"), slow):
        server.on_connect(hook)
    server.peer()
    wait_until(lambda: len(order) == 3)
    assert order == ["slow", "plain", "slow"]


def test_bad_descriptor_is_an_error_in_the_thread_that_gave_it(poller):
    with Reactor(poller=poller) as reactor:
        reactor.call_soon((running := threading.Event()).set)
        (thread := threading.Thread(target=reactor.run)).start()
        running.wait()
        (closed := socket.socket()).close()
        try:
            with pytest.raises(ValueError, match="not a descriptor"):
                reactor.add_reader(closed, print)
        finally:
            reactor.stop()
            thread.join()
