# The sockets of one loop, and the state that the loop's steps share.
#
# Nothing acts on a channel directly. Whoever changes one marks it dirty, and output.pyx then writes,
# closes and adjusts interest for all dirty channels in one pass.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from fastreactor._core.bell cimport Bell
from fastreactor._core.channel cimport Channel, Reason
from fastreactor._core.heap cimport Heap
from fastreactor._core.hub cimport Bounds, Hub
from fastreactor._core.mailbox cimport Mailbox, Token
from fastreactor._core.outbox cimport Pool
from fastreactor._core.runqueue cimport RunQueue
from fastreactor._core.session cimport Session
from fastreactor._core.table cimport Table
from fastreactor._poll.poller cimport Poller
from fastreactor._poll.system cimport fr_load64, fr_store64

cdef enum Mishap:  # in the order of reporting.MISHAPS
    ACCEPT_FAILED
    TOO_MANY_CONNECTIONS
    OUTPUT_LOST
    INPUT_LOST
    MISHAP_COUNT


ctypedef struct Tally:
    int64_t count
    int64_t detail  # bytes in all, or the last error code


cdef class Wire:
    cdef Hub hub
    cdef Bounds bounds
    cdef RunQueue queue
    cdef Bell bell
    cdef int lane
    cdef bint runs_strands  # the queue is served by this loop's own thread
    cdef Mailbox mailbox

    # The loop's thread while it runs handlers or is parked in asyncio, else 0. That thread may then
    # touch channels directly. Code that interrupts one of the loop's steps, such as a finalizer,
    # sees 0 and goes through the mailbox like any other thread.
    cdef int64_t owner

    # The loop's thread only.
    cdef Poller poller
    cdef Table table
    cdef Pool pool
    cdef Heap reviews  # every channel, by when its deadlines next need a look
    cdef Channel** dirty  # has room for every channel
    cdef uint32_t dirty_count
    cdef uint32_t dirty_capacity
    cdef int64_t held_after_flush
    cdef double now
    cdef bint parked
    cdef bint stopping
    cdef bint handed_over  # the queue's bell is owed a ring
    cdef bint is_starved  # a read or a write lacked memory, and its socket will be ready again at once
    cdef bint has_mishaps
    cdef Tally mishaps[<int>MISHAP_COUNT]

    # Written by the loop's thread; anyone may load them.
    cdef int64_t bytes_in
    cdef int64_t bytes_out
    cdef int64_t messages_out
    cdef int64_t progress  # moves whenever a stop is getting somewhere

    # Any thread. True if this call is the one that closed it.
    cdef bint set_closed(self, Channel* channel, Reason reason, bint abort) noexcept nogil
    # Any thread. Asks for `wishes`, if any, and has the loop look at the channel soon.
    cdef void ask(self, Channel* channel, uint8_t wishes) noexcept nogil

    # The loop's thread only.
    cdef Channel* find(self, Token token) noexcept nogil
    cdef Channel* next_channel(self, int* fd) noexcept nogil
    cdef void mark_dirty(self, Channel* channel) noexcept nogil
    cdef void schedule(self, Channel* channel) noexcept nogil
    cdef void hand_over(self) noexcept nogil
    cdef void set_broken(self, Channel* channel) noexcept nogil
    cdef void close(self, Channel* channel, Reason reason, bint abort) noexcept nogil
    cdef void review_by(self, Channel* channel, double when) noexcept nogil
    cdef void tally(self, Mishap mishap, int64_t detail) noexcept nogil

    # Callbacks by channel address, each called once when its output drains or it closes.
    cdef dict waiters


cdef inline void count(int64_t* counter, int64_t amount) noexcept nogil:
    fr_store64(counter, counter[0] + amount)


cdef inline Token token_of(Channel* channel) noexcept nogil:
    return Token(channel.fd, channel.generation)


cdef inline bint is_encrypted(Channel* channel) noexcept nogil:
    return channel.session != NULL and (<Session>channel.session).encrypted


cdef inline int64_t backlog_of(Channel* channel) noexcept nogil:
    # Any thread. Bytes that the loop holds for the peer.
    cdef int64_t size = fr_load64(&channel.outbox.size)
    if channel.session != NULL:
        size += fr_load64(&(<Session>channel.session).sealed.size)
    return size


cdef inline int64_t buffered_of(Channel* channel) noexcept nogil:
    # Any thread. The same, with those still in the mailbox.
    return fr_load64(&channel.in_mail) + backlog_of(channel)
