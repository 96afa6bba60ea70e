# What stands between a socket's bytes and a connection's: a PROXY header, then TLS, either optional.
# The loop's thread drives it, with the GIL. It does no I/O.

from fastreactor._core.hub cimport Endpoint
from fastreactor._core.outbox cimport Outbox, Pool

cdef enum:
    HEADROOM = 17 << 10  # for the part of a record that came with the read before


cdef class Session:
    cdef Endpoint endpoint
    cdef bint encrypted
    cdef bint greeted
    cdef bint ended  # by the peer's close_notify
    cdef bint stalled  # TLS must read before it can write
    cdef bint said_goodbye
    cdef bint sealed_payload  # since on_drain was last due
    cdef int header_seen  # of the record being received; 0 between records
    cdef int record_left
    cdef Outbox sealed  # ciphertext to send
    cdef object error  # why no more can be received
    cdef object proxy_header
    cdef bytes preamble  # an incomplete PROXY header; None if none is awaited
    cdef object tls_info
    cdef object tls
    cdef object incoming
    cdef object outgoing

    # Puts the connection's bytes at `into`, and returns how many: there may be some even if this sets
    # `error`. The socket's `size` bytes lie HEADROOM further on, and are overwritten as they are used up.
    cdef Py_ssize_t receive(self, Pool* pool, char* into, Py_ssize_t size) noexcept
    # Moves a bounded amount from `plain` to `sealed`; with `closing`, close_notify follows the last.
    cdef int seal(self, Pool* pool, Outbox* plain, bint closing) except -1
