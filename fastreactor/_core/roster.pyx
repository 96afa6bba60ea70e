cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

from fastreactor._core.buffer cimport buffer_free, buffer_size
from fastreactor._core.channel cimport (
    FRAME_TIMEOUT, OVERLOADED, SHUTDOWN, SLOW_CONSUMER, TLS_ERROR, channel_retain,
)
from fastreactor._core.connection cimport close_connection, drop_attachments
from fastreactor._core.hub cimport Endpoint
from fastreactor._core.session cimport Session
from fastreactor._poll.system cimport fr_add64, fr_load8, fr_load32, fr_store32

from fastreactor.errors import CloseReason

cdef tuple REASONS = (None, *CloseReason)


cdef Connection enter(Hub hub, Channel* channel):
    cdef Endpoint endpoint = <Endpoint>channel.endpoint
    cdef Connection conn = Connection.__new__(Connection, hub.wires[channel.lane])
    channel_retain(channel)
    conn.channel = channel
    conn.codec = endpoint.framing
    if not count_address(conn, 1):
        channel.stage = GONE
        close_connection(conn, OVERLOADED, True)
        fr_add64(&hub.refused, 1)
        hub.reporter.too_many_from(conn.peer)
        return None
    with cython.critical_section(hub):
        conn.channel.roster_index = len(hub.roster)
        hub.roster.append(conn)
    conn.id = fr_add64(&hub.opened, 1) + hub.ids_used_before
    channel.strand = <PyObject*>conn
    channel.stage = CONNECTING
    fr_store32(&endpoint.reports_drain, "on_drain" in endpoint.hooks)
    if endpoint.link is not None:
        endpoint.link.opened(conn)
    return conn


cdef bint count_address(Connection conn, int change) except -1:
    cdef Hub hub = conn.wire.hub
    if hub.per_address is None or (<Endpoint>conn.channel.endpoint).link is not None or not conn.peer:
        return True
    host = conn.peer[0]
    limit = hub.limits.max_connections_per_address
    with cython.critical_section(hub):
        total = hub.per_address.get(host, 0) + change
        if total > limit:
            return False
        hub.per_address[host] = total
        if total == 0:
            del hub.per_address[host]
    return True


cdef object wind_down(Connection conn):
    cdef Channel* channel = conn.channel
    cdef Hub hub = conn.wire.hub
    cdef int reason = fr_load8(&channel.reason)
    cdef Py_ssize_t unhandled = buffer_size(conn.pending)
    channel.stage = LEAVING
    fr_add64(&hub.closes[reason], 1)
    buffer_free(&conn.pending)
    unhandled += conn.wire.queue.discard_input(channel)
    hold_partial(conn, 0)
    count_address(conn, -1)
    drop_attachments(conn)
    if reason in (SLOW_CONSUMER, FRAME_TIMEOUT, OVERLOADED, TLS_ERROR) or (reason == SHUTDOWN and unhandled):
        error = (<Session>channel.session).error if channel.session != NULL else None
        hub.reporter.closed(conn, REASONS[reason], unhandled, error)
    if (<Endpoint>channel.endpoint).link is not None:
        (<Endpoint>channel.endpoint).link.closed()
    return REASONS[reason]


cdef int leave(Connection conn) except -1:
    cdef Hub hub = conn.wire.hub
    cdef Connection last
    conn.channel.stage = GONE
    conn.channel.strand = NULL
    with cython.critical_section(conn):
        _extras, conn.extras = conn.extras, None  # freed outside the section
    with cython.critical_section(hub):
        last = hub.roster.pop()
        if last is not conn:
            last.channel.roster_index = conn.channel.roster_index
            hub.roster[conn.channel.roster_index] = last
    return 0


cdef int hold_partial(Connection conn, Py_ssize_t size) except -1:
    cdef uint32_t held = <uint32_t>min(size, <Py_ssize_t>0x7FFFFFFF)
    cdef int64_t change = <int64_t>held - conn.channel.partial
    if change == 0:
        return 0
    cdef Hub hub = conn.wire.hub
    fr_store32(&conn.channel.partial, held)
    if fr_add64(&hub.partial_bytes, change) > hub.bounds.max_total_partial and change > 0:
        shed_largest_partials(hub)
    return 0


cdef int shed_largest_partials(Hub hub) except -1:
    cdef Connection conn
    with cython.critical_section(hub):
        roster = hub.roster[:]
    holders = [
        (fr_load32(&conn.channel.partial), conn.id, conn)
        for conn in roster
        if fr_load32(&conn.channel.partial) and not fr_load8(&conn.channel.reason)
    ]
    # Going well below the limit spreads the cost of this search over many arrivals.
    excess = sum([holder[0] for holder in holders]) - hub.bounds.max_total_partial // 8 * 7
    for size, _, conn in sorted(holders, reverse=True):
        if excess <= 0:
            break
        excess -= size
        close_connection(conn, OVERLOADED, False)
    return 0
