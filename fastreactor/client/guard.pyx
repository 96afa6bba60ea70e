"""The clients' lock."""

cimport cython
from cpython.pythread cimport PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock
from libc.stdint cimport int64_t

from fastreactor._poll.system cimport fr_load64, fr_store64, fr_thread_id


cdef extern from "Python.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interruptible) nogil


@cython.final
cdef class Guard:
    """A lock that raises where a signal handler or a finalizer would wait for the call it interrupted.

    Written in Python, it could be interrupted between taking the lock and noting who has it.
    """

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    def __enter__(self):
        self.enter()

    def __exit__(self, kind, error, traceback, /):
        self.release()

    cdef int enter(self) except -1:
        self.refuse_holder()
        self.acquire(-1)
        return 0

    cdef bint acquire(self, double timeout) noexcept:
        cdef bint taken = PyThread_acquire_lock_timed(self.lock, 0, False)
        if not taken and timeout and not self.is_mine():
            with nogil:
                taken = PyThread_acquire_lock_timed(self.lock, <long long>max(timeout * 1e6, -1.0), False)
        if taken:
            fr_store64(&self.holder, <int64_t>fr_thread_id())
        return taken

    cdef void release(self) noexcept:
        fr_store64(&self.holder, 0)
        PyThread_release_lock(self.lock)

    cdef bint locked(self) noexcept:
        return fr_load64(&self.holder) != 0

    cdef bint is_mine(self) noexcept:
        return fr_load64(&self.holder) == <int64_t>fr_thread_id()

    cdef int refuse_holder(self) except -1:
        if self.is_mine():
            raise RuntimeError("this call has interrupted another on the same client, and cannot wait for it")
        return 0
