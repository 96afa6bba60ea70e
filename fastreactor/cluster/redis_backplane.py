"""Groups across machines, on Redis or Valkey pub/sub. Needs the `redis` extra."""

import threading
from typing import Any

from fastreactor._core.backplane import GroupName, OnLoop
from fastreactor._core.group import Groups
from fastreactor._core.reporting import logger
from fastreactor.cluster.carriage import Inbox, Losses
from fastreactor.cluster.redis_link import RedisLink
from fastreactor.cluster.redis_publisher import Publisher
from fastreactor.cluster.redis_subscriber import Subscriber
from fastreactor.limits import Limits

JOIN_SECONDS = 2.0


class RedisBackplane:
    """Set one as `server.backplane` before the server starts. Each server needs its own."""

    def __init__(self, url: str) -> None:
        self._link = RedisLink(url)
        self._losses = Losses()
        self._threads: list[threading.Thread] = []

    def __repr__(self) -> str:
        return f"<RedisBackplane at {self._link.place}>"

    @property
    def lost(self) -> int:
        return self._losses.count

    @property
    def progress(self) -> int:
        return self._publisher.published

    def start(self, groups: Groups, limits: Limits, on_loop: OnLoop | None) -> None:
        if self._threads:
            raise RuntimeError("this RedisBackplane already carries another server's groups")
        self._losses = Losses()
        self._publisher = Publisher(self._link, limits.max_backplane_queue, self._losses)
        self._inbox = Inbox(groups, self._losses, on_loop)
        self._subscriber = Subscriber(self._link, self._publisher, groups, self._inbox, self._losses)
        self._caught_up: threading.Event | None = None
        try:
            self._publisher.check()
            self._subscriber.connect()
        except self._link.errors as error:
            self._publisher.disconnect()
            self._subscriber.disconnect()
            raise ConnectionError(
                f"cannot use Redis at {self._link.place}: {self._link.explain(error)}"
            ) from None
        for name, work in ("out", self._publisher.run), ("in", self._subscriber.run):
            self._threads.append(threading.Thread(target=work, name=f"fastreactor-redis-{name}", daemon=True))
            self._threads[-1].start()

    def publish(self, name: "GroupName | None", body: bytes, id: Any, fields: dict[str, Any]) -> None:
        self._publisher.outbox.put(name, body, id, fields)

    def occupancy_changed(self, name: GroupName) -> None:
        self._subscriber.note_change(name)

    def begin_finishing(self) -> None:
        self._flushed = self._publisher.flush()

    def has_published(self) -> bool:
        """Whether Redis has all that was sent before `begin_finishing`."""
        return self._flushed.is_set()

    def is_finished(self) -> bool:
        if not self.has_published():
            return False
        self._caught_up = self._caught_up or self._subscriber.catch_up()
        return self._caught_up.is_set() or self._subscriber.is_down

    def close(self) -> None:
        self._publisher.close()
        threads, self._threads = self._threads, []
        for thread in threads:
            thread.join(JOIN_SECONDS)
        if threads[0].is_alive():
            logger.warning(
                "Redis at %s is not answering; any unpublished group messages are lost", self._link.place
            )
        self._losses.flush()
