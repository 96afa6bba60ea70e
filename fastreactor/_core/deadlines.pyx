from libc.math cimport INFINITY, floor

from fastreactor._core.channel cimport (
    FRAME_TIMEOUT, GREETING, IDLE, LINGERING, OPEN, OVERLOADED, SLOW_CONSUMER, Channel, stamp_of, time_of,
)
from fastreactor._core.heap cimport heap_earliest, heap_set
from fastreactor._core.hub cimport Endpoint
from fastreactor._core.outbox cimport outbox_append
from fastreactor._core.output cimport QUIET_MS, STEADY_GRACE_MS, give_up, sample_progress
from fastreactor._core.wire cimport backlog_of, buffered_of, count
from fastreactor._poll.system cimport fr_load8, fr_load32, fr_store32, fr_unacknowledged, fr_unread

cdef enum:
    REVIEWS_PER_TURN = 1024
    STOP_POLL_MS = 50


cdef void review_due(Wire wire) noexcept nogil:
    cdef Channel* channel
    cdef double due
    for _ in range(REVIEWS_PER_TURN):
        if heap_earliest(&wire.reviews) > wire.now:
            return
        channel = <Channel*>wire.reviews.entries[1].place
        if channel.phase == GREETING:
            due = review_greeting(wire, channel)
        elif channel.phase == OPEN:
            due = review_open(wire, channel)
        else:
            due = review_closing(wire, channel)
        heap_set(&wire.reviews, &channel.place, max(due, wire.now + 0.001))


cdef inline double heard(Wire wire, Channel* channel) noexcept nogil:
    return time_of(fr_load32(&channel.heard_at), wire.now)


cdef inline double coarsen(double when, double period) noexcept nogil:
    # Late by at most 1/64 of the period, so that neighbours share one wake-up.
    cdef double step = period / 64
    return (floor(when / step) + 1) * step


cdef double review_greeting(Wire wire, Channel* channel) noexcept nogil:
    cdef double allowed = min((<Endpoint>channel.endpoint).handshake_timeout, wire.bounds.handshake_timeout)
    cdef double due = time_of(channel.marked_at, wire.now) + allowed
    if due <= wire.now:
        wire.close(channel, IDLE, True)
    return due


cdef double review_open(Wire wire, Channel* channel) noexcept nogil:
    cdef double due = min(review_silence(wire, channel), review_stall(wire, channel))
    return min(due, review_heartbeat(wire, channel))


cdef bint is_really_silent(Wire wire, Channel* channel) noexcept nogil:
    cdef bint our_doing = fr_load8(&channel.handling) or fr_load8(&channel.paused) or wire.stopping
    if our_doing or fr_unread(channel.fd) or sample_progress(wire, channel):
        fr_store32(&channel.heard_at, stamp_of(wire.now))
        return False
    return True


cdef double review_silence(Wire wire, Channel* channel) noexcept nogil:
    cdef double idle_timeout = fr_load32(&channel.idle_ms) / 1000.0 or INFINITY
    cdef double frame_timeout = wire.bounds.frame_timeout
    cdef double silence = wire.now - heard(wire, channel)
    cdef bint stuck_in_frame = silence >= frame_timeout and fr_load32(&channel.partial)
    if (silence >= idle_timeout or stuck_in_frame) and is_really_silent(wire, channel):
        wire.close(channel, FRAME_TIMEOUT if stuck_in_frame else IDLE, False)
        return INFINITY
    # A frame can only begin with new input, so this is never late for one.
    cdef double since = heard(wire, channel)
    cdef double due = since if 0 <= wire.now - since < frame_timeout else wire.now
    due = coarsen(due + frame_timeout, frame_timeout)
    return min(due, coarsen(since + idle_timeout, idle_timeout)) if idle_timeout < INFINITY else due


cdef double review_stall(Wire wire, Channel* channel) noexcept nogil:
    cdef double patience = wire.bounds.write_timeout
    if backlog_of(channel) == 0:
        return coarsen(wire.now + patience, patience)
    if channel.output_mark:
        patience = min(patience, STEADY_GRACE_MS / 1000.0)
    sample_progress(wire, channel)
    cdef double due = time_of(channel.progressed_at, wire.now) + patience
    if due <= wire.now:
        wire.close(channel, SLOW_CONSUMER, True)
    return min(due, wire.now + QUIET_MS / 1000.0) if wire.stopping else due


cdef double review_heartbeat(Wire wire, Channel* channel) noexcept nogil:
    cdef double interval = (<Endpoint>channel.endpoint).heartbeat_interval
    if interval == 0 or fr_load8(&channel.refusing):
        return INFINITY
    cdef double due = max(heard(wire, channel), time_of(channel.marked_at, wire.now)) + interval
    if due <= wire.now:
        channel.marked_at = stamp_of(wire.now)
        due = wire.now + interval + 0.001
        # With output waiting, the peer has something coming already.
        if buffered_of(channel) == 0 and not fr_load8(&channel.foreign_framing):
            send_heartbeat(wire, channel, <Endpoint>channel.endpoint)
    return coarsen(due, interval)


cdef void send_heartbeat(Wire wire, Channel* channel, Endpoint endpoint) noexcept nogil:
    if outbox_append(&wire.pool, &channel.outbox, endpoint.heartbeat_data, endpoint.heartbeat_size, 0):
        count(&wire.messages_out, 1)
        wire.mark_dirty(channel)
    else:
        wire.close(channel, OVERLOADED, True)


cdef double review_closing(Wire wire, Channel* channel) noexcept nogil:
    sample_progress(wire, channel)
    cdef double due = min(
        time_of(channel.progressed_at, wire.now) + wire.bounds.close_timeout,
        time_of(channel.marked_at, wire.now) + wire.bounds.max_close_time,
    )
    cdef double quiet_at = heard(wire, channel) + QUIET_MS / 1000.0
    if due <= wire.now or (
        wire.stopping and channel.phase == LINGERING and quiet_at <= wire.now
        and fr_unacknowledged(channel.fd) == 0 and fr_unread(channel.fd) == 0
    ):
        give_up(wire, channel)
    if wire.stopping:
        return min(due, quiet_at if quiet_at > wire.now else wire.now + STOP_POLL_MS / 1000.0)
    return due
