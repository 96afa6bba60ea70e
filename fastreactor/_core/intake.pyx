from libc.stdint cimport uint32_t
from libc.stdlib cimport free, malloc

from fastreactor._core.buffer cimport Buffer
from fastreactor._core.channel cimport (
    ANNOUNCED, AT_EOF, BROKEN, GREETING, METERED, OPEN, OVERLOADED, PEER, RESET, SHUTDOWN, TLS_ERROR,
    Reason, channel_release, channel_retain, stamp_of,
)
from fastreactor._core.runqueue cimport QUEUED
from fastreactor._core.session cimport Session
from fastreactor._core.wire cimport INPUT_LOST, count, is_encrypted
from fastreactor._poll.system cimport (
    fr_load8, fr_load64, fr_out_of_resources, fr_receive, fr_store8, fr_store32, fr_unread, fr_would_block,
)

cdef enum:
    READ_SIZE = 128 << 10
    READ_SIZE_WHEN_FULL = 4 << 10
    TURN_BYTES = 128 << 10  # small enough that a turn's input and output stay in the cache
    ARENA_SIZE = TURN_BYTES + 64 + READ_SIZE


cdef bint arena_is_full(Arena* arena) noexcept nogil:
    return arena.used > TURN_BYTES or arena.reads == MAX_READS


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
    arena.used = arena.reads = 0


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
    if arena.memory == NULL:
        arena.memory = <char*>malloc(ARENA_SIZE)
        if arena.memory == NULL:
            wire.is_starved = True
            return

    cdef Buffer* bytes = <Buffer*>(arena.memory + arena.used)
    cdef char* data = <char*>(bytes + 1)
    cdef Py_ssize_t size = fr_receive(channel.fd, data, read_size(wire, channel) if wanted else READ_SIZE)
    if size <= 0:
        if fr_out_of_resources(-size):
            wire.is_starved = True
        elif not fr_would_block(-size):
            reach_eof(wire, channel, size < 0)
        return
    count(&wire.bytes_in, size)
    fr_store32(&channel.heard_at, stamp_of(wire.now))
    arena.used += sizeof(Buffer) + ((size + 7) & ~7)
    arena.borrowers[arena.reads] = NULL
    arena.reads += 1

    if not wanted:
        if fr_load8(&channel.reason) == SHUTDOWN:
            size = count_plaintext(wire, channel, data, size) if is_encrypted(channel) else size
            if size:
                wire.tally(INPUT_LOST, size)
        return
    if channel.phase == GREETING or is_encrypted(channel):
        feed_session(wire, channel, data, size)
    else:
        bytes[0] = Buffer(data, data + size, NULL, 0)
        deliver(wire, channel, bytes, wire.runs_strands)
        if wire.runs_strands:
            channel_retain(channel)
            arena.borrowers[arena.reads - 1] = channel
    if channel.notes & METERED:
        spend_quota(wire, channel, size)


cdef inline bint must_wait(Wire wire, Channel* channel) noexcept nogil:
    if not fr_load8(&channel.handling):
        return False
    if wire.queue.throttle(channel, wire.bounds.input_high_water, wire.bounds.max_queue):
        wire.mark_dirty(channel)
        return True
    # Its earlier input runs later in this very turn; reading more now would only mean copying it.
    return wire.runs_strands and fr_load8(&channel.run_state) == QUEUED


cdef inline Py_ssize_t read_size(Wire wire, Channel* channel) noexcept nogil:
    cdef Py_ssize_t size = READ_SIZE
    if fr_load64(&wire.queue.input_bytes) >= wire.bounds.max_queue:
        size = READ_SIZE_WHEN_FULL
    return min(size, <Py_ssize_t>channel.quota) if channel.notes & METERED else size


cdef inline void deliver(Wire wire, Channel* channel, Buffer* bytes, bint lend) noexcept nogil:
    if not wire.queue.deliver(channel, bytes, lend):
        wire.close(channel, OVERLOADED, False)
    wire.handed_over = True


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


cdef void feed_session(Wire wire, Channel* channel, const char* data, Py_ssize_t size) noexcept with gil:
    cdef Session session = <Session>channel.session
    cdef bint was_stalled = session.stalled
    cdef Buffer plain
    try:
        received = session.receive(&wire.pool, data[:size])
    except MemoryError:
        wire.close(channel, OVERLOADED, True)
        return
    if channel.phase == GREETING and session.greeted:
        announce(wire, channel)
    if received:
        plain = Buffer(received, <char*>received + len(received), NULL, 0)
        deliver(wire, channel, &plain, False)
    if session.error is not None:
        end_input(wire, channel, TLS_ERROR)
    elif session.ended:
        end_input(wire, channel, PEER)
    if session.sealed.size or was_stalled:
        wire.mark_dirty(channel)


cdef Py_ssize_t count_plaintext(Wire wire, Channel* channel, const char* data,
                                Py_ssize_t size) noexcept with gil:
    # A close_notify is no loss, and only decrypting tells it from a message.
    cdef Session session = <Session>channel.session
    if not session.greeted or session.ended or session.error is not None:
        return 0
    return len(session.receive(&wire.pool, data[:size]))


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
