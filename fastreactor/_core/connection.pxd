# The half of a connection that handlers see.

from libc.stdint cimport int64_t

from fastreactor._core.channel cimport Reason
from fastreactor._core.strand cimport Strand
from fastreactor.framing.codec cimport Framing


cdef class Connection(Strand):
    cdef Framing codec  # read it with `current_framing`
    cdef object user_state
    cdef readonly int64_t id
    cdef object __weakref__


cdef Framing current_framing(Connection conn)

# Any thread. Leaves groups and cancels timers at once; the strand then runs on_close.
cdef int close_connection(Connection conn, Reason reason, bint abort) except -1
cdef int drop_attachments(Connection conn) except -1
