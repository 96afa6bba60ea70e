# Queues frames. The thread that owns a loop appends to outboxes; any other posts to the mailbox.
# So does the owner while a channel has mail waiting, or its frame would overtake that mail.

from libc.stdint cimport int64_t

from fastreactor._core.buffer cimport Buffer
from fastreactor._core.channel cimport Channel
from fastreactor._core.outbox cimport Segment, outbox_extend
from fastreactor._core.wire cimport Wire, count
from fastreactor._cpython cimport copy_bytes
from fastreactor._poll.system cimport fr_load8, fr_load64, fr_thread_id
from fastreactor.framing.codec cimport Call, Draft, Framing, Message


cdef inline bint owns(Wire wire) noexcept nogil:
    return fr_load64(&wire.owner) == <int64_t>fr_thread_id()


cdef inline Py_ssize_t frame_size(Draft* draft) noexcept nogil:
    return draft.header_size + draft.body_size + draft.trailer_size


cdef inline void copy_frame(char* into, Draft* draft) noexcept nogil:
    copy_bytes(into, draft.header, draft.header_size)
    copy_bytes(into + draft.header_size, draft.body, draft.body_size)
    if draft.trailer_size:
        copy_bytes(into + draft.header_size + draft.body_size, draft.trailer, draft.trailer_size)


cdef inline void draft_raw(Draft* draft, const char* data, Py_ssize_t size) noexcept nogil:
    draft.header_size = draft.trailer_size = 0
    draft.body, draft.body_size = data, size


# Any thread, with the GIL. 1 if queued, 0 if the connection is closed. `body` holds the draft's body.
cdef int send_frame(Wire wire, Channel* channel, Draft* draft, object body) except -1


cdef inline bint add_to_burst(Wire wire, Channel* channel, Framing framing, Call* call,
                              Message request) noexcept:
    # The short cut for a small frame that follows another. If False, it is for `send_frame`.
    if not owns(wire) or fr_load64(&channel.in_mail) | fr_load8(&channel.refusing) or not channel.dirty:
        return False
    cdef Segment* tail = channel.outbox.tail
    if tail == NULL:
        return False
    cdef Py_ssize_t size = framing.write_directly(tail.end, tail.limit - tail.end, call, request)
    if size == 0:
        return False
    outbox_extend(&channel.outbox, size)
    count(&wire.messages_out, 1)
    return True


# The same as `send_frame`, for many Strands of one loop. Returns how many it was queued for.
cdef Py_ssize_t fan_out(Wire wire, list strands, bytes frame, object exclude) except -1

# The loop's thread: does what the letters say. Returns whether there were any.
cdef bint collect_mail(Wire wire, Buffer** spare) noexcept nogil
