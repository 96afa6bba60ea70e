"""One chat room on the peers: every connection is a member, and hears whatever is said."""

import asyncio
from collections.abc import Callable
from typing import Any

from bench.servers import SAY
from bench.servers.protocols import HANDLERS, Plain, pack

Deliver = Callable[[bytes], None]

members: dict["Member", Callable[[bytes], object]] = {}


class Member(Plain):
    __slots__ = ()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        members[self] = self.write

    def connection_lost(self, exc: Exception | None) -> None:
        del members[self]


def write_to_all(frames: bytes) -> None:
    for write in members.values():
        write(frames)


def once_per_turn(deliver: Deliver) -> Deliver:
    """Joins the frames of one turn of the loop, and delivers them together."""
    call_soon = asyncio.get_running_loop().call_soon
    pending: list[bytes] = []

    def flush() -> None:
        deliver(b"".join(pending))
        pending.clear()

    def collect(frame: bytes) -> None:
        if not pending:
            call_soon(flush)
        pending.append(frame)

    return collect


async def through_redis(url: str, deliver: Deliver, tasks: asyncio.TaskGroup) -> Deliver:
    """Publishes frames in order, and delivers what any process published."""
    from redis.asyncio import Redis

    client = Redis.from_url(url)
    subscription = client.pubsub(ignore_subscribe_messages=True)
    await subscription.subscribe("room")
    outbox: asyncio.Queue[bytes] = asyncio.Queue()

    async def publish() -> None:
        while True:
            await client.publish("room", await outbox.get())

    async def listen() -> None:
        async for message in subscription.listen():
            deliver(message["data"])

    tasks.create_task(publish())
    tasks.create_task(listen())
    return outbox.put_nowait


async def open_room(batched: bool, redis_url: str | None, tasks: asyncio.TaskGroup) -> None:
    deliver = once_per_turn(write_to_all) if batched else write_to_all
    if redis_url:
        publish = await through_redis(redis_url, deliver, tasks)
        deliver = once_per_turn(publish) if batched else publish
    HANDLERS[SAY] = lambda conn, id, body: deliver(pack(id, len(body)) + body)
