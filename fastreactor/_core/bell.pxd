# Wakes one thread. However many ring, a sleep costs at most one write.
#
# The sleeper calls `wake_up`, looks for work, calls `lie_down`, and only then waits on `read_fd`.
# Everyone else publishes work first and rings afterwards.

from libc.stdint cimport uint32_t


cdef class Bell:
    cdef uint32_t state
    cdef uint32_t ringers
    cdef uint32_t write_fd
    cdef int read_fd
    cdef tuple sockets

    # Any thread, also while the bell is not open.
    cdef void ring(self) noexcept nogil
    # Like `ring`, but lets a napping sleeper lie until its nap ends or someone calls `rouse`.
    cdef void nudge(self) noexcept nogil
    cdef void rouse(self) noexcept nogil

    # The sleeper only.
    cdef void wake_up(self) noexcept nogil
    # False if it has rung since `wake_up`. To nap is to promise to be up within a millisecond or so.
    cdef bint lie_down(self, bint nap) noexcept nogil
    cdef void silence(self) noexcept nogil
