"""Holds a client's input until it can be cut into messages."""

cimport cython
from libc.string cimport memcpy

from fastreactor._core.buffer cimport (
    buffer_append, buffer_footprint, buffer_free, buffer_reserve, buffer_size,
)
from fastreactor.framing.steps cimport first_bytes

from fastreactor.framing import faults

cdef enum:
    LARGEST_SPARE = 64 << 20


@cython.final
cdef class Spare:
    """One empty buffer, which all open clients share so that an idle one holds none.

    Freed after each large message, its pages would go back to the system. Faulting them in again
    takes longer than the transfer does.
    """

    cdef Buffer* buffer
    cdef Py_ssize_t users

    @staticmethod
    def size():
        with cython.critical_section(spare):
            return buffer_footprint(spare.buffer)

    cdef void join(self) noexcept:
        with cython.critical_section(self):
            self.users += 1

    cdef void leave(self, bint* is_user) noexcept:
        with cython.critical_section(self):
            self.users -= is_user[0]
            is_user[0] = False
            if not self.users:
                buffer_free(&self.buffer)

    cdef Buffer* take(self) noexcept:
        cdef Buffer* taken
        with cython.critical_section(self):
            taken, self.buffer = self.buffer, NULL
        return taken

    cdef void give(self, Buffer* buffer) noexcept:
        if 0 < buffer_footprint(buffer) <= LARGEST_SPARE:
            buffer.start = buffer.end = <char*>(buffer + 1)
            buffer.progress = 0
            with cython.critical_section(self):
                if self.users and buffer_footprint(buffer) > buffer_footprint(self.buffer):
                    buffer, self.buffer = self.buffer, buffer
        buffer_free(&buffer)


cdef Spare spare = Spare()


@cython.final
cdef class Cutter:
    def __cinit__(self, Framing framing not None):
        self.framing = framing
        self.shares_spare = True
        spare.join()

    def __dealloc__(self):
        spare.leave(&self.shares_spare)
        buffer_free(&self.held)

    cdef int feed(self, bytes data) except -1:
        cdef char* start = data
        if self.held == NULL:
            self.loan = Buffer(start, start + len(data), NULL, 0)
            self.held, self.lender = &self.loan, data
        else:
            memcpy(self.room(len(data)), start, len(data))
            self.filled(len(data))
        return 0

    cdef char* room(self, Py_ssize_t size) except NULL:
        cdef Buffer* own
        if not buffer_footprint(self.held):
            own = spare.take()
            if self.held != NULL:
                if not buffer_append(&own, self.held.start, buffer_size(self.held)):
                    buffer_free(&own)
                    raise MemoryError
                own.progress = self.held.progress
            self.held, self.lender = own, None
        if not buffer_reserve(&self.held, size):
            raise MemoryError
        return self.held.end

    cdef void filled(self, Py_ssize_t size) noexcept:
        self.held.end += size
        self.let_go_if_empty()

    cdef Message take(self):
        if not buffer_size(self.held):
            self.let_go_if_empty()
            return None
        cdef Message message = Message.__new__(Message)
        cdef Buffer* held = self.held
        cdef Py_ssize_t size = self.framing.cut(held.start, buffer_size(held), &held.progress, message)
        held.start += size
        return message if size else None

    cdef int check_empty(self) except -1:
        cdef Py_ssize_t size = buffer_size(self.held)
        if size:
            raise faults.unfinished(first_bytes(self.held.start, size), size)
        return 0

    cdef void retire(self) noexcept:
        spare.leave(&self.shares_spare)

    cdef void let_go_if_empty(self) noexcept:
        if not buffer_size(self.held):
            spare.give(self.held)
            self.held, self.lender = NULL, None
