from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport int64_t


cdef class Guard:
    cdef PyThread_type_lock lock
    cdef int64_t holder

    # Waits for the lock, or raises if this thread holds it.
    cdef int enter(self) except -1
    # False after `timeout` seconds, unless that is negative, and at once if this thread holds it.
    cdef bint acquire(self, double timeout) noexcept
    cdef void release(self) noexcept
    cdef bint locked(self) noexcept
    cdef bint is_mine(self) noexcept
    cdef int refuse_holder(self) except -1
