"""The state of a client's connection, whether its bytes move by blocking calls or by asyncio. Does no I/O."""

cimport cython
from libc.math cimport INFINITY

from fastreactor.client.guard cimport Guard

from copy import copy

from fastreactor.client.inbox import ConnectionClosed


cdef double checked_seconds(timeout) except -1:
    # Wider than a setting's time-out: 0 means "do not wait", and infinity lifts the client's limit.
    if isinstance(timeout, bool) or not isinstance(timeout, (int, float)):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    cdef double seconds = timeout
    if not seconds >= 0:
        raise ValueError(f"timeout must be 0 or more seconds, not {timeout!r}")
    return seconds


@cython.final
cdef class Conversation:
    def __cinit__(self, framing, str server, tls, max_unread):
        self.server = server
        self.tls = tls
        self.inbox = Inbox(framing, server, max_unread)

    @property
    def timeout(self):
        with cython.critical_section(self):
            return self._timeout

    @timeout.setter
    def timeout(self, timeout):
        if timeout is not None:
            checked_seconds(timeout)
        with cython.critical_section(self):
            self._timeout = timeout

    cpdef double patience(self, timeout) except -1:
        """Seconds that a call with this `timeout=` may take, which may be infinite."""
        if timeout is None:
            with cython.critical_section(self):
                timeout = self._timeout
        return INFINITY if timeout is None else checked_seconds(timeout)

    cpdef bytes seal(self, bytes data):
        """What to put on the wire for `data`. Raises if nothing more can be sent."""
        error = self.write_error()
        if error is not None:
            raise error
        try:
            return data if self.tls is None else self.tls.encrypt(data)
        except BaseException:
            self._fail_in_tls()
            raise

    cpdef feed(self, bytes data):
        """Take bytes from the wire."""
        if self.tls is None:
            self.inbox.feed(data)
        elif not self.inbox.ended():
            try:
                self.tls.decrypt(data, (<object>self.inbox).feed)
            except OSError as error:
                self.fail(error)
            except BaseException:
                self._fail_in_tls()
                raise
            if self.tls.ended:
                self.inbox.feed_eof()

    cdef char* room(self, Py_ssize_t size) except NULL:
        return self.inbox.cutter.room(size)

    cdef int filled(self, const char* room, Py_ssize_t size) except -1:
        if self.tls is None and not self.inbox.ended():
            self.inbox.cutter.filled(size)
            return self.inbox.collect()
        data = room[:size]
        self.inbox.cutter.filled(0)
        self.feed(data)
        return 0

    cpdef object write_error(self):
        """Why nothing more can be sent, fit to raise, or None."""
        with cython.critical_section(self):
            error = self._write_error
        return None if error is None else copy(error)

    cdef int refuse_writes(self, error) except -1:
        with cython.critical_section(self):
            self._write_error = error
        return 0

    cpdef bint end_output(self) except -1:
        """False if it had ended already."""
        error = BrokenPipeError(f"cannot send to {self.server} after write_eof()")
        with cython.critical_section(self):
            if self._write_error is not None:
                return False
            self._write_error = error
        return True

    cdef object fail_writing(self, error):
        # The inbox stays open: the server's last messages, which may say why, can still be read.
        self.broken = True
        error = self.named(error, "lost the connection to")
        self.refuse_writes(error)
        return error

    def fail(self, error):
        self.inbox.end(self.fail_writing(error))

    def _fail_in_tls(self):
        # A signal handler's exception may have lost a record inside the ssl module, so the stream is void.
        if not (<Guard?>self.tls.lock).is_mine():  # else this call was refused, and did nothing
            self.fail(ConnectionError("a call was interrupted inside TLS"))

    def close(self):
        self.closed = True
        error = ConnectionClosed(f"the client of {self.server} is closed")
        self.refuse_writes(error)
        self.inbox.end(error)
        self.inbox.cutter.retire()

    def named(self, error, action):
        """The same kind of error, with the server's address in its text."""
        if type(error).__module__ == "ssl":  # These carry attributes that a copy would lose.
            return error
        if error.errno is None:
            return type(error)(f"{action} {self.server}: {str(error) or 'timed out'}")
        return type(error)(error.errno, f"{action} {self.server}: {error.strerror}")

    def timed_out(self, waiting_for, patience):
        return TimeoutError(f"timed out after {patience:g} s waiting for {waiting_for} {self.server}")
