"""One worker process, as the supervisor sees it."""

import json
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any

from fastreactor._dispatch.reactor import Reactor
from fastreactor.cluster.channel import NOTES, READ_SIZE, Note, launch, send_socket
from fastreactor.cluster.ports import Holding
from fastreactor.framing import Message
from fastreactor.stats import Stats

HANDOVER_SECONDS = 10.0


class Stage(IntEnum):
    IMPORTING = auto()
    WAITING = auto()  # for its listeners
    STARTING = auto()
    SERVING = auto()
    FINISHED = auto()  # with its messages, and closing its connections
    GONE = auto()


class Child:
    """For the reactor's thread. `on_exit` follows the last `on_note`."""

    def __init__(
        self,
        reactor: Reactor,
        arguments: Sequence[str],
        number: int,
        on_note: Callable[["Child", Message], None],
        on_exit: Callable[["Child", Stage], None],
    ) -> None:
        self.number = number
        self.stage = Stage.IMPORTING
        self.born = time.monotonic()
        self.holdings: list[Holding] = []
        self.addresses: list[Any] = []
        self.stats = Stats()
        self.unsent_bytes = 0
        self._reactor = reactor
        self._on_note = on_note
        self._on_exit = on_exit
        self._decoder = NOTES.decoder()
        self._unsent: deque[memoryview] = deque()  # batches are shared with the other workers' queues
        self.process, self._channel = launch(arguments, number)
        self._channel.setblocking(False)
        reactor.add_reader(self._channel, self._read)
        # The end of the channel does not mean the end of the process, nor the other way round.
        threading.Thread(target=self._await_exit, name=f"fastreactor-worker-{number}", daemon=True).start()

    def __str__(self) -> str:
        return f"worker {self.number} (pid {self.process.pid})"

    def describe_exit(self) -> str:
        status = self.process.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"

    def welcome(self) -> None:
        """Nothing was sent before this, and the worker is waiting to read, so the sockets need no queue."""
        self.stage = Stage.STARTING
        self._channel.settimeout(HANDOVER_SECONDS)
        try:
            for holding in self.holdings:
                for sock in holding.shared:
                    send_socket(self._channel, sock, self.process.pid)
        except OSError:
            self.process.kill()
        self._channel.setblocking(False)
        self.tell(Note.WELCOME, json.dumps([holding.grant for holding in self.holdings]).encode())

    def tell(self, note: Note, body: bytes = b"", number: int = 0) -> None:
        self.send(NOTES.encode(body, note, number=number))

    def send(self, frame: bytes) -> None:
        if self.stage is Stage.GONE:
            return
        self._unsent.append(memoryview(frame))
        self.unsent_bytes += len(frame)
        if len(self._unsent) == 1 and not self._write():
            self._reactor.add_writer(self._channel, self._resume_writing)

    def close(self) -> None:
        self.stage = Stage.GONE
        self._reactor.remove_reader(self._channel)
        self._reactor.remove_writer(self._channel)
        self._channel.close()
        self._unsent.clear()

    def _resume_writing(self) -> None:
        if self._write():
            self._reactor.remove_writer(self._channel)

    def _write(self) -> bool:
        """Returns whether nothing is left."""
        while self._unsent:
            try:
                sent = self._channel.send(self._unsent[0])
            except BlockingIOError:
                return False
            except OSError:  # it is exiting
                sent = len(self._unsent[0])
            self.unsent_bytes -= sent
            if rest := self._unsent.popleft()[sent:]:
                self._unsent.appendleft(rest)
        return True

    def _read(self) -> bool:
        """Returns whether there may be more."""
        try:
            data = self._channel.recv(READ_SIZE)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._reactor.remove_reader(self._channel)
        for note in self._decoder.feed(data):
            self._on_note(self, note)
        return bool(data)

    def _await_exit(self) -> None:
        self.process.wait()
        self._reactor.call_soon(self._bury)

    def _bury(self) -> None:
        while self._read():
            pass
        reached = self.stage
        self.close()
        self._on_exit(self, reached)
