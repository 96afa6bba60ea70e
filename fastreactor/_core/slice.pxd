# One turn of one strand: its callbacks in order, until it has nothing to do or its time is up.
# A slice lasts until the coarse clock next moves, a few milliseconds at most, but always does one thing.

from libc.stdint cimport int64_t, uint32_t

from fastreactor._core.channel cimport Channel
from fastreactor._core.hub cimport Hub
from fastreactor._core.jobs cimport Job
from fastreactor._core.runqueue cimport RunQueue
from fastreactor._core.strand cimport Strand
from fastreactor.framing.codec cimport Message


cdef class Slice:
    cdef Hub hub
    cdef RunQueue queue
    cdef Channel* channel  # NULL outside a slice
    cdef Strand strand
    cdef uint32_t tick
    cdef bint has_worked
    cdef bint was_suspended  # so not all the time it took was spent blocking
    cdef bint in_error_hook
    cdef bint is_cutting  # so an exception is the frame's fault, not a handler's
    cdef Py_ssize_t jobs_left
    cdef int64_t messages, jobs  # not yet added to the hub's counts
    cdef object callback  # the one last called
    cdef Job job  # the one being run
    cdef Message message  # used again whenever no handler has kept it

    # For a channel just taken from the queue. If False, it has no strand and has been given back.
    cdef bint begin(self, Channel* channel) except -1
    # Runs callbacks. Returns a coroutine that must finish before the next call, or None when it is over.
    cpdef object advance(self)
    # The coroutine raised. Returns as `advance` does.
    cpdef object fail(self, object error)
    cpdef void end(self) noexcept
    cdef int warn_if_slow(self) except -1
