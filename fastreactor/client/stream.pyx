"""Moves a blocking client's bytes, for any number of threads."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from fastreactor._poll.system cimport (
    FR_INTERRUPTED, fr_add32, fr_last_error, fr_milliseconds, fr_now, fr_raise, fr_would_block,
)
from fastreactor.client.conversation cimport Conversation
from fastreactor.client.guard cimport Guard
from fastreactor.client.inbox cimport Inbox, Request

import os
import socket
import struct
import sys
from collections import deque
from contextlib import suppress
from copy import copy
from threading import Condition

from fastreactor.client.readiness import waiter


# Unlike fr_send and fr_receive, these take flags, and return when a signal interrupts them.
cdef extern from "platform.h" nogil:
    const int FR_SEND_FLAGS
    const size_t FR_MAX_SEND
    Py_ssize_t send(int fd, const char* data, int size, int flags)
    Py_ssize_t recv(int fd, char* into, int room, int flags)

cdef enum:
    READ_SIZE = 256 * 1024

# How soon a thread that waits to write notices that another has stopped reading, or has written for it.
cdef double HAND_OVER_TIME = 0.05
# No read waits longer, in seconds, since nothing wakes it when a call that gives up leaves
# output unsent, or an answer for `receive`.
cdef double LONGEST_READ = 0.25
# Only Linux lets each send opt out of blocking. The socket can then stay blocking, and a read
# without a time-out takes one system call rather than two.
cdef int DONT_WAIT = socket.MSG_DONTWAIT if sys.platform == "linux" else 0


cdef inline double deadline_after(double patience) noexcept:
    return INFINITY if patience == INFINITY else fr_now() + patience


cdef inline int milliseconds_until(double deadline) noexcept:
    return fr_milliseconds(max(deadline - fr_now(), 0.0))


cdef inline double soon(double deadline) noexcept:
    return min(deadline, fr_now() + HAND_OVER_TIME)


cdef inline int raise_unless_transient(int error) except -1:
    return 0 if fr_would_block(error) or error == FR_INTERRUPTED else fr_raise(error)


cdef limit_blocking_reads(sock):
    size = len(sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16))  # of a timeval
    limit = struct.pack("qq" if size == 16 else "ii", 0, round(LONGEST_READ * 1e6))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)


@cython.final
cdef class Stream:
    """Takes over a connected socket. `timeout` is the caller's own argument, and is checked first."""

    cdef Conversation conversation
    cdef Inbox inbox
    cdef object sock, encode, wait_readable, has_messages
    cdef int fd  # -1 once closed
    cdef bint blocks  # a read without DONT_WAIT waits
    cdef object unsent  # a deque of memoryviews
    cdef bint eof_wanted
    cdef bint unsorted  # input may hold whole messages, as a signal handler raised while it was being cut
    cdef readonly bint eof_received
    cdef Guard writing  # held only for calls that do not wait
    cdef Guard reading  # held by the one thread that reads on behalf of all
    cdef object read_done
    cdef uint32_t followers

    def __cinit__(self, Conversation conversation not None, sock, encode):
        self.conversation, self.inbox = conversation, conversation.inbox
        self.sock, self.fd = sock, sock.fileno()
        self.encode = encode
        self.wait_readable = waiter(sock, True, False)
        self.has_messages = self.inbox.kept.__len__
        self.unsent = deque()
        self.writing, self.reading = Guard(), Guard()
        self.read_done = Condition()
        sock.setblocking(DONT_WAIT != 0)
        self.blocks = DONT_WAIT != 0 and os.get_blocking(self.fd)  # A gevent socket only pretends to.
        if self.blocks:
            limit_blocking_reads(sock)

    def write(self, bytes data not None, timeout, /):
        cdef double patience = self.conversation.patience(timeout)
        self.writing.enter()
        try:
            self.queue(data)
        finally:
            self.writing.release()
        if self.unsent:
            self.drain(patience)

    def receive(self, timeout, /):
        cdef double patience = self.conversation.patience(timeout)
        kept = self.inbox.kept
        while True:
            if kept:
                try:
                    return kept.popleft()
                except IndexError:  # Another thread took it.
                    pass
            if not self.read_until(self.has_messages, patience):
                raise self.conversation.timed_out("a message from", patience)

    def request(self, body, id, expect, dict fields not None, timeout, /):
        cdef double patience = self.conversation.patience(timeout)
        cdef Request request = None
        cdef bytes frame = self.encode(body, id, **fields) if fields else self.encode(body, id)
        key = self.inbox.key(frame, id, expect, fields)
        try:
            self.writing.enter()
            try:
                request = self.inbox.enrol(key, None)
                self.queue(frame)
            finally:
                self.writing.release()
            frame = None  # A large answer can then reuse its memory, and need no fresh pages.
            if not self.read_until((<object>request).answer, patience) and self.inbox.give_up(request):
                raise self.conversation.timed_out("an answer from", patience)
        except BaseException:
            if request is not None:
                self.inbox.abandon(request)
            raise
        return request.answer()

    def write_eof(self, timeout, /):
        cdef double patience = self.conversation.patience(timeout)
        self.queue_eof()
        if self.unsent:
            self.drain(patience)

    def queue_eof(self):
        with self.writing:
            if self.conversation.end_output():
                if self.conversation.tls is not None:
                    self.unsent.append(memoryview(self.conversation.tls.close_notify()))
                self.eof_wanted = True
                self.flush()

    def unsent_size(self):
        with self.writing:
            return sum(map(len, self.unsent))

    def linger(self, double seconds, /):
        """Move bytes for a moment, of at most `seconds`. False if there is no use in going on."""
        if self.reading.is_mine() and not self.unsent:
            return False  # A signal handler has interrupted the read that would see the EOF.
        self.pump(soon(fr_now() + seconds), lambda: False)
        return True

    def abort(self):
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_RDWR)  # Wakes the threads that wait.
        # The descriptor must outlive other threads' calls on it. A signal handler may have
        # interrupted the very thread that holds a lock, and then goes ahead without it.
        cdef bint took_reading = self.reading.acquire(1), took_writing = self.writing.acquire(1)
        try:
            self.eof_received = True
            self.unsent.clear()
            self.fd = -1
            self.sock.close()
        finally:
            if took_reading:
                self.reading.release()
            if took_writing:
                self.writing.release()
        self.wake_followers()

    # Writing. `send_some`, `queue` and `flush` need the `writing` lock.

    cdef Py_ssize_t send_some(self, const char* data, size_t size) except -1:
        cdef Py_ssize_t sent
        cdef int fd = self.fd, error
        with nogil:
            sent = send(fd, data, <int>min(size, FR_MAX_SEND), DONT_WAIT | FR_SEND_FLAGS)
            error = fr_last_error()
        return sent if sent >= 0 else raise_unless_transient(error)

    cdef int queue(self, bytes data) except -1:
        cdef Py_ssize_t sent = 0
        data = self.conversation.seal(data)
        if not self.unsent:
            try:
                sent = self.send_some(data, len(data))
            except OSError as error:
                raise self.fail_writing(error) from None
        if sent < len(data):
            self.unsent.append(memoryview(data)[sent:])
        return 0

    cdef int flush(self) except -1:
        cdef Py_ssize_t sent
        unsent = self.unsent
        try:
            while unsent:
                first = unsent[0]
                sent = self.send_some(<const char*>PyMemoryView_GET_BUFFER(first).buf, len(first))
                if sent < len(first):
                    unsent[0] = first[sent:]
                    return 0
                unsent.popleft()
            if self.eof_wanted:
                self.eof_wanted = False
                self.sock.shutdown(socket.SHUT_WR)
        except OSError as error:
            self.fail_writing(error)
        return 0

    cdef object fail_writing(self, error):
        error = self.conversation.fail_writing(error)
        self.unsent.clear()
        return copy(error)

    def all_sent(self):
        return not self.unsent

    cdef int drain(self, double patience) except -1:
        cdef double deadline = deadline_after(patience)
        while self.unsent:
            self.pump(soon(deadline), self.all_sent)
            if self.unsent and fr_now() >= deadline:
                raise self.conversation.timed_out("room to send to", patience)
        error = self.conversation.write_error()
        if error is not None and (self.conversation.broken or self.conversation.closed):
            raise error
        return 0

    # Waiting. `done` is a function that says whether the caller has what it came for.

    cdef bint read_until(self, done, double patience) except -1:
        # False if the time ran out.
        cdef double deadline = deadline_after(patience)
        while not self.inbox.ended():
            self.pump(deadline, done)
            if done():
                return True
            if fr_now() >= deadline and not self.inbox.ended():
                return False
        if not done():
            raise self.inbox.failure()
        return True

    cdef int pump(self, double deadline, done) except -1:
        # Waits once for the socket and moves what bytes can be moved, unless another thread got `done`.
        self.writing.refuse_holder()  # Before taking bytes that could then not be decrypted or sorted.
        PyErr_CheckSignals()  # One that has already come would not interrupt the wait.
        if self.eof_received or not self.reading.acquire(0):
            self.follow(deadline, done)
        else:
            try:
                if not done() and not self.eof_received:
                    self.read(deadline)
            finally:
                self.reading.release()
                if fr_add32(&self.followers, 0):  # A plain load could overtake the release.
                    self.wake_followers()
        return PyErr_CheckSignals()  # A handler that raises now leaves what was read in the inbox.

    cdef int read(self, double deadline) except -1:
        cdef int flags = DONT_WAIT
        if self.unsorted:
            self.conversation.feed(b"")
            self.unsorted = False
            return 0
        if self.unsent:
            self.wait_and_flush(True, min(deadline, fr_now() + LONGEST_READ))
        elif deadline == INFINITY and self.blocks:
            flags = 0
        elif not self.wait_readable(min(milliseconds_until(deadline), fr_milliseconds(LONGEST_READ))):
            return 0
        return self.receive_some(flags)

    cdef int receive_some(self, int flags) except -1:
        cdef Py_ssize_t size
        cdef char* room = self.conversation.room(READ_SIZE)
        cdef int fd = self.fd, error
        with nogil:
            size = recv(fd, room, READ_SIZE, flags)
            error = fr_last_error()
        self.unsorted = True
        self.conversation.filled(room, max(size, 0))
        self.unsorted = False
        if size > 0:
            return 0
        if size < 0:
            try:
                return raise_unless_transient(error)
            except OSError as failure:
                self.conversation.fail(failure)
        self.inbox.feed_eof()
        self.eof_received = True
        return 0

    cdef int wait_and_flush(self, bint read, double deadline) except -1:
        try:
            waiter(self.sock, read, True)(milliseconds_until(deadline))
        except (OSError, ValueError):
            if self.fd >= 0:  # Otherwise another thread has aborted.
                raise
        with self.writing:
            self.flush()
        return 0

    cdef int follow(self, double deadline, done) except -1:
        # Waits while another thread does the reading, or there is none left to do.
        if self.unsent:
            return self.wait_and_flush(False, soon(deadline))
        self.reading.refuse_holder()
        with self.read_done:
            fr_add32(&self.followers, 1)
            try:
                if self.reading.locked() and not self.eof_received and not done():
                    self.read_done.wait(milliseconds_until(deadline) / 1000.0)
            finally:
                fr_add32(&self.followers, -1)
        return 0

    cdef int wake_followers(self) except -1:
        with self.read_done:
            self.read_done.notify_all()
        return 0
