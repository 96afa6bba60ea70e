"""What every backplane does at its two ends: queue what is published, and deliver what arrives."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fastreactor._core.backplane import OnLoop
from fastreactor._core.group import Groups
from fastreactor._core.reporting import RateLimitedLog, escape
from fastreactor.cluster.batches import GroupMessage, flatten, flatten_name, unpack

BATCH_BYTES = 256 << 10
# About what Python spends on a queued message besides its body.
MESSAGE_OVERHEAD = 128


class Losses(RateLimitedLog):
    """Counts and logs. Any thread."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    def add(self, count: int, cause: str, detail: object = None) -> None:
        if count:
            with self._lock:
                self.count += count
            text = cause if detail is None else f"{cause}: {escape(detail)}"
            self.log(
                logging.WARNING, f"group messages lost as {cause}", "lost %d group messages: %s", count, text
            )


class Outbox:
    """Messages that wait for the one thread that sends them. Those that gather meanwhile share a batch."""

    def __init__(self, limit: int, losses: Losses, wake: Callable[[], None]) -> None:
        self._limit = limit
        self._losses = losses
        self._wake = wake
        self._lock = threading.RLock()  # re-entrant, as a signal handler may publish
        self._messages: list[GroupMessage] = []
        self._size = 0  # of those, and of any that were taken and are still being sent

    def put(self, name: Any, body: bytes, id: Any, fields: dict[str, Any]) -> None:
        """Any thread. Never waits for the sender."""
        message = (
            name if type(name) is str else flatten_name(name),
            id if type(id) is int else flatten(id),
            {key: flatten(value) for key, value in fields.items()} if fields else None,
            body,
        )
        with self._lock:
            if self._size < self._limit:
                self._size += len(body) + MESSAGE_OVERHEAD
                self._messages.append(message)
                if len(self._messages) == 1:
                    self._wake()
                return
        self._losses.add(1, f"max_backplane_queue ({self._limit:,} bytes) was waiting to be sent")

    def take(self) -> Iterator[list[GroupMessage]]:
        """What is waiting now, in batches. Each one's room is free once the next is asked for."""
        with self._lock:
            waiting, self._messages = self._messages, []
        batch, size = [], 0
        waiting.reverse()
        while waiting:
            batch.append(message := waiting.pop())
            size += len(message[3]) + MESSAGE_OVERHEAD
            if size >= BATCH_BYTES or not waiting:
                yield batch
                with self._lock:
                    self._size -= size
                batch, size = [], 0


class Inbox:
    """Batches that have arrived, for one reading thread.

    The loop delivers them if it can, so that they share one write to each member with the rest of its turn.
    """

    def __init__(self, groups: Groups, losses: Losses, on_loop: OnLoop | None) -> None:
        self._groups = groups
        self._losses = losses
        self._on_loop = on_loop
        self._batches: deque[bytes] = deque()
        self._size = 0  # put since the queue was last empty
        self._delivering = threading.Lock()

    def put(self, batch: bytes) -> None:
        self._size = len(batch) + (self._size if self._batches else 0)
        self._batches.append(batch)
        if self._on_loop is None or self._size > BATCH_BYTES:
            self.drain()  # which holds back further reading, and so bounds the queue
        else:
            self._on_loop(self._drain_on_loop)

    def drain(self) -> None:
        """All that was put has been delivered when this returns."""
        with self._delivering:
            self._deliver_waiting()

    def _drain_on_loop(self) -> None:
        # If the reader has the lock, it will leave nothing behind.
        if self._delivering.acquire(blocking=False):
            try:
                self._deliver_waiting()
            finally:
                self._delivering.release()

    def _deliver_waiting(self) -> None:
        """A message that cannot be delivered takes no other with it."""
        for _ in range(len(self._batches)):
            try:
                messages = unpack(self._batches.popleft())
            except ValueError as error:
                self._losses.add(1, "something unreadable arrived", error)
                continue
            for name, id, fields, body in messages:
                try:
                    self._groups.deliver(name, body, id, fields)
                except Exception as error:  # a framer written in Python may raise anything
                    self._losses.add(1, "a member's framing refused what another process sent", error)
