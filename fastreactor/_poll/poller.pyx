"""What every poller shares. The contract is in poller.pxd."""

from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free

from fastreactor._poll.system cimport FR_BAD_DESCRIPTOR, fr_raise


cdef class Poller:
    """Tells which of many descriptors are ready."""

    def __cinit__(self):
        self.events = <Event*>calloc(MAX_EVENTS, sizeof(Event))
        if self.events is NULL:
            raise MemoryError

    def __init__(self):
        if type(self) is Poller:
            raise TypeError("Poller is abstract: use open_poller()")

    def __dealloc__(self):
        free(self.events)

    cdef int watch(self, int fd, uint32_t generation, int before, int after) noexcept nogil:
        return FR_BAD_DESCRIPTOR

    cdef int wait(self, double timeout) noexcept nogil:
        return -FR_BAD_DESCRIPTOR

    def fileno(self):
        return -1

    def close(self):
        pass

    # The two native calls as Python sees them, so that a poller can be tried without a loop.

    def change(self, int fd, uint32_t generation, int before, int after):
        """`watch`, raising OSError on failure."""
        cdef int error = self.watch(fd, generation, before, after)
        if error:
            fr_raise(error)

    def poll(self, double timeout):
        """`wait`, returning a list of `(fd, generation, ready)`."""
        cdef int count, i
        with nogil:
            count = self.wait(timeout)
        if count < 0:
            fr_raise(-count)
        return [(self.events[i].fd, self.events[i].generation, self.events[i].ready) for i in range(count)]
