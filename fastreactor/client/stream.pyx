"""Moves a blocking client's bytes, for any number of threads.

It calls the socket object rather than the system, since that runs signal handlers during a wait, and
cannot reach the descriptor's next owner once such a handler has closed it.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from fastreactor._poll.system cimport fr_add32, fr_milliseconds, fr_now
from fastreactor.client.conversation cimport Conversation
from fastreactor.client.guard cimport Guard
from fastreactor.client.inbox cimport Inbox, Request

import socket
import sys
from collections import deque
from contextlib import suppress
from copy import copy
from threading import Condition

from fastreactor.client.readiness import waiter

READ_SIZE = 64 * 1024
# How soon a thread that waits to write notices that another has stopped reading, or has written for it.
cdef double HAND_OVER_TIME = 0.05
# Only Linux lets each send opt out of blocking. The socket can then stay blocking, and a read
# without a time-out takes one system call rather than two.
cdef int DONT_WAIT = socket.MSG_DONTWAIT if sys.platform == "linux" else 0


cdef inline double deadline_after(double patience) noexcept:
    return INFINITY if patience == INFINITY else fr_now() + patience


cdef inline int milliseconds_until(double deadline) noexcept:
    return fr_milliseconds(max(deadline - fr_now(), 0.0))


cdef inline double soon(double deadline) noexcept:
    return min(deadline, fr_now() + HAND_OVER_TIME)


@cython.final
cdef class Stream:
    """Takes over a connected socket. `timeout` is the caller's own argument, and is checked first."""

    cdef Conversation conversation
    cdef Inbox inbox
    cdef object sock, send, recv, wait_readable, has_messages
    cdef object unsent  # a deque of memoryviews
    cdef bint eof_wanted
    cdef readonly bint eof_received
    cdef Guard writing  # held only for calls that do not wait
    cdef Guard reading  # held by the one thread that reads on behalf of all
    cdef object read_done
    cdef uint32_t followers

    def __cinit__(self, Conversation conversation not None, sock):
        self.conversation, self.inbox = conversation, conversation.inbox
        self.sock, self.send, self.recv = sock, sock.send, sock.recv
        self.wait_readable = waiter(sock, True, False)
        self.has_messages = self.inbox.kept.__len__
        self.unsent = deque()
        self.writing, self.reading = Guard(), Guard()
        self.read_done = Condition()
        sock.setblocking(DONT_WAIT != 0)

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
            self.read_until(self.has_messages, "a message from", patience)

    def request(self, bytes frame not None, id, expect, dict fields not None, timeout, /):
        cdef double patience = self.conversation.patience(timeout)
        cdef Request request = None
        key = self.inbox.key(frame, id, expect, fields)
        try:
            self.writing.enter()
            try:
                request = self.inbox.enrol(key, None)
                self.queue(frame)
            finally:
                self.writing.release()
            self.read_until((<object>request).answer, "an answer from", patience)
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
            self.sock.close()
        finally:
            if took_reading:
                self.reading.release()
            if took_writing:
                self.writing.release()
        self.wake_followers()

    # Writing. `queue` and `flush` need the `writing` lock.

    cdef int queue(self, bytes data) except -1:
        cdef Py_ssize_t sent = 0
        data = self.conversation.seal(data)
        if not self.unsent:
            try:
                sent = self.send(data, DONT_WAIT)
            except BlockingIOError:
                pass
            except OSError as error:
                raise self.fail_writing(error) from None
        if sent < len(data):
            self.unsent.append(memoryview(data)[sent:])
        return 0

    cdef int flush(self) except -1:
        unsent = self.unsent
        try:
            while unsent:
                sent = self.send(unsent[0], DONT_WAIT)
                if sent < len(unsent[0]):
                    unsent[0] = unsent[0][sent:]
                    return 0
                unsent.popleft()
            if self.eof_wanted:
                self.eof_wanted = False
                self.sock.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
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

    cdef int read_until(self, done, str waiting_for, double patience) except -1:
        cdef double deadline = deadline_after(patience)
        while not self.inbox.ended():
            self.pump(deadline, done)
            if done():
                return 0
            if fr_now() >= deadline and not self.inbox.ended():
                raise self.conversation.timed_out(waiting_for, patience)
        if not done():
            raise self.inbox.failure()
        return 0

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
        if self.unsent:
            self.wait_and_flush(True, deadline)
        elif deadline == INFINITY and DONT_WAIT:
            flags = 0
        elif not self.wait_readable(milliseconds_until(deadline)):
            return 0
        try:
            data = self.recv(READ_SIZE, flags)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno is None:  # Not the socket's: a signal handler raised it.
                raise
            self.conversation.fail(error)
            data = b""
        if data:
            self.conversation.feed(data)
        else:
            self.inbox.feed_eof()
            self.eof_received = True
        return 0

    cdef int wait_and_flush(self, bint read, double deadline) except -1:
        try:
            waiter(self.sock, read, True)(milliseconds_until(deadline))
        except (OSError, ValueError):
            if self.sock.fileno() >= 0:  # Otherwise another thread has aborted.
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
