# Listening sockets, and the first moments of every connection. The loop's thread only.

from cpython.object cimport PyObject

from fastreactor._core.channel cimport Channel
from fastreactor._core.hub cimport Endpoint
from fastreactor._core.wire cimport Wire


cdef class Acceptor:
    cdef Wire wire
    cdef list wires
    cdef PyObject** lanes  # `wires`, for use without the GIL
    cdef int lane_count
    cdef int next_lane
    cdef int trickle  # how many more times one accept is taken to be enough
    cdef double resume_at  # infinite unless accepting is paused

    cdef int listen(self, int fd, Endpoint endpoint) except -1
    # Accepts those who are already waiting, and no more. The caller closes the sockets.
    cdef void stop_listening(self) noexcept nogil
    # For a listener that is readable. `is_alone` if nothing else is, so that another turn would come soon.
    cdef void accept(self, Endpoint endpoint, bint is_alone) noexcept nogil
    cdef void resume(self) noexcept nogil


# Takes over a connected socket that a link has made, even if this fails.
cdef int adopt_link(Wire wire, int fd, Endpoint endpoint) except -1
# Takes over the channel and the caller's reference.
cdef void adopt(Wire wire, Channel* channel) noexcept nogil
