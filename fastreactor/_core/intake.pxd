# Reads ready sockets and hands their bytes to the run queue. The loop's thread only.

from fastreactor._core.channel cimport Channel
from fastreactor._core.wire cimport Wire

cdef enum:
    MAX_READS = 256  # in one turn


ctypedef struct Arena:
    # One turn's input. Where the loop runs the strands itself, they cut frames straight out of it.
    char* memory
    Py_ssize_t used
    Py_ssize_t bytes_read
    int reads
    Channel* borrowers[MAX_READS]


cdef bint arena_is_full(Arena* arena) noexcept nogil
# Copies out whatever is still on loan, and starts afresh.
cdef void arena_reset(Wire wire, Arena* arena) noexcept nogil
cdef void arena_free(Arena* arena) noexcept nogil

cdef void read_channel(Wire wire, Arena* arena, Channel* channel) noexcept nogil

# Starts a link's TLS handshake.
cdef void say_hello(Wire wire, Channel* channel) noexcept nogil
cdef void announce(Wire wire, Channel* channel) noexcept nogil

# For a stop: reads what the kernel holds now, and no more.
cdef void cut_off(Wire wire, Channel* channel) noexcept nogil
