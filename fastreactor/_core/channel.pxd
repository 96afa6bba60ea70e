# The native half of a connection: all that its loop needs without the GIL. Every idle connection
# pays for each field, hence the narrow types. Counted references keep it alive past its socket.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from fastreactor._core.buffer cimport Buffer
from fastreactor._core.outbox cimport Outbox
from fastreactor._poll.system cimport fr_add32, fr_address

cdef enum Phase:  # the socket's life; it only moves down this list
    GREETING  # PROXY header or TLS handshake; handlers know nothing of it yet
    OPEN
    FLUSHING  # closed to senders; writing what is left
    LINGERING  # FIN sent; discarding input until the peer's EOF
    RETIRED

cdef enum Reason:  # in the order of errors.CloseReason
    NOT_CLOSED
    PEER
    LOCAL
    RESET
    IDLE
    SLOW_CONSUMER
    BAD_FRAME
    UNKNOWN_ID
    HANDLER_ERROR
    SHUTDOWN
    FRAME_TIMEOUT
    OVERLOADED
    TLS_ERROR
    REASON_COUNT

cdef enum:  # Channel.wishes: what others ask of the loop
    ABORT = 1
    WAKE_WAITERS = 2  # once output has drained
    WAKE_STRAND = 4  # likewise
    REVIEW = 8  # a deadline has changed

cdef enum:  # Channel.notes: what the loop has seen
    ANNOUNCED = 1  # the strand has been told of the connection
    BLOCKED = 2  # the kernel took less than it was offered
    WAS_BACKED_UP = 4  # since output progress was last sampled
    AT_EOF = 8
    BROKEN = 16  # nothing more can be sent
    METERED = 32  # the server is stopping: only `quota` more bytes are read


cdef struct Channel:
    # The loop's thread only.
    uint32_t place  # in the heap of reviews; first, so that its address is the channel's
    uint32_t quota
    uint32_t unconfirmed  # written, and not yet seen to have left the kernel
    uint32_t output_mark  # the backlog in KiB when it passed max_output, or 0
    uint32_t progressed_at  # the peer last took backed-up output
    uint32_t marked_at  # this phase began or, while OPEN, the last heartbeat went
    Outbox outbox

    # The strand only.
    PyObject* strand  # borrowed from the roster; NULL before on_connect and after on_close

    # Under the run queue's lock.
    Buffer* inbox
    Channel* next_ready

    # Fixed before any other thread sees the channel.
    PyObject* endpoint  # borrowed from the hub or from the session
    PyObject* session  # owned; NULL for a plain accepted connection
    int fd
    uint32_t generation

    # Atomic.
    int64_t in_mail  # bytes sent by other threads that have not reached the outbox
    uint32_t references
    uint32_t heard_at
    uint32_t idle_ms  # 0 for never
    uint32_t partial  # memory held by an incomplete frame
    uint8_t paused
    uint8_t reframed  # notes on an incomplete frame are out of date
    uint8_t drained
    uint8_t foreign_framing  # not the one that the heartbeat was encoded in

    # Written under the mailbox's lock.
    uint8_t reason
    uint8_t refusing  # sends return False
    uint8_t wishes

    # Written under the run queue's lock.
    uint8_t run_state
    uint8_t input_end  # the Reason that no more input will come
    uint8_t handling  # the strand has yet to get through on_connect, or input that was delivered
    uint8_t throttled
    uint8_t unsettled  # a stop is waiting for this connection's input to be handled

    # The loop's thread only.
    uint8_t phase
    uint8_t notes
    uint8_t interest
    uint8_t dirty

    uint8_t stage  # the strand only
    uint8_t host_size
    uint16_t lane  # which loop
    uint32_t roster_index  # under the hub's critical section
    uint8_t addresses[12]  # the peer's, then ours, each a port and a host; runs on for IPv6


cdef inline uint32_t stamp_of(double now) noexcept nogil:
    # The `_at` fields are wrapping milliseconds, rounded up so that no deadline comes early.
    return <uint32_t>(<int64_t>(now * 1000) + 1)


cdef inline double time_of(uint32_t stamp, double now) noexcept nogil:
    cdef int64_t milliseconds = <int64_t>(now * 1000)
    return (milliseconds + <int32_t>(stamp - <uint32_t>milliseconds)) / 1000.0


cdef inline void channel_retain(Channel* channel) noexcept nogil:
    fr_add32(&channel.references, 1)


# The caller holds one reference. NULL if memory ran out.
cdef Channel* channel_new(int fd, fr_address* peer, fr_address* local) noexcept nogil

# Any thread, holding no lock: the last reference may need the GIL. Does not close the socket.
cdef void channel_release(Channel* channel) noexcept nogil

# `(host, port)`, or None on a Unix socket.
cdef object channel_address(Channel* channel, bint local)
