cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport Py_INCREF
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy

from fastreactor._core.channel cimport GREETING, channel_new, channel_release, stamp_of
from fastreactor._core.heap cimport heap_set
from fastreactor._core.intake cimport announce, say_hello
from fastreactor._core.mailbox cimport ADOPT, Token, mailbox_post
from fastreactor._core.session cimport Session
from fastreactor._core.table cimport CHANNEL, LISTENER, Slot, table_claim, table_next, table_vacate
from fastreactor._core.wire cimport ACCEPT_FAILED, TOO_MANY_CONNECTIONS
from fastreactor._poll.poller cimport READABLE
from fastreactor._poll.system cimport (
    fr_accept, fr_add64, fr_address, fr_close_with_reset, fr_load64, fr_local_address, fr_lock,
    fr_out_of_resources, fr_peer_address, fr_unlock, fr_would_block,
)

cdef enum:
    ACCEPTS_PER_TURN = 64
    TRICKLE = 16
    PAUSE_MS = 100
    MAX_FAILURES_IN_A_ROW = 16
    LONGEST_BACKLOG = 1 << 16


@cython.final
cdef class Acceptor:
    def __cinit__(self, Wire wire not None):
        cdef int lane
        self.wire = wire
        self.wires = list(wire.hub.wires)
        self.lane_count = len(self.wires)
        self.resume_at = INFINITY
        self.lanes = <PyObject**>malloc(self.lane_count * sizeof(PyObject*))
        if self.lanes == NULL:
            raise MemoryError
        for lane in range(self.lane_count):
            self.lanes[lane] = PyList_GET_ITEM(self.wires, lane)

    def __dealloc__(self):
        free(self.lanes)

    cdef int listen(self, int fd, Endpoint endpoint) except -1:
        self.wire.hub.endpoints.append(endpoint)
        fr_local_address(fd, &endpoint.address)
        cdef bytes host = endpoint.address.host[:endpoint.address.size]
        endpoint.is_wildcard = len(host) and not any(host)
        cdef Slot* slot = table_claim(self.wire.table, fd, LISTENER, <void*>endpoint)
        if slot == NULL:
            raise MemoryError
        endpoint.fd, endpoint.generation = fd, slot.generation
        if self.resume_at == INFINITY:
            error = self.wire.poller.watch(fd, slot.generation, 0, READABLE)
            if error:
                self.wire.tally(ACCEPT_FAILED, error)
                pause(self)
        return 0

    cdef void stop_listening(self) noexcept nogil:
        cdef int fd = 0
        cdef void* endpoint
        pause(self)
        while (endpoint := table_next(self.wire.table, LISTENER, &fd)) != NULL:
            accept_up_to(self, <Endpoint>endpoint, LONGEST_BACKLOG)
            table_vacate(self.wire.table, fd - 1)
        self.resume_at = INFINITY

    cdef void accept(self, Endpoint endpoint, bint is_alone) noexcept nogil:
        # Linux builds a socket even for an accept that finds nobody. While peers come singly, that is spared.
        if is_alone and self.trickle:
            self.trickle -= 1
            accept_up_to(self, endpoint, 1)
        else:
            self.trickle = TRICKLE if accept_up_to(self, endpoint, ACCEPTS_PER_TURN) == 1 else 0

    cdef void resume(self) noexcept nogil:
        self.resume_at = INFINITY
        if not watch_listeners(self.wire, 0, READABLE):
            pause(self)


cdef int accept_up_to(Acceptor acceptor, Endpoint endpoint, int most) noexcept nogil:
    cdef fr_address peer
    cdef int fd, accepted = 0, failures = 0
    while accepted < most:
        fd = fr_accept(endpoint.fd, &peer)
        if fd >= 0:
            accepted, failures = accepted + 1, 0
            admit(acceptor, endpoint, fd, &peer)
            continue
        if fr_would_block(-fd):
            break
        # Most errors are one client's, who gave up waiting. For the rest the listener stays
        # readable, and trying again at once would spin.
        failures += 1
        if fr_out_of_resources(-fd) or failures == MAX_FAILURES_IN_A_ROW:
            acceptor.wire.tally(ACCEPT_FAILED, -fd)
            pause(acceptor)
            break
    return accepted


cdef void pause(Acceptor acceptor) noexcept nogil:
    if acceptor.resume_at == INFINITY:
        watch_listeners(acceptor.wire, READABLE, 0)
    acceptor.resume_at = acceptor.wire.now + PAUSE_MS / 1000.0


cdef bint watch_listeners(Wire wire, int before, int after) noexcept nogil:
    cdef int fd = 0
    cdef bint worked = True
    cdef void* endpoint
    while (endpoint := table_next(wire.table, LISTENER, &fd)) != NULL:
        if wire.poller.watch(fd - 1, (<Endpoint>endpoint).generation, before, after):
            worked = False
    return worked


cdef void admit(Acceptor acceptor, Endpoint endpoint, int fd, fr_address* peer) noexcept nogil:
    cdef fr_address local = endpoint.address
    cdef Channel* channel = NULL
    if fr_load64(&acceptor.wire.hub.sockets) < acceptor.wire.bounds.max_connections:
        if endpoint.is_wildcard:
            fr_local_address(fd, &local)
        channel = channel_new(fd, peer, &local)
    if channel == NULL:
        refuse(acceptor.wire, fd)
        return
    channel.endpoint = <PyObject*>endpoint
    fr_add64(&acceptor.wire.hub.sockets, 1)

    cdef PyObject* wire = acceptor.lanes[acceptor.next_lane]
    acceptor.next_lane = (acceptor.next_lane + 1) % acceptor.lane_count
    if wire == <PyObject*>acceptor.wire or not deal(<Wire>wire, channel):
        adopt(acceptor.wire, channel)


cdef bint deal(Wire wire, Channel* channel) noexcept nogil:
    fr_lock(&wire.mailbox.lock)
    cdef char* content = mailbox_post(&wire.mailbox, ADOPT, Token(0, 0), sizeof(Channel*))
    if content != NULL:
        memcpy(content, &channel, sizeof(Channel*))
    fr_unlock(&wire.mailbox.lock)
    wire.bell.ring()
    return content != NULL


cdef void refuse(Wire wire, int fd) noexcept nogil:
    fr_close_with_reset(fd)
    fr_add64(&wire.hub.refused, 1)
    wire.tally(TOO_MANY_CONNECTIONS, 0)


cdef int adopt_link(Wire wire, int fd, Endpoint endpoint) except -1:
    cdef fr_address peer, local
    cdef Channel* channel = NULL
    wire.hub.link_endpoints.add(endpoint)
    cdef int failure = fr_peer_address(fd, &peer) or fr_local_address(fd, &local)
    if failure == 0:
        channel = channel_new(fd, &peer, &local)
    if channel == NULL:
        fr_close_with_reset(fd)
        raise ConnectionResetError("reset just after connecting") if failure else MemoryError
    channel.endpoint = <PyObject*>endpoint
    fr_add64(&wire.hub.sockets, 1)
    if not enrol(wire, channel):
        abandon(wire, channel)
        raise MemoryError
    return 0


cdef void adopt(Wire wire, Channel* channel) noexcept nogil:
    if not enrol(wire, channel):
        abandon(wire, channel)


cdef void abandon(Wire wire, Channel* channel) noexcept nogil:
    table_vacate(wire.table, channel.fd)
    refuse(wire, channel.fd)
    fr_add64(&wire.hub.sockets, -1)
    channel_release(channel)


cdef bint enrol(Wire wire, Channel* channel) noexcept nogil:
    cdef Slot* slot = table_claim(wire.table, channel.fd, CHANNEL, channel)
    cdef bint greets = (<Endpoint>channel.endpoint).has_greeting
    cdef bint is_link = (<Endpoint>channel.endpoint).link is not None
    if slot == NULL or not reserve_dirty_room(wire):
        return False
    if (greets or is_link) and not start_session(channel):
        return False
    if not heap_set(&wire.reviews, &channel.place, wire.now):
        return False
    channel.generation = slot.generation
    channel.lane = wire.lane
    channel.phase = GREETING
    channel.idle_ms = (<Endpoint>channel.endpoint).idle_ms
    channel.heard_at = channel.marked_at = channel.progressed_at = stamp_of(wire.now)
    wire.mark_dirty(channel)  # which registers it with the poller
    if not greets:
        announce(wire, channel)
    elif is_link:
        say_hello(wire, channel)
    return True


cdef bint reserve_dirty_room(Wire wire) noexcept nogil:
    if wire.reviews.count < wire.dirty_capacity:
        return True
    cdef uint32_t capacity = max(64, 2 * wire.dirty_capacity)
    cdef Channel** dirty = <Channel**>realloc(wire.dirty, capacity * sizeof(Channel*))
    if dirty == NULL:
        return False
    wire.dirty, wire.dirty_capacity = dirty, capacity
    return True


cdef bint start_session(Channel* channel) noexcept with gil:
    session = Session(<Endpoint>channel.endpoint)
    Py_INCREF(session)
    channel.session = <PyObject*>session
    return True
