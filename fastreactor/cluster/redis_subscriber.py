"""The thread that keeps a node subscribed to its occupied groups, and delivers what arrives."""

import heapq
import math
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

from fastreactor._core.backplane import GroupName
from fastreactor._core.group import Groups
from fastreactor._core.reporting import logger
from fastreactor.cluster.batches import flatten_name
from fastreactor.cluster.carriage import Inbox, Losses
from fastreactor.cluster.redis_link import KEPT_MS, RETRY_SECONDS, Parcel, RedisLink, ask, open_parcel
from fastreactor.cluster.redis_publisher import Publisher

WAKE_SECONDS = 1.0
PING_SECONDS = 5.0
# A stream entry's id is taken from a cached clock, so it may be a little behind the stamp.
ID_SLACK_MS = 100
KNOWN_SENDERS = 10_000
COMMANDS_AT_ONCE = 1000


@dataclass(slots=True)
class Subscription:
    joined: int
    """When the first member came, on Redis's clock, or a little before."""
    expected: dict[bytes, int] = field(default_factory=dict)
    """For each sender, the `first` of its next parcel."""


class Subscriber:
    def __init__(
        self, link: RedisLink, publisher: Publisher, groups: Groups, inbox: Inbox, losses: Losses
    ) -> None:
        self.is_down = False
        self._link = link
        self._publisher = publisher
        self._groups = groups
        self._inbox = inbox
        self._losses = losses
        self._live = link.connection()
        self._asking = link.connection()  # a subscribed connection takes no other commands
        self._lock = threading.RLock()  # over the next two
        self._changed: dict[GroupName | None, int] = dict.fromkeys([None, *groups.occupied()], now_us())
        self._waiters: list[threading.Event] = []
        self._subscriptions: dict[bytes, Subscription] = {}
        self._clock_offset = 0
        self._held: list[Parcel] = []
        self._last_stamp = 0
        self._last_serials: dict[bytes, int] = {}

    def note_change(self, name: GroupName) -> None:
        """Any thread."""
        with self._lock:
            self._changed.setdefault(name, now_us())
        self._publisher.ring()

    def catch_up(self) -> threading.Event:
        """Any thread. The event is set once everything published before now has been delivered."""
        with self._lock:
            self._waiters.append(done := threading.Event())
        self._publisher.ring()
        return done

    def connect(self) -> None:
        self._live.send_command("SUBSCRIBE", self._publisher.doorbell)
        self._synchronise(list(self._subscriptions))

    def run(self) -> None:
        """After `connect`."""
        while not self._publisher.closing.is_set():
            try:
                self._listen()
            except self._link.errors as error:
                self._recover(error)
        self.disconnect()

    def disconnect(self) -> None:
        self._live.disconnect()
        self._asking.disconnect()

    def _listen(self) -> None:
        heard_at = time.monotonic()
        while not self._publisher.closing.is_set():
            if self._live.can_read(WAKE_SECONDS):
                heard_at = time.monotonic()
                self._take(self._live.read_response())
            elif time.monotonic() - heard_at > PING_SECONDS:
                heard_at = time.monotonic()
                self._fence()  # a connection that has died in silence fails here
            while (self._changed or self._waiters) and not self._publisher.closing.is_set():
                self._synchronise([])
            self._deliver_held(math.inf)

    def _recover(self, error: BaseException) -> None:
        began, self.is_down = time.monotonic(), True
        if not self._publisher.closing.is_set():
            logger.warning("lost Redis at %s; reconnecting: %s", self._link.place, self._link.explain(error))
        self.disconnect()
        while not self._publisher.closing.is_set():
            try:
                self.connect()
            except self._link.errors:
                self.disconnect()
                self._publisher.closing.wait(RETRY_SECONDS)
            else:
                self.is_down = False
                text = "subscribed to Redis at %s again after %.1f s, and recovered its last %g s of messages"
                return logger.warning(text, self._link.place, time.monotonic() - began, KEPT_MS / 1000)

    def _synchronise(self, missed: list[bytes]) -> None:
        """Subscribe to `missed` and to newly occupied groups, and fetch what they got in the meantime."""
        seconds, microseconds = self._ask_the_time()
        # Redis read its clock before we read ours, so times come out early if anything.
        self._clock_offset = int(seconds) * 1_000_000 + int(microseconds) - now_us()
        with self._lock:
            changed, self._changed, waiters = self._changed, {}, self._waiters[:]
        joined, left = self._apply(changed)
        if wanted := [channel for channel in {*missed, *joined} if channel in self._subscriptions]:
            self._live.send_command("SUBSCRIBE", *wanted)
            self._fence()
            for start in range(0, len(wanted), COMMANDS_AT_ONCE):
                self._fetch(wanted[start : start + COMMANDS_AT_ONCE], set(missed))
        if left:
            self._live.send_command("UNSUBSCRIBE", *left)
        self._fence()  # other groups' parcels may belong before the fetched ones
        with self._lock:
            del self._waiters[: len(waiters)]
            next_join = next(iter(self._changed.values()), math.inf)
        # A later parcel could overtake one for a group that has been joined since.
        self._deliver_held(math.inf if waiters else next_join + self._clock_offset)
        for waiter in waiters:
            self._inbox.drain()
            waiter.set()

    def _ask_the_time(self) -> Any:
        try:
            return ask(self._asking, "TIME")
        except self._link.errors:
            self._asking.disconnect()  # Redis may have closed it for being idle
            return ask(self._asking, "TIME")

    def _apply(self, changed: "dict[GroupName | None, int]") -> tuple[list[bytes], list[bytes]]:
        joined, left = [], []
        for name, when in changed.items():
            channel = self._link.channel(flatten_name(name))
            if name is not None and not self._groups.is_occupied(name):
                if self._subscriptions.pop(channel, None):
                    left.append(channel)
            elif channel not in self._subscriptions:
                self._subscriptions[channel] = Subscription(when + self._clock_offset)
                joined.append(channel)
        return joined, left

    def _fence(self) -> None:
        """Hold all that Redis has sent until now."""
        self._live.send_command("PING")
        while (reply := self._live.read_response())[0] != b"pong":
            self._take(reply)

    def _fetch(self, channels: list[bytes], missed: set[bytes]) -> None:
        starts = {
            channel: max(self._subscriptions[channel].joined, self._last_stamp if channel in missed else 0)
            for channel in channels
        }
        commands = [
            ("XRANGE", channel, start // 1000 - ID_SLACK_MS, "+") for channel, start in starts.items()
        ]
        self._asking.send_packed_command(self._asking.pack_commands(commands))
        for channel, start in starts.items():
            for _, entry in self._asking.read_response():
                self._hold(entry[1], channel, start)

    def _take(self, reply: Any) -> None:
        if reply[0] == b"message" and reply[1] != self._publisher.doorbell:
            self._hold(reply[2], reply[1], 0)

    def _hold(self, data: bytes, channel: bytes, earliest: int) -> None:
        try:
            parcel = open_parcel(data, channel)
        except ValueError as error:
            return self._losses.add(1, "something unreadable arrived", error)
        if parcel.sender != self._publisher.sender and parcel.stamp >= earliest:
            self._held.append(parcel)

    def _deliver_held(self, before: float) -> None:
        if self._held:
            due = [parcel for parcel in self._held if parcel.stamp < before]
            self._held = [parcel for parcel in self._held if parcel.stamp >= before]
            for parcel in due if len(due) == 1 else in_order(due):
                self._deliver(parcel)

    def _deliver(self, parcel: Parcel) -> None:
        subscription = self._subscriptions.get(parcel.channel)
        if subscription is None or parcel.serial <= self._last_serials.get(parcel.sender, 0):
            return
        self._last_stamp = parcel.stamp
        gap = parcel.first - subscription.expected.get(parcel.sender, parcel.first)
        self._losses.add(max(gap, 0), "they were published during an outage, and never arrived")
        remember(subscription.expected, parcel.sender, parcel.first + parcel.size)
        remember(self._last_serials, parcel.sender, parcel.serial)
        self._inbox.put(parcel.batch)


def now_us() -> int:
    return time.perf_counter_ns() // 1000  # on Windows, monotonic() may tick only every 16 ms


def in_order(parcels: list[Parcel]) -> Iterable[Parcel]:
    """As Redis got them, and in each sender's order even if Redis's clock was set back."""
    by_sender = groupby(sorted(parcels, key=attrgetter("sender", "serial")), attrgetter("sender"))
    return heapq.merge(*(list(sent) for _, sent in by_sender), key=attrgetter("stamp"))


def remember(by_sender: dict[bytes, int], sender: bytes, value: int) -> None:
    """Each restart is a new sender, so the one that has been silent longest makes room."""
    by_sender.pop(sender, None)
    by_sender[sender] = value
    if len(by_sender) > KNOWN_SENDERS:
        del by_sender[next(iter(by_sender))]
