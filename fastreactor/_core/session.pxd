# What stands between a socket's bytes and a connection's: a PROXY header, then TLS, either optional.
# The loop's thread drives it, with the GIL. It does no I/O.

from fastreactor._core.hub cimport Endpoint
from fastreactor._core.outbox cimport Outbox, Pool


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

    # Returns the connection's bytes, of which there may be some even if this sets `error`.
    cdef bytes receive(self, Pool* pool, bytes data)
    # Moves a bounded amount from `plain` to `sealed`; with `closing`, close_notify follows the last.
    cdef int seal(self, Pool* pool, Outbox* plain, bint closing) except -1
