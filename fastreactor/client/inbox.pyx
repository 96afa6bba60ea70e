"""Sorts what a server sends into answers to requests, and messages kept for `receive`. Does no I/O."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.number cimport PyIndex_Check

from collections import deque
from copy import copy

from fastreactor._dispatch.impossible_ids import why_impossible
from fastreactor.errors import FramingError
from fastreactor.framing import Duplex

cdef enum:
    HIGH_WATER = 1 << 20
    MESSAGE_OVERHEAD = 100  # Roughly what a Message and its body cost beyond the body's bytes.


class ConnectionClosed(ConnectionError, EOFError):
    """There are no more messages: the server ended the stream between two frames, or the client is closed."""


cpdef settle(waiter):
    if waiter is not None and not waiter.done():
        waiter.set_result(None)


cdef inline object as_received(id):
    # An opaque id may be given as any buffer. NumPy's integers are buffers too.
    return bytes(id) if type(id) is not int and PyObject_CheckBuffer(id) and not PyIndex_Check(id) else id


@cython.final
cdef class Request:
    """A place in the line of requests that wait for the same kind of answer."""

    cpdef Message answer(self):
        with cython.critical_section(self):
            return self._answer


@cython.final
cdef class Inbox:
    def __cinit__(self, framing, str server, long long max_unread):
        self.kept = deque()
        self.server = server
        self.max_unread = max_unread
        self.cutter = Cutter(framing)
        self.has_id = framing.has_id
        self.echo_fields = framing.echo_fields
        self.outgoing = framing.send if isinstance(framing, Duplex) else framing
        self.lock = Guard()
        self.lines = {}
        self.backlog_sizes = deque()

    cpdef object key(self, bytes frame, id, expect, dict fields):
        """What identifies the answer to `frame`, which was encoded from `id` and `fields`."""
        if expect is not None:
            expect = self.checked_expect(expect)
        if not self.echo_fields and expect is None and id is not None:
            return as_received(id) if self.has_id else None
        cdef list values = [fields.get(name) for name in self.echo_fields]
        if self.has_id:
            values.append(id if expect is None else expect)
        for value in values:
            if not isinstance(value, (int, str)):
                values = self.read_back(frame, expect)
                break
        return tuple(values) if self.echo_fields else values[0] if values else None

    cdef object checked_expect(self, expect):
        with cython.critical_section(self):
            if expect is self.possible_id:
                return expect
        if not self.has_id:
            raise FramingError(f"expect={expect!r} needs a framing whose incoming frames have an id")
        if reason := why_impossible(expect, self.cutter.framing):
            raise FramingError(f"no answer can match expect={expect!r}: {reason}")
        expect = as_received(expect)
        with cython.critical_section(self):
            self.possible_id = expect
        return expect

    cdef list read_back(self, bytes frame, expect):
        # Defaults, and the exact bytes of an opaque field, are known only to the framing.
        sent = next(self.outgoing.decoder().feed(frame))
        values = [sent[name] for name in self.echo_fields]
        if not self.has_id:
            return values
        if expect is None and sent.id is None:
            raise FramingError("answers have an id but requests do not, so request() needs expect=")
        return [*values, sent.id if expect is None else expect]

    cdef object key_of_answer(self, Message message):
        if not self.echo_fields:
            return message.id
        cdef list values = [message[name] for name in self.echo_fields]
        if self.has_id:
            values.append(message.id)
        return tuple(values)

    cpdef Request enrol(self, key, waiter):
        """Join the line for `key`. Call in the order in which the requests go on the wire."""
        cdef Request request = Request.__new__(Request)
        request.waiter = waiter
        self.lock.enter()
        try:
            line = self.lines.get(key)
            if line is None:
                line = self.lines[key] = deque()
            line.append(request)
        finally:
            self.lock.release()
        return request

    cpdef abandon(self, Request request):
        """Leave the answer to `receive`. The request keeps its place, so that no later one gets it."""
        with self.lock:
            request.abandoned = True
            if request._answer is not None:
                self.kept.append(request._answer)

    cdef bint give_up(self, Request request) except -1:
        """`abandon`, unless the answer has come: then False."""
        with self.lock:
            request.abandoned = request._answer is None
            return request.abandoned

    cpdef feed(self, bytes data):
        if not self.ended():
            self.cutter.feed(data)
            self.collect()

    cdef int collect(self) except -1:
        cdef Message message
        try:
            if self.lines or self.kept or self.backlog_sizes:
                self.sort()
            else:
                while (message := self.cutter.take()) is not None:
                    self.kept.append(message)
        except FramingError as error:
            self.end(self.blame_server(error))
        except Exception as error:  # From a framer written in Python: the stream cannot be followed now.
            self.end(error)
        return 0

    cdef int sort(self) except -1:
        cdef Message message
        self.lock.enter()
        try:
            while (message := self.cutter.take()) is not None:
                self.place(message)
        finally:
            self.lock.release()
        if self.backlog_sizes and self.weigh_backlog() > self.max_unread:
            raise BufferError(
                f"more than {self.max_unread:,} bytes of messages from {self.server} were left unread, "
                "and later ones were discarded; call receive() more often, or raise max_unread"
            )
        return 0

    cdef int place(self, Message message) except -1:
        key = self.key_of_answer(message)
        line = self.lines.get(key)
        if line is None:
            return self.keep(message)
        cdef Request request = line.popleft()
        if not line:
            del self.lines[key]
        if request.abandoned:
            return self.keep(message)
        with cython.critical_section(request):
            request._answer = message
        settle(request.waiter)
        return 0

    cdef int keep(self, Message message) except -1:
        cdef Py_ssize_t size
        if self.kept:  # A message is never too large by itself.
            size = len(message.body) + MESSAGE_OVERHEAD
            self.backlog_sizes.append(size)
            self.backlog += size
        self.kept.append(message)
        return 0

    cpdef bint backed_up(self) except -1:
        """Whether reading had better wait for `receive`."""
        return self.weigh_backlog() > min(<long long>HIGH_WATER, self.max_unread // 2)

    cdef long long weigh_backlog(self) except -1:
        # Memory held by messages that arrived while others were unread.
        for _ in range(len(self.backlog_sizes) - len(self.kept)):
            self.backlog -= <long long>self.backlog_sizes.popleft()
        return self.backlog

    cpdef feed_eof(self):
        if self.ended():
            return
        self.collect()  # KeyboardInterrupt in a framer written in Python may have left whole messages.
        try:
            self.cutter.check_empty()
        except FramingError as error:
            self.end(self.blame_server(error))
        else:
            self.end(ConnectionClosed(f"{self.server} closed the connection"))

    cdef object blame_server(self, error):
        return FramingError(f"{self.server} {error}")

    cpdef end(self, error):
        """Take no more input. What is kept can still be received, and then comes the first such error."""
        cdef Request request
        with self.lock:
            with cython.critical_section(self):
                if self._error is None:
                    self._error = error
            for line in self.lines.values():
                for request in line:
                    settle(request.waiter)
            self.lines.clear()

    cpdef bint ended(self) noexcept:
        with cython.critical_section(self):
            return self._error is not None

    cpdef object failure(self):
        """Why it has `ended`, fit to raise: raising one object again and again would pile up tracebacks."""
        return copy(self._error) if isinstance(self._error, (OSError, FramingError)) else self._error
