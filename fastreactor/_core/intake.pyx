from libc.stdint cimport uint32_t
from libc.stdlib cimport free, malloc

from fastreactor._core.buffer cimport Buffer, buffer_reserve
from fastreactor._core.channel cimport (
    ANNOUNCED, AT_EOF, BROKEN, GREETING, METERED, OPEN, OVERLOADED, PEER, RESET, SHUTDOWN, TLS_ERROR,
    Reason, channel_release, channel_retain, stamp_of,
)
from fastreactor._core.runqueue cimport QUEUED, RESTING
from fastreactor._core.session cimport HEADROOM, Session
from fastreactor._core.strand cimport Strand
from fastreactor._core.wire cimport INPUT_LOST, count, is_encrypted
from fastreactor._poll.system cimport (
    fr_load8, fr_load32, fr_load64, fr_out_of_resources, fr_receive, fr_store8, fr_store32, fr_unread,
    fr_would_block,
)

cdef enum:
    READ_SIZE = 128 << 10
    READ_SIZE_WHEN_FULL = 4 << 10
    TURN_BYTES = 128 << 10  # small enough that a turn's input and output stay in the cache
    ARENA_SIZE = TURN_BYTES + 64 + HEADROOM + READ_SIZE
    LARGE_FRAME = 64 << 10
    LARGE_READ_SIZE = 1 << 20


cdef bint arena_is_full(Arena* arena) noexcept nogil:
    return max(arena.used, arena.bytes_read) > TURN_BYTES or arena.reads == MAX_READS


cdef void arena_reset(Wire wire, Arena* arena) noexcept nogil:
    cdef Channel* channel
    cdef int index
    for index in range(arena.reads):
        channel = arena.borrowers[index]
        if channel == NULL:
            continue
        if not wire.queue.end_loan(channel):
            wire.close(channel, OVERLOADED, False)
        channel_release(channel)
    arena.used = arena.bytes_read = arena.reads = 0


cdef void arena_free(Arena* arena) noexcept nogil:
    free(arena.memory)
    arena.memory = NULL


cdef void read_channel(Wire wire, Arena* arena, Channel* channel) noexcept nogil:
    cdef bint wanted = not (fr_load8(&channel.reason) or fr_load8(&channel.input_end))
    if channel.notes & AT_EOF or (wanted and must_wait(wire, channel)):
        return
    if not wanted and not fr_load8(&channel.reason):
        wire.mark_dirty(channel)
        return
    cdef Py_ssize_t size
    if not wanted:
        discard(wire, arena, channel)
        return
    if continues_large_frame(wire, channel):
        size = read_into_frame(wire, arena, channel)
    else:
        size = read_into_arena(wire, arena, channel)
    if size and channel.notes & METERED:
        spend_quota(wire, channel, size)


cdef Py_ssize_t receive(Wire wire, Arena* arena, Channel* channel, char* into,
                        Py_ssize_t room) noexcept nogil:
    """Returns 0, having dealt with the cause, if nothing came."""
    if into == NULL:
        wire.is_starved = True
        return 0
    cdef Py_ssize_t size = fr_receive(channel.fd, into, room)
    if size > 0:
        count(&wire.bytes_in, size)
        fr_store32(&channel.heard_at, stamp_of(wire.now))
        arena.bytes_read += size
        arena.borrowers[arena.reads] = NULL
        arena.reads += 1
        return size
    if fr_out_of_resources(-size):
        wire.is_starved = True
    elif not fr_would_block(-size):
        reach_eof(wire, channel, size < 0)
    return 0


cdef inline char* free_space(Arena* arena, Py_ssize_t skip) noexcept nogil:
    if arena.memory == NULL:
        arena.memory = <char*>malloc(ARENA_SIZE)
    return arena.memory + arena.used + sizeof(Buffer) + skip if arena.memory != NULL else NULL


cdef void discard(Wire wire, Arena* arena, Channel* channel) noexcept nogil:
    cdef Py_ssize_t size = receive(wire, arena, channel, free_space(arena, HEADROOM), READ_SIZE)
    if size and fr_load8(&channel.reason) == SHUTDOWN:
        if is_encrypted(channel):
            size = count_plaintext(wire, channel, free_space(arena, 0), size)
        if size:
            wire.tally(INPUT_LOST, size)


cdef inline Py_ssize_t read_into_arena(Wire wire, Arena* arena, Channel* channel) noexcept nogil:
    cdef bint through_session = channel.phase == GREETING or is_encrypted(channel)
    cdef char* data = free_space(arena, HEADROOM if through_session else 0)
    cdef Py_ssize_t size = receive(wire, arena, channel, data, read_size(wire, channel, READ_SIZE))
    cdef Py_ssize_t plain = size
    if size and through_session:
        data -= HEADROOM
        plain = feed_session(wire, channel, data, size)
    if plain:
        lend(wire, arena, channel, data, plain)
    if size and through_session:
        check_session(wire, channel)
    return size


cdef inline void lend(Wire wire, Arena* arena, Channel* channel, char* data, Py_ssize_t size) noexcept nogil:
    cdef Buffer* bytes = <Buffer*>data - 1
    bytes[0] = Buffer(data, data + size, NULL, 0)
    if not wire.queue.deliver(channel, bytes, wire.runs_strands):
        wire.close(channel, OVERLOADED, False)
    wire.handed_over = True
    if wire.runs_strands:
        arena.used += sizeof(Buffer) + ((size + 7) & ~7)
        channel_retain(channel)
        arena.borrowers[arena.reads - 1] = channel


cdef inline bint continues_large_frame(Wire wire, Channel* channel) noexcept nogil:
    # A resting strand of this thread cannot be using its buffer, so the copy through the arena is spared.
    return (
        fr_load32(&channel.partial) >= LARGE_FRAME and wire.runs_strands and not is_encrypted(channel)
        and not fr_load8(&channel.handling) and fr_load8(&channel.run_state) == RESTING
    )


cdef Py_ssize_t read_into_frame(Wire wire, Arena* arena, Channel* channel) noexcept nogil:
    cdef Buffer** pending = &(<Strand>channel.strand).pending
    cdef Py_ssize_t room = read_size(wire, channel, min(<Py_ssize_t>LARGE_READ_SIZE, fr_unread(channel.fd)))
    if room == 0 or not buffer_reserve(pending, room):
        return read_into_arena(wire, arena, channel)
    cdef Py_ssize_t size = receive(wire, arena, channel, pending[0].end, room)
    pending[0].end += size
    fr_store8(&channel.handling, True)
    wire.schedule(channel)
    return size


cdef inline bint must_wait(Wire wire, Channel* channel) noexcept nogil:
    if not fr_load8(&channel.handling):
        return False
    if wire.queue.throttle(channel, wire.bounds.input_high_water, wire.bounds.max_queue):
        wire.mark_dirty(channel)
        return True
    # Its earlier input runs later in this very turn; reading more now would only mean copying it.
    return wire.runs_strands and fr_load8(&channel.run_state) == QUEUED


cdef inline Py_ssize_t read_size(Wire wire, Channel* channel, Py_ssize_t size) noexcept nogil:
    if fr_load64(&wire.queue.input_bytes) >= wire.bounds.max_queue:
        size = min(size, <Py_ssize_t>READ_SIZE_WHEN_FULL)
    return min(size, <Py_ssize_t>channel.quota) if channel.notes & METERED else size


cdef void reach_eof(Wire wire, Channel* channel, bint reset) noexcept nogil:
    channel.notes |= AT_EOF
    wire.mark_dirty(channel)
    if reset:
        wire.set_broken(channel)
    cdef bint inside_record = is_encrypted(channel) and (<Session>channel.session).header_seen
    end_input(wire, channel, RESET if channel.notes & BROKEN else TLS_ERROR if inside_record else PEER)


cdef void end_input(Wire wire, Channel* channel, Reason reason) noexcept nogil:
    if channel.phase == GREETING:
        wire.close(channel, reason, False)
    elif not (fr_load8(&channel.reason) or fr_load8(&channel.input_end)):
        wire.queue.end_input(channel, reason)
        wire.handed_over = True
        wire.mark_dirty(channel)


cdef Py_ssize_t feed_session(Wire wire, Channel* channel, char* into, Py_ssize_t size) noexcept with gil:
    cdef Session session = <Session>channel.session
    cdef bint was_stalled = session.stalled
    size = session.receive(&wire.pool, into, size)
    if channel.phase == GREETING and session.greeted:
        announce(wire, channel)
    if session.sealed.size or was_stalled:
        wire.mark_dirty(channel)
    return size


cdef void check_session(Wire wire, Channel* channel) noexcept nogil:
    if (<Session>channel.session).error is not None:
        end_input(wire, channel, TLS_ERROR)
    elif (<Session>channel.session).ended:
        end_input(wire, channel, PEER)


cdef void say_hello(Wire wire, Channel* channel) noexcept nogil:
    cdef char nothing[HEADROOM]
    feed_session(wire, channel, nothing, 0)
    check_session(wire, channel)


cdef Py_ssize_t count_plaintext(Wire wire, Channel* channel, char* into, Py_ssize_t size) noexcept with gil:
    # A close_notify is no loss, and only decrypting tells it from a message.
    cdef Session session = <Session>channel.session
    if not session.greeted or session.ended or session.error is not None:
        return 0
    return session.receive(&wire.pool, into, size)


cdef void announce(Wire wire, Channel* channel) noexcept nogil:
    fr_store8(&channel.phase, OPEN)
    channel.notes |= ANNOUNCED
    fr_store8(&channel.handling, True)  # the peer may be waiting for on_connect to speak first
    wire.schedule(channel)
    wire.review_by(channel, wire.now)


cdef void cut_off(Wire wire, Channel* channel) noexcept nogil:
    wire.review_by(channel, wire.now)
    if fr_load8(&channel.reason) or channel.notes & METERED:
        return
    wire.queue.set_unsettled(channel, True)
    wire.schedule(channel)
    channel.notes |= METERED
    channel.quota = fr_unread(channel.fd)
    spend_quota(wire, channel, 0)


cdef void spend_quota(Wire wire, Channel* channel, Py_ssize_t size) noexcept nogil:
    channel.quota -= <uint32_t>size
    if channel.quota == 0:
        end_input(wire, channel, SHUTDOWN)
