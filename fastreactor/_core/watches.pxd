# Python callbacks on descriptors that the loop does not own. The loop's thread only, with the GIL.

from fastreactor._core.wire cimport Wire
from fastreactor._poll.poller cimport Event


cdef class Watches:
    cdef Wire wire
    cdef dict by_fd

    # `direction` is READABLE or WRITABLE. A `callback` of None removes; returns whether there was one.
    cdef bint set(self, int fd, int direction, object callback, tuple args) except -1
    cdef int fire(self, Event* event) except -1
