"""A worker's side of its channel: the embedded backplane, and what the supervisor asks of it."""

import itertools
import json
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from queue import Empty, SimpleQueue
from typing import Any

from fastreactor._core.backplane import GroupName, OnLoop
from fastreactor._core.group import Groups
from fastreactor._core.reporting import logger
from fastreactor._dispatch.listening import raise_descriptor_limit
from fastreactor.cluster import ports
from fastreactor.cluster.batches import pack
from fastreactor.cluster.carriage import Inbox, Losses, Outbox
from fastreactor.cluster.channel import (
    NOTES,
    WORKER_VARIABLE,
    Note,
    inherit,
    pack_stats,
    receive,
    unpack_stats,
)
from fastreactor.cluster.redis_backplane import RedisBackplane
from fastreactor.framing import Message
from fastreactor.limits import Limits
from fastreactor.server import Server
from fastreactor.stats import Stats

# How long a worker may outlive its supervisor, and wait for it.
ORPHAN_SECONDS = 5.0


def worker_number() -> int:
    """From 0. A replacement has the number of the worker that it replaces. 0 without `--workers`."""
    return int(os.environ.get(WORKER_VARIABLE, 0))


def total_stats(server: Server) -> Stats:
    """`server.stats()`, added up over all workers. It waits for their answers, for a second at most."""
    return server.backplane.total_stats() if isinstance(server.backplane, Worker) else server.stats()


class Worker:
    """One thread reads the channel and another writes it, so no loop ever waits for another process."""

    _server: Server
    _outbox: Outbox
    _inbox: Inbox

    def __init__(self, channel: socket.socket) -> None:
        self._heard = 0
        self._channel = channel
        self._losses = Losses()
        self._redis: RedisBackplane | None = None
        self._to_write: SimpleQueue[bytes | None] = SimpleQueue()  # notes; b"" for the outbox alone
        self._writer = threading.Thread(target=self._write, name="fastreactor-backplane-out", daemon=True)
        self._grants: SimpleQueue[list[ports.Grant]] = SimpleQueue()
        self._shared: list[socket.socket] = []
        self._listening = ExitStack()
        self._started = threading.Event()
        self._questions: dict[int, SimpleQueue[Stats]] = {}
        self._question_numbers = itertools.count(1)
        self._has_finished = self._is_released = self._all_are_stopping = False

    @classmethod
    def of_this_process(cls) -> "Worker | None":
        """Call this before importing the app, so that even a worker stuck there follows its supervisor."""
        if (channel := inherit()) is None:
            return None
        signal.signal(signal.SIGINT, lambda *_: None)  # the supervisor gets that Ctrl-C too
        worker = cls(channel)
        threading.Thread(target=worker._read, name="fastreactor-backplane-in", daemon=True).start()
        return worker

    def run(self, server: Server) -> None:
        """Serve on the shared listeners until stopped."""
        if server.backplane is not None and not isinstance(server.backplane, RedisBackplane):
            raise TypeError(f"workers can use only a RedisBackplane, not {server.backplane!r}")
        self._server, self._redis, server.backplane = server, server.backplane, self
        self._outbox = Outbox(
            server.limits.max_backplane_queue, self._losses, lambda: self._to_write.put(b"")
        )
        self._writer.start()
        hello = {"wishes": ports.wishes_of(server.listeners), "limits": asdict(server.limits)}
        self._say(Note.HELLO, json.dumps(hello).encode())
        grants = self._grants.get()
        try:
            raise_descriptor_limit()
            server.listeners[:] = ports.adopt(
                server.listeners, grants, self._shared, server.limits, self._listening
            )
            server.on_start(lambda: self._say(Note.READY, json.dumps(server.addresses).encode()))
            server.run()
        finally:
            self._listening.close()
            signal.signal(signal.SIGTERM, lambda *_: None)  # it is on its way out, with its status decided
            self._say(Note.STATS, pack_stats(server.stats()))
            self._to_write.put(None)
            self._writer.join(ORPHAN_SECONDS)
            self._losses.flush()

    def total_stats(self) -> Stats:
        number = next(self._question_numbers)
        answer = self._questions[number] = SimpleQueue()
        self._say(Note.ASK_STATS, number=number)
        try:
            return answer.get(timeout=ORPHAN_SECONDS)
        except Empty:
            raise TimeoutError("the supervisor did not answer") from None
        finally:
            del self._questions[number]

    # The Backplane protocol. With Redis, the channel carries no group messages and only times the stop.

    @property
    def lost(self) -> int:
        return self._redis.lost if self._redis else self._losses.count

    @property
    def progress(self) -> int:
        return self._heard + (self._redis.progress if self._redis else 0)

    def start(self, groups: Groups, limits: Limits, on_loop: OnLoop | None) -> None:
        self._listening.close()  # the engine has copies, and the ports must close when it closes those
        self._inbox = Inbox(groups, self._losses, on_loop)
        if self._redis:
            self._redis.start(groups, limits, on_loop)
        self._started.set()

    def publish(self, name: "GroupName | None", body: bytes, id: Any, fields: dict[str, Any]) -> None:
        if self._redis:
            self._redis.publish(name, body, id, fields)
        elif not (self._is_released and self._all_are_stopping):  # else no group anywhere has members left
            self._outbox.put(name, body, id, fields)

    def occupancy_changed(self, name: GroupName) -> None:
        # Every worker gets every message, so there is no subscription for a message to overtake.
        if self._redis:
            self._redis.occupancy_changed(name)

    def begin_finishing(self) -> None:
        engine = self._server._launcher.engine
        if not engine.was_signalled and engine.failure is None:
            self._say(Note.STOP)  # the app means the whole server; a signal may mean this process alone
        if self._redis:
            self._redis.begin_finishing()

    def is_finished(self) -> bool:
        if not self._has_finished and (self._redis is None or self._redis.has_published()):
            self._has_finished = True
            self._say(Note.FINISHED)
        return self._has_finished and self._is_released and (self._redis is None or self._redis.is_finished())

    def close(self) -> None:
        if self._redis:
            self._redis.close()

    def _say(self, note: Note, body: bytes = b"", number: int = 0) -> None:
        self._to_write.put(NOTES.encode(body, note, number=number))

    def _write(self) -> None:
        for note in iter(self._to_write.get, None):
            for batch in self._outbox.take():
                try:
                    self._channel.sendall(NOTES.encode(pack(batch), Note.BATCH, number=len(batch)))
                except (OSError, ValueError) as error:
                    self._losses.add(len(batch), "they could not be sent to the supervisor", error)
            if note:
                with suppress(OSError):  # the reader deals with a supervisor that is gone
                    self._channel.sendall(note)

    def _read(self) -> None:
        for note in receive(self._channel, self._shared):
            self._obey(note)
        if self._started.is_set():
            logger.warning("worker %d is stopping, as its supervisor is gone", worker_number())
            self._is_released = self._all_are_stopping = True
            self._server.stop()
            time.sleep(ORPHAN_SECONDS)
        os._exit(1)

    def _obey(self, note: Message) -> None:
        match note.id:
            case Note.WELCOME:
                self._grants.put(json.loads(note.body))
                self._started.wait()  # until there are groups to deliver to
            case Note.BATCH:
                self._inbox.put(note.body)
            case Note.ASK_STATS:
                self._say(Note.STATS, pack_stats(self._server.stats()), note["number"])
            case Note.STATS if answer := self._questions.get(note["number"]):
                answer.put(unpack_stats(note.body))
            case Note.STOP:
                self._all_are_stopping = True
                self._server.stop()
            case Note.HURRY:
                self._server._launcher.engine.cut_short()
            case Note.PROGRESS:
                self._heard += 1
            case Note.RELEASE:
                self._inbox.drain()
                self._is_released = True
