"""The thread that publishes a node's group messages."""

import os
import threading
import time
from itertools import groupby
from operator import itemgetter
from queue import SimpleQueue

from fastreactor._core.reporting import logger
from fastreactor.cluster.batches import GroupMessage, pack
from fastreactor.cluster.carriage import Losses, Outbox
from fastreactor.cluster.redis_link import LABEL, PUBLISH, RETRY_SECONDS, RedisLink, ask

# Messages wait out an outage this long. After that they are stale, and are dropped until Redis is back.
OUTAGE_SECONDS = 30.0
COUNTED_GROUPS = 50_000


class Publisher:
    def __init__(self, link: RedisLink, limit: int, losses: Losses) -> None:
        self.sender = os.urandom(8)
        self.doorbell = link.prefix + b"node:" + self.sender.hex().encode()
        """A channel that only this node's subscriber hears, as nothing else can end that thread's read."""
        self.published = 0
        self.closing = threading.Event()
        self._link = link
        self._losses = losses
        self._connection = link.connection()
        self._errands: SimpleQueue[threading.Event | None] = SimpleQueue()
        self.outbox = Outbox(limit, losses, self._wake)
        self._serial = 0
        self._sent_to: dict[bytes, int] = {}
        self._must_ring = False
        self._down_since: float | None = None
        self._lost_before = 0

    def check(self) -> None:
        """Before the thread runs. Raises unless Redis is there and allows what is needed."""
        ask(self._connection, "EVAL", PUBLISH, 0)

    def ring(self) -> None:
        """Any thread: wake this node's subscriber."""
        if not self._must_ring:
            self._must_ring = True
            self._wake()

    def flush(self) -> threading.Event:
        """Any thread. The event is set once all that was put before is published, or lost."""
        self._errands.put(done := threading.Event())
        return done

    def close(self) -> None:
        self.closing.set()
        self._wake()

    def run(self) -> None:
        is_last_round = False
        while not is_last_round:
            done = self._errands.get()
            is_last_round = self.closing.is_set()
            self._must_ring = self._must_ring or is_last_round
            self._ring_if_asked()
            for batch in self.outbox.take():
                self._publish(batch)
                self._ring_if_asked()
            if done is not None:
                done.set()
        self.disconnect()

    def disconnect(self) -> None:
        self._connection.disconnect()

    def _wake(self) -> None:
        self._errands.put(None)

    def _ring_if_asked(self) -> None:
        if self._must_ring:
            self._must_ring = False
            try:
                ask(self._connection, "PUBLISH", self.doorbell, b"")
            except self._link.errors:
                self._connection.disconnect()  # the subscriber also wakes by itself

    def _publish(self, batch: list[GroupMessage]) -> None:
        try:
            channels, parcels = self._wrap(batch)
        except ValueError as refusal:
            return self._losses.add(len(batch), "they could not be encoded", refusal)
        # Trying again is safe even if Redis did get it, as subscribers know duplicates.
        while (error := self._attempt(channels, parcels)) is not None:
            if self._down_since is None:
                self._down_since, self._lost_before = time.monotonic(), self._losses.count
                logger.warning(
                    "cannot publish to Redis at %s, so group messages wait: %s", self._link.place, error
                )
            elif time.monotonic() - self._down_since > OUTAGE_SECONDS or self.closing.wait(RETRY_SECONDS):
                return self._losses.add(len(batch), "Redis could not be reached", error)
        self.published += len(batch)
        if self._down_since is not None:
            text = "publishing to Redis at %s again after %.1f s; %d group messages were lost"
            lost = self._losses.count - self._lost_before
            logger.warning(text, self._link.place, time.monotonic() - self._down_since, lost)
            self._down_since = None

    def _attempt(self, channels: list[bytes], parcels: list[bytes]) -> str | None:
        try:
            ask(self._connection, "EVAL", PUBLISH, len(channels), *channels, *parcels)
        except self._link.errors as error:
            self._connection.disconnect()
            return self._link.explain(error)
        return None

    def _wrap(self, batch: list[GroupMessage]) -> tuple[list[bytes], list[bytes]]:
        """Only neighbours share a parcel, so order holds between groups too."""
        channels, parcels = [], []
        if len(self._sent_to) > COUNTED_GROUPS:
            self._sent_to.clear()
        for name, neighbours in groupby(batch, itemgetter(0)):
            channel, messages = self._link.channel(name), list(neighbours)
            first = self._sent_to.get(channel, 0)
            self._sent_to[channel] = first + len(messages)
            self._serial += 1
            channels.append(channel)
            parcels.append(LABEL.pack(self.sender, self._serial, first, len(messages)) + pack(messages))
        return channels, parcels
