import os
import socket
import sys

cimport cython

from fastreactor._poll.system cimport (
    fr_add32, fr_clear_wake, fr_close, fr_exchange32, fr_load32, fr_replace32, fr_sleep, fr_wake,
)

cdef enum:
    AWAKE
    RUNG
    ASLEEP
    NAPPING
    NUDGED

cdef uint32_t NO_DESCRIPTOR = 0xFFFFFFFF


@cython.final
cdef class Bell:
    def __cinit__(self):
        self.write_fd = NO_DESCRIPTOR
        self.read_fd = -1

    def __dealloc__(self):
        if 0 <= self.read_fd == <int>self.write_fd:  # an eventfd; sockets close themselves
            fr_close(self.read_fd)

    def open(self, bint as_socket=False):
        """Get descriptors. With `as_socket`, returns the socket that a ring makes readable."""
        if sys.platform == "linux" and not as_socket:
            self.read_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            fr_exchange32(&self.write_fd, self.read_fd)
            return None
        reader, writer = self.sockets = socket.socketpair()
        reader.setblocking(False)
        writer.setblocking(False)
        self.read_fd = reader.fileno()
        fr_exchange32(&self.write_fd, writer.fileno())
        return reader

    def close(self, bint forked=False):
        if fr_exchange32(&self.write_fd, NO_DESCRIPTOR) == NO_DESCRIPTOR:
            return
        # A ringer that has the old number must not write to its next owner.
        while not forked and fr_add32(&self.ringers, 0):
            fr_sleep(0.0001)
        if self.sockets is None:
            os.close(self.read_fd)
        else:
            for end in self.sockets:
                end.close()
        self.read_fd = -1

    cdef void ring(self) noexcept nogil:
        if fr_exchange32(&self.state, RUNG) < ASLEEP:
            return
        fr_add32(&self.ringers, 1)
        cdef uint32_t fd = fr_add32(&self.write_fd, 0)
        if fd != NO_DESCRIPTOR:
            fr_wake(<int>fd, self.sockets is None)
        fr_add32(&self.ringers, -1)

    cdef void nudge(self) noexcept nogil:
        cdef uint32_t state = fr_load32(&self.state)
        if state == RUNG or state == NUDGED:
            return
        if state != NAPPING or not fr_replace32(&self.state, NAPPING, NUDGED):
            self.ring()

    cdef void rouse(self) noexcept nogil:
        if fr_load32(&self.state) >= NAPPING and not fr_replace32(&self.state, NAPPING, ASLEEP):
            self.ring()

    cdef void wake_up(self) noexcept nogil:
        fr_exchange32(&self.state, AWAKE)

    cdef bint lie_down(self, bint nap) noexcept nogil:
        return fr_replace32(&self.state, AWAKE, NAPPING if nap else ASLEEP)

    cdef void silence(self) noexcept nogil:
        fr_clear_wake(self.read_fd, self.sockets is None)
