# What all the loops and connections of one running server share.

from libc.stdint cimport int64_t, uint32_t

from fastreactor._core.channel cimport REASON_COUNT
from fastreactor._poll.system cimport fr_address


ctypedef struct Bounds:
    # The fields of `Limits` that native code reads.
    int64_t max_connections
    int64_t output_high_water
    int64_t max_output
    int64_t max_total_output
    int64_t input_high_water
    int64_t max_queue
    int64_t max_total_partial
    double write_timeout
    double frame_timeout
    double handshake_timeout
    double close_timeout
    double max_close_time


cdef class Hub:
    cdef Bounds bounds
    cdef readonly object limits
    cdef readonly object reporter  # see reporting.py
    cdef public object tasks  # starts coroutines; None unless the server runs on asyncio
    cdef public uint32_t slow_handler_ms  # 0 where handlers cannot block a loop
    cdef public bint is_pausing  # a Reactor was told to stop, so what is scheduled now awaits its next run
    cdef uint32_t pulse  # on asyncio: the coarse time when its loop was last seen turning
    cdef int64_t ids_used_before  # by earlier runs of the same server
    cdef readonly list wires
    cdef readonly list endpoints  # of listeners
    cdef object link_endpoints  # a WeakSet: each lasts as long as its channel
    cdef readonly set loop_threads

    # Changed in a critical section on the hub.
    cdef readonly list roster  # every Connection from on_connect to on_close
    cdef dict per_address  # None where there is no limit

    # Atomic.
    cdef int64_t sockets
    cdef int64_t opened
    cdef int64_t refused
    cdef int64_t messages_in
    cdef int64_t jobs_run
    cdef int64_t partial_bytes
    cdef int64_t closes[<int>REASON_COUNT]


cdef class Endpoint:
    # How the connections of one listener or link are set up.
    cdef readonly object framing
    cdef readonly dict handlers  # by id; under `...` for any other
    cdef readonly dict hooks  # by name
    cdef readonly object ssl
    cdef readonly object server_hostname
    cdef readonly object link  # told `opened(conn)`, `closed()` or `failed(error)`; None for a listener
    cdef bint expects_proxy_header
    cdef bint has_greeting
    cdef uint32_t reports_drain
    cdef uint32_t idle_ms
    cdef double handshake_timeout  # where it is shorter than that of the limits
    cdef double heartbeat_interval  # 0 for none
    cdef bytes heartbeat
    cdef const char* heartbeat_data
    cdef Py_ssize_t heartbeat_size

    # While it listens.
    cdef int fd
    cdef uint32_t generation
    cdef fr_address address
    cdef bint is_wildcard
    cdef readonly str path  # of a Unix socket
    cdef object __weakref__


cdef uint32_t idle_milliseconds(object seconds) except? 0
