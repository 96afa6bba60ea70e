"""Sorts what a server sends into answers to requests, and messages kept for `receive`. Does no I/O."""

from collections import deque
from collections.abc import Callable, Hashable
from copy import copy
from typing import Any

from fastreactor.client.guard import Guard
from fastreactor.errors import FramingError
from fastreactor.framing import Duplex, Framing, Message

HIGH_WATER = 1 << 20
MESSAGE_OVERHEAD = 100  # Roughly what a Message and its body cost beyond the body's bytes.


class ConnectionClosed(ConnectionError, EOFError):
    """There are no more messages: the server ended the stream between two frames, or the client is closed."""


class Request:
    """A place in the line of requests that wait for the same kind of answer."""

    answer: Message | None = None
    abandoned = False
    wake: Callable[[], None] | None = None


class Inbox:
    """One thread at a time may `feed`; any may do the rest."""

    def __init__(self, framing: Framing, server: str, max_unread: int) -> None:
        self.kept: deque[Message] = deque()
        self.error: Exception | None = None  # Why nothing more will arrive.
        self._server = server
        self._max_unread = max_unread
        self._decoder = framing.decoder()
        self._has_id = framing.has_id
        self._echo_fields = framing.echo_fields
        self._outgoing = framing.send if isinstance(framing, Duplex) else framing
        self._lock = Guard()
        self._lines: dict[Hashable, deque[Request]] = {}
        self._backlog_sizes: deque[int] = deque()  # Of the newest messages in `kept`.
        self._backlog = 0

    def key(self, frame: bytes, id: object, expect: object, fields: dict[str, Any]) -> Hashable:
        """What identifies the answer to `frame`, which was encoded from `id` and `fields`."""
        if expect is not None and not self._has_id:
            raise FramingError(f"expect={expect!r} needs a framing whose incoming frames have an id")
        if not self._echo_fields and expect is None and id is not None:
            return id if self._has_id else None
        values = [fields.get(name) for name in self._echo_fields]
        if self._has_id:
            values.append(id if expect is None else expect)
        for value in values:
            if not isinstance(value, (int, str)):
                values = self._read_back(frame, expect)
                break
        return tuple(values) if self._echo_fields else values[0] if values else None

    def _read_back(self, frame: bytes, expect: object) -> list[Any]:
        """Defaults, and the exact bytes of an opaque field, are known only to the framing."""
        sent = next(self._outgoing.decoder().feed(frame))
        values = [sent[name] for name in self._echo_fields]
        if not self._has_id:
            return values
        if expect is None and sent.id is None:
            raise FramingError("answers have an id but requests do not, so request() needs expect=")
        return [*values, sent.id if expect is None else expect]

    def _key_of_answer(self, message: Message) -> Hashable:
        values = [message[name] for name in self._echo_fields]
        return (*values, message.id) if self._has_id else tuple(values)

    def enrol(self, key: Hashable) -> Request:
        """Join the line for `key`. Call in the order in which the requests go on the wire."""
        request = Request()
        with self._lock:
            line = self._lines.get(key)
            if line is None:
                line = self._lines[key] = deque()
            line.append(request)
        return request

    def abandon(self, request: Request) -> None:
        """Leave the answer to `receive`. The request keeps its place, so that no later one gets it."""
        with self._lock:
            request.abandoned = True
            if request.answer is not None:
                self.kept.append(request.answer)

    def feed(self, data: bytes) -> None:
        if self.error is not None:
            return
        try:
            if self._lines or self.kept or self._backlog_sizes:
                self._sort(data)
            else:
                self.kept.extend(self._decoder.feed(data))
        except FramingError as error:
            self.end(self._blame_server(error))
        except Exception as error:  # From a framer written in Python: the stream cannot be followed now.
            self.end(error)

    def _sort(self, data: bytes) -> None:
        lines = self._lines
        with self._lock:
            for message in self._decoder.feed(data):
                key = self._key_of_answer(message) if self._echo_fields else message.id
                line = lines.get(key)
                if line is None:
                    self._keep(message)
                    continue
                request = line.popleft()
                if not line:
                    del lines[key]
                if request.abandoned:
                    self._keep(message)
                    continue
                request.answer = message
                if request.wake is not None:
                    request.wake()
        if self._backlog_sizes and self._weigh_backlog() > self._max_unread:
            raise BufferError(
                f"more than {self._max_unread:,} bytes of messages from {self._server} were left unread, "
                "and later ones were discarded; call receive() more often, or raise max_unread"
            )

    def _keep(self, message: Message) -> None:
        if self.kept:  # A message is never too large by itself.
            size = len(message.body) + MESSAGE_OVERHEAD
            self._backlog_sizes.append(size)
            self._backlog += size
        self.kept.append(message)

    def backed_up(self) -> bool:
        """Whether reading had better wait for `receive`. For the feeding thread."""
        return self._weigh_backlog() > min(HIGH_WATER, self._max_unread // 2)

    def _weigh_backlog(self) -> int:
        """Memory held by messages that arrived while others were unread."""
        for _ in range(len(self._backlog_sizes) - len(self.kept)):
            self._backlog -= self._backlog_sizes.popleft()
        return self._backlog

    def feed_eof(self) -> None:
        if self.error is not None:
            return
        try:
            self._decoder.eof()
        except FramingError as error:
            self.end(self._blame_server(error))
        else:
            self.end(ConnectionClosed(f"{self._server} closed the connection"))

    def _blame_server(self, error: FramingError) -> FramingError:
        return FramingError(f"{self._server} {str(error).removeprefix('the stream ')}")

    def end(self, error: Exception) -> None:
        """Take no more input. What is kept can still be received, and then comes the first such error."""
        with self._lock:
            if self.error is None:
                self.error = error
            for line in self._lines.values():
                for request in line:
                    if request.wake is not None:
                        request.wake()
            self._lines.clear()

    def failure(self) -> Exception:
        """`error`, fit to raise: raising one object again and again would pile up tracebacks."""
        assert self.error is not None
        return copy(self.error) if isinstance(self.error, OSError | FramingError) else self.error
