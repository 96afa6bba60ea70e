# Channels whose strands have something to do, and the timers that will give them more.
#
# A channel is in the queue at most once and runs on one thread at a time, which is all that ordering
# needs; taking turns is what makes it fair. Every method is for any thread. Only `finish` rings the bell,
# so that a loop can ring once for a whole batch.

from libc.stdint cimport int64_t, uint8_t

from fastreactor._core.bell cimport Bell
from fastreactor._core.buffer cimport Buffer
from fastreactor._core.channel cimport Channel, Reason
from fastreactor._core.heap cimport Heap
from fastreactor._poll.system cimport fr_mutex

cdef enum RunState:
    RESTING
    QUEUED
    RUNNING
    RUN_AGAIN


ctypedef struct Intake:
    bint got_bytes
    bint was_throttled  # the loop must be told to read again
    uint8_t input_end


cdef class RunQueue:
    cdef readonly Bell bell
    cdef fr_mutex lock
    cdef Channel* head
    cdef Channel* tail
    cdef Heap timers  # with the next two, kept by timers.pyx under the lock
    cdef double last_reading
    cdef bint timers_ended
    # Written under the lock; anyone may load them.
    cdef int64_t length
    cdef int64_t running
    cdef int64_t input_bytes
    cdef int64_t unsettled

    cdef void schedule(self, Channel* channel) noexcept nogil
    # Adds to the inbox. With `lend`, an empty inbox becomes `bytes` itself. False if memory ran out.
    cdef bint deliver(self, Channel* channel, Buffer* bytes, bint lend) noexcept nogil
    cdef bint end_loan(self, Channel* channel) noexcept nogil
    cdef void end_input(self, Channel* channel, Reason reason) noexcept nogil
    # Whether to stop reading until the strand has emptied the inbox.
    cdef bint throttle(self, Channel* channel, int64_t high_water, int64_t max_queue) noexcept nogil
    cdef void set_unsettled(self, Channel* channel, bint unsettled) noexcept nogil

    # The caller runs the channel's strand, then calls `finish`. NULL if none is ready.
    cdef Channel* take(self) noexcept nogil
    cdef void finish(self, Channel* channel) noexcept nogil
    # The running strand only: moves the inbox to `taken`.
    cdef Intake take_input(self, Channel* channel, Buffer** taken) noexcept nogil
    # Returns how many bytes it dropped.
    cdef Py_ssize_t discard_input(self, Channel* channel) noexcept nogil

    # When there will next be work: minus infinity if there is some now.
    cdef double next_due(self) noexcept nogil
    cdef bint is_busy(self) noexcept nogil
