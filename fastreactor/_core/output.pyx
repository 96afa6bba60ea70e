cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t

from fastreactor._core.channel cimport (
    ABORT, AT_EOF, BLOCKED, BROKEN, FLUSHING, GREETING, IDLE, LINGERING, OPEN, OVERLOADED, RESET,
    RETIRED, REVIEW, SHUTDOWN, SLOW_CONSUMER, TLS_ERROR, WAKE_STRAND, WAKE_WAITERS, WAS_BACKED_UP,
    channel_address, channel_release, stamp_of, time_of,
)
from fastreactor._core.heap cimport heap_remove
from fastreactor._core.hub cimport Endpoint
from fastreactor._core.outbox cimport SMALLEST_SEGMENT, Outbox, outbox_consume, outbox_slices
from fastreactor._core.runqueue cimport RUNNING
from fastreactor._core.session cimport Session
from fastreactor._core.table cimport table_vacate
from fastreactor._core.wire cimport OUTPUT_LOST, backlog_of, buffered_of, count, is_encrypted
from fastreactor._poll.poller cimport READABLE, WRITABLE
from fastreactor._poll.system cimport (
    FR_MAX_SLICES, fr_add64, fr_close, fr_close_with_reset, fr_load8, fr_load32, fr_load64, fr_lock,
    fr_now, fr_out_of_resources, fr_send, fr_shutdown_write, fr_slice, fr_store8, fr_store32, fr_store64,
    fr_unacknowledged, fr_unlock, fr_unsent, fr_would_block,
)


cdef extern from "Python.h" nogil:
    # Safe on the hub's list of wires, which does not change once a loop runs.
    Py_ssize_t PyList_GET_SIZE(PyObject* items)
    PyObject* PyList_GET_ITEM(PyObject* items, Py_ssize_t index)

cdef enum:
    LARGE_WRITE = 64 << 10
    SHORTEST_QUEUE = 4 << 10  # less is left in the kernel by a few heartbeats that nobody acknowledges
    BURST_BYTES = 8 << 20


cdef void flush_dirty(Wire wire, bint turn_is_over) noexcept nogil:
    cdef uint32_t index, undecided
    cdef Channel* channel
    while True:
        undecided = 0
        for index in range(wire.dirty_count):
            channel = wire.dirty[index]
            attend(wire, channel, turn_is_over)
            if channel.output_mark == 0 and backlog_of(channel) > wire.bounds.max_output:
                wire.dirty[undecided] = channel  # to be judged when its burst is complete
                undecided += 1
                continue
            channel.dirty = False  # only now, so that attending cannot list it again
            if channel.phase == RETIRED:
                channel_release(channel)
        wire.dirty_count = undecided
        if wire.pool.held == 0 or not shed_largest(wire, output_allowance(wire)):
            break
    wire.held_after_flush = wire.pool.held


cdef void relieve(Wire wire) noexcept nogil:
    # Each channel's first segment is mostly empty. Counting those would flush a large group every message.
    cdef int64_t first_segments = <int64_t>wire.dirty_count * SMALLEST_SEGMENT
    cdef int64_t allowed = BURST_BYTES + min(first_segments, wire.bounds.max_total_output // 4)
    if wire.pool.held - wire.held_after_flush > allowed:
        flush_early(wire)


cdef void flush_early(Wire wire) noexcept nogil:
    cdef int64_t owner = wire.owner
    fr_store64(&wire.owner, 0)
    wire.now = fr_now()
    flush_dirty(wire, False)
    wire.hand_over()
    fr_store64(&wire.owner, owner)


cdef void attend(Wire wire, Channel* channel, bint turn_is_over) noexcept nogil:
    if not is_aborted(channel):
        if fr_load8(&channel.reason) and channel.phase < FLUSHING:
            start_flushing(wire, channel)
        write(wire, channel)
        if backlog_of(channel) > wire.bounds.max_output:
            judge_backlog(wire, channel, turn_is_over)
        else:
            channel.output_mark = 0
        if channel.phase == FLUSHING and backlog_of(channel) == 0:
            start_lingering(wire, channel)
    if not is_aborted(channel) and not is_over(channel):
        update_interest(wire, channel)
    if fr_load8(&channel.wishes):
        grant_wishes(wire, channel)
    if is_aborted(channel) or is_over(channel):
        retire(wire, channel)


cdef inline bint is_aborted(Channel* channel) noexcept nogil:
    return fr_load8(&channel.wishes) & ABORT


cdef inline bint is_over(Channel* channel) noexcept nogil:
    return channel.phase == LINGERING and channel.notes & (AT_EOF | BROKEN)


cdef void write(Wire wire, Channel* channel) noexcept nogil:
    cdef fr_slice slices[FR_MAX_SLICES]
    cdef Py_ssize_t offered, sent
    cdef Outbox* outbox = &channel.outbox
    if channel.notes & BROKEN:
        discard_output(wire, channel)
        return
    if channel.notes & BLOCKED and backlog_of(channel) <= wire.bounds.max_output:
        return
    if is_encrypted(channel):
        if channel.outbox.size or channel.phase == FLUSHING:
            seal(wire, channel)
        outbox = &(<Session>channel.session).sealed
    if outbox.size == 0:
        return
    sent = fr_send(channel.fd, slices, outbox_slices(outbox, slices, &offered))
    if sent < 0 and not fr_would_block(-sent):
        if not fr_out_of_resources(-sent):
            break_output(wire, channel)
            return
        wire.is_starved = True
    if sent > 0:
        outbox_consume(&wire.pool, outbox, sent)
        record_write(wire, channel, sent)
    if sent < offered:
        if channel.interest & WRITABLE == 0:
            channel.progressed_at = stamp_of(wire.now)
        if sent > 0:
            channel.unconfirmed = fr_unsent(channel.fd)
        channel.notes |= BLOCKED | WAS_BACKED_UP


cdef inline void record_write(Wire wire, Channel* channel, Py_ssize_t sent) noexcept nogil:
    count(&wire.bytes_out, sent)
    channel.unconfirmed += sent
    channel.progressed_at = stamp_of(wire.now)
    if channel.interest & WRITABLE:
        note_progress(wire, channel)
    if sent >= LARGE_WRITE:
        channel.notes |= WAS_BACKED_UP
    if fr_load32(&(<Endpoint>channel.endpoint).reports_drain) and buffered_of(channel) == 0:
        note_drained(wire, channel)


cdef void note_drained(Wire wire, Channel* channel) noexcept nogil:
    if is_encrypted(channel):
        if not (<Session>channel.session).sealed_payload:
            return  # only TLS's own messages went
        (<Session>channel.session).sealed_payload = False
    fr_store8(&channel.drained, True)
    wire.schedule(channel)


cdef void note_progress(Wire wire, Channel* channel) noexcept nogil:
    channel.progressed_at = stamp_of(wire.now)
    count(&wire.progress, 1)
    if channel.phase == OPEN:
        fr_store32(&channel.heard_at, channel.progressed_at)  # a peer that is reading is not idle


cdef bint sample_progress(Wire wire, Channel* channel) noexcept nogil:
    # Bytes that merely fit in buffers prove nothing: only a queue that moves shows a live peer.
    cdef uint32_t unsent = fr_unsent(channel.fd)
    if unsent == 0 and channel.notes & BLOCKED and takes_more(wire, channel):
        return True
    cdef bint backed_up = unsent >= SHORTEST_QUEUE or backlog_of(channel) > 0
    cdef bint moved = channel.unconfirmed != unsent and (backed_up or channel.notes & WAS_BACKED_UP)
    channel.unconfirmed = unsent
    channel.notes = channel.notes | WAS_BACKED_UP if backed_up else channel.notes & ~WAS_BACKED_UP
    if moved:
        note_progress(wire, channel)
    return moved


cdef bint takes_more(Wire wire, Channel* channel) noexcept nogil:
    # Where the kernel does not say what it holds. It has room long before it reports being writable.
    cdef int64_t before = wire.bytes_out
    channel.notes &= ~BLOCKED
    write(wire, channel)
    wire.mark_dirty(channel)
    return wire.bytes_out != before


cdef void seal(Wire wire, Channel* channel) noexcept with gil:
    cdef Session session = <Session>channel.session
    try:
        session.seal(&wire.pool, &channel.outbox, channel.phase == FLUSHING)
    except Exception as error:
        session.error = session.error or error.with_traceback(None)
        wire.close(channel, TLS_ERROR, True)


cdef void break_output(Wire wire, Channel* channel) noexcept nogil:
    # Reading goes on: the kernel may still hold messages that came before the reset.
    wire.set_broken(channel)
    if wire.stopping:
        wire.tally(OUTPUT_LOST, backlog_of(channel))
    discard_output(wire, channel)
    if fr_load8(&channel.input_end):
        wire.queue.end_input(channel, RESET)
        wire.handed_over = True


cdef void discard_output(Wire wire, Channel* channel) noexcept nogil:
    cdef Outbox* sealed
    outbox_consume(&wire.pool, &channel.outbox, channel.outbox.size)
    if channel.session != NULL:
        sealed = &(<Session>channel.session).sealed
        outbox_consume(&wire.pool, sealed, sealed.size)


cdef void judge_backlog(Wire wire, Channel* channel, bint turn_is_over) noexcept nogil:
    # One burst may be any size. What counts against a peer is falling further behind after it.
    cdef uint32_t mark = <uint32_t>min((backlog_of(channel) + 1023) >> 10, <int64_t>0xFFFFFFFF)
    cdef int64_t growth = (<int64_t>mark - channel.output_mark) * 1024
    cdef double stalled_for = wire.now - time_of(channel.progressed_at, wire.now)
    if channel.output_mark == 0:
        if turn_is_over:
            channel.output_mark = mark
            wire.review_by(channel, wire.now + STEADY_GRACE_MS / 1000.0)
    elif growth > 0 and stalled_for > GROWING_GRACE_MS / 1000.0:
        wire.close(channel, SLOW_CONSUMER, True)
    elif growth > 0 and not wire.runs_strands and fr_load8(&channel.run_state) >= RUNNING:
        channel.output_mark = mark  # its handler is on another thread, and the burst comes in pieces
    elif growth // 3 > wire.bounds.max_output:
        wire.close(channel, SLOW_CONSUMER, True)


cdef int64_t output_allowance(Wire wire) noexcept nogil:
    """What the other loops leave of max_total_output, and at least an even share of it."""
    cdef PyObject* wires = <PyObject*>wire.hub.wires
    cdef Py_ssize_t lane, lanes = PyList_GET_SIZE(wires)
    cdef int64_t left = wire.bounds.max_total_output, share = left // lanes
    for lane in range(lanes):
        left -= fr_load64(&(<Wire>PyList_GET_ITEM(wires, lane)).pool.held)
    if left < 0 and wire.pool.held <= share:
        for lane in range(lanes):  # the loops to blame may be asleep
            if fr_load64(&(<Wire>PyList_GET_ITEM(wires, lane)).pool.held) > share:
                (<Wire>PyList_GET_ITEM(wires, lane)).bell.ring()
    return max(share, wire.pool.held + left)


cdef bint shed_largest(Wire wire, int64_t allowance) noexcept nogil:
    if wire.pool.held <= allowance:
        return False
    cdef int64_t enough = allowance - allowance // 8
    cdef int64_t threshold = INT64_MAX, largest
    cdef Channel* channel
    cdef int fd
    # Each pass drops those near the largest backlog that the pass before it left.
    while threshold and wire.pool.held > enough:
        fd = largest = 0
        while wire.pool.held > enough and (channel := wire.next_channel(&fd)) != NULL:
            if backlog_of(channel) >= threshold:
                discard_output(wire, channel)
                wire.close(channel, SLOW_CONSUMER, True)
            largest = max(largest, backlog_of(channel))
        threshold = largest - largest // 8
    return wire.dirty_count > 0


cdef void start_flushing(Wire wire, Channel* channel) noexcept nogil:
    fr_lock(&wire.mailbox.lock)
    cdef bint mail_is_coming = fr_load64(&channel.in_mail) > 0
    fr_unlock(&wire.mailbox.lock)
    if mail_is_coming:
        return
    if channel.phase == GREETING:
        end_greeting(wire, channel)
    fr_store8(&channel.phase, FLUSHING)
    channel.marked_at = channel.progressed_at = stamp_of(wire.now)
    fr_store32(&channel.heard_at, channel.marked_at)
    wire.review_by(channel, wire.now + (QUIET_MS / 1000.0 if wire.stopping else
                                        min(wire.bounds.close_timeout, wire.bounds.max_close_time)))


cdef void start_lingering(Wire wire, Channel* channel) noexcept nogil:
    fr_store8(&channel.phase, LINGERING)
    # close() with input still coming sends RST, which throws away what the kernel has yet to send.
    if not is_over(channel) and fr_shutdown_write(channel.fd) < 0:
        channel.notes |= BROKEN


cdef void update_interest(Wire wire, Channel* channel) noexcept nogil:
    cdef uint8_t wanted = 0
    if channel.notes & AT_EOF == 0:
        if channel.phase >= FLUSHING or not (fr_load8(&channel.input_end) or fr_load8(&channel.throttled)):
            wanted = READABLE
    if backlog_of(channel) and not awaits_renegotiation(channel):
        wanted |= WRITABLE
    if wanted == channel.interest:
        return
    if wire.poller.watch(channel.fd, channel.generation, channel.interest, wanted):
        wire.close(channel, OVERLOADED, True)
    else:
        channel.interest = wanted


cdef inline bint awaits_renegotiation(Channel* channel) noexcept nogil:
    if channel.session == NULL:
        return False
    return (<Session>channel.session).stalled and (<Session>channel.session).sealed.size == 0


cdef void grant_wishes(Wire wire, Channel* channel) noexcept nogil:
    cdef uint8_t granted = REVIEW
    if fr_load8(&channel.refusing) or buffered_of(channel) <= wire.bounds.output_high_water // 2:
        granted |= WAKE_WAITERS | WAKE_STRAND
    fr_lock(&wire.mailbox.lock)
    granted &= channel.wishes
    fr_store8(&channel.wishes, channel.wishes & ~granted)
    fr_unlock(&wire.mailbox.lock)
    if granted & REVIEW:
        wire.review_by(channel, wire.now)
    if granted & WAKE_STRAND:
        wire.schedule(channel)
    if granted & WAKE_WAITERS:
        wake_waiters(wire, channel)


cdef void wake_waiters(Wire wire, Channel* channel) noexcept with gil:
    with cython.critical_section(wire):
        waiters = wire.waiters.pop(<size_t>channel, ())
    for wake in waiters:
        wake()


cdef void give_up(Wire wire, Channel* channel) noexcept nogil:
    cdef int64_t lost = buffered_of(channel) + fr_unacknowledged(channel.fd)
    if lost > (channel.phase == LINGERING):  # a FIN counts as one byte
        wire.tally(OUTPUT_LOST, lost)
    if buffered_of(channel) or channel.phase < LINGERING:
        wire.close(channel, SHUTDOWN, True)
    else:
        channel.notes |= AT_EOF  # an orderly close lets the kernel go on trying
        wire.mark_dirty(channel)


cdef void retire(Wire wire, Channel* channel) noexcept nogil:
    if channel.interest:
        wire.poller.watch(channel.fd, channel.generation, channel.interest, 0)
    table_vacate(wire.table, channel.fd)
    if is_aborted(channel):
        fr_close_with_reset(channel.fd)
    else:
        fr_close(channel.fd)
    if channel.phase == GREETING:
        end_greeting(wire, channel)
    fr_store8(&channel.phase, RETIRED)
    discard_output(wire, channel)
    heap_remove(&wire.reviews, &channel.place)
    if fr_load8(&channel.wishes) & WAKE_WAITERS:
        wake_waiters(wire, channel)
    count(&wire.progress, 1)
    fr_add64(&wire.hub.sockets, -1)


cdef void end_greeting(Wire wire, Channel* channel) noexcept with gil:
    wire.queue.set_unsettled(channel, False)
    cdef Session session = <Session>channel.session
    error = session.error
    if error is None and channel.reason == IDLE:
        allowed = min(session.endpoint.handshake_timeout, wire.bounds.handshake_timeout)
        error = TimeoutError(f"not finished within handshake_timeout ({allowed:g} s)")
    if session.endpoint.link is not None:
        session.endpoint.link.failed(error or ConnectionError("closed during the TLS handshake"))
    elif error is not None:  # one that just goes away is most likely a health check
        fr_add64(&wire.hub.refused, 1)
        wire.hub.reporter.failed_greeting(channel_address(channel, False), error)
