from collections import deque

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY

from fastreactor._core.acceptor cimport adopt_link
from fastreactor._core.bell cimport Bell
from fastreactor._core.buffer cimport buffer_free
from fastreactor._core.channel cimport BLOCKED, GREETING, LOCAL, SHUTDOWN, Channel
from fastreactor._core.deadlines cimport review_due
from fastreactor._core.heap cimport heap_earliest
from fastreactor._core.hub cimport Endpoint
from fastreactor._core.intake cimport arena_free, arena_is_full, arena_reset, cut_off, read_channel
from fastreactor._core.lull cimport BURST_BYTES, end_lull, is_lull
from fastreactor._core.mailbox cimport mailbox_free_if_empty
from fastreactor._core.outbox cimport pool_free_spares, pool_release_spent
from fastreactor._core.output cimport flush_dirty, give_up
from fastreactor._core.sending cimport collect_mail
from fastreactor._core.table cimport BELL, CHANNEL, LISTENER, WATCH, Slot, table_claim, table_find
from fastreactor._core.wire cimport MISHAP_COUNT, Tally
from fastreactor._poll.poller cimport READABLE, WRITABLE, Event, Poller
from fastreactor._poll.system cimport (
    fr_close, fr_exchange32, fr_load32, fr_load64, fr_lock, fr_mutex_init, fr_now, fr_raise, fr_sleep,
    fr_store64, fr_thread_id, fr_trim_heap, fr_unlock,
)

cdef enum:
    WIDE_FLUSH = 64

cdef double NAP = 0.001
cdef double HOLD_PER_WRITE = 1e-6
cdef double LONGEST_HOLD = 0.002
cdef double REPORT_PERIOD = 1.0
cdef double LAG_WINDOW = 5.0


@cython.final
cdef class Loop:
    """Unless a method says otherwise, it is for the loop's own thread."""

    def __cinit__(self, Wire wire not None, Poller poller not None, Runner runner, double busy_poll=0):
        self.wire = wire
        self.runner = runner
        self.busy_poll = busy_poll
        self.flush_by = INFINITY
        self.errands = deque()
        self.acceptor = Acceptor(wire)
        self.watches = Watches(wire)
        wire.poller = poller
        wire.runs_strands = runner is not None
        if runner is None:
            wire.bell = Bell()

    def __dealloc__(self):
        arena_free(&self.arena)
        buffer_free(&self.spare_letters)

    def open(self):
        """Any thread, before the first turn. Call `close` afterwards even if this fails."""
        self.wire.bell.open()
        cdef Slot* slot = table_claim(self.wire.table, self.wire.bell.read_fd, BELL, NULL)
        if slot == NULL:
            raise MemoryError
        if error := self.wire.poller.watch(self.wire.bell.read_fd, slot.generation, 0, READABLE):
            fr_raise(error)

    def fileno(self):
        return self.wire.poller.fileno()

    def run(self, double seconds=INFINITY):
        """Take turns until interrupted, or until that time has passed."""
        cdef double end = fr_now() + seconds
        while not self.is_closed:
            with nogil:
                while True:
                    gather(self, self.wire, min(settle(self, self.wire), end))
                    if needs_python(self, self.wire) or self.wire.now >= end:
                        break
            handle(self)
            if fr_load32(&self.interrupted) or self.wire.now >= end:
                break
        fr_exchange32(&self.interrupted, False)

    def turn(self):
        """Take one turn inside another event loop. Returns how long to wait for `fileno()`."""
        cdef double due
        self.wire.parked = False
        fr_store64(&self.wire.owner, 0)
        self.wire.bell.wake_up()
        with nogil:
            gather(self, self.wire, -INFINITY)
        handle(self)
        if self.is_closed:
            return INFINITY
        with nogil:
            due = settle(self, self.wire)
        self.wire.parked = True
        fr_store64(&self.wire.owner, <int64_t>fr_thread_id())
        due -= fr_now()
        return due if due > 0 and self.wire.bell.lie_down(False) else 0.0

    def interrupt(self):
        """Any thread, and signal handlers: make `run` return."""
        fr_exchange32(&self.interrupted, True)
        self.wire.bell.ring()

    def submit(self, errand):
        """Any thread: have the loop call `errand()`."""
        self.errands.append(errand)
        fr_exchange32(&self.has_errands, True)
        self.wire.bell.ring()

    def lag(self):
        """Any thread: the longest recent turn, in seconds."""
        is_recent = fr_now() - fr_load64(&self.lag_at_ms) / 1e3 < LAG_WINDOW
        return fr_load64(&self.lag_us) / 1e6 if is_recent else 0.0

    def watch(self, int fd, bint writing, callback, tuple args):
        return self.watches.set(fd, WRITABLE if writing else READABLE, callback, args)

    def run_errands(self):
        run_errands(self)

    # Errands.

    def listen(self, int fd, Endpoint endpoint not None):
        self.acceptor.listen(fd, endpoint)

    def adopt(self, int fd, Endpoint endpoint not None):
        adopt_link(self.wire, fd, endpoint)

    def drop_handshake(self, int fd, Endpoint endpoint not None):
        """Give up on a link's handshake ahead of its deadline."""
        cdef Channel* channel = self.wire.next_channel(&fd)
        # The descriptor may have a new owner by now, but each attempt has an endpoint of its own.
        if channel != NULL and <Endpoint>channel.endpoint is endpoint and channel.phase == GREETING:
            self.wire.close(channel, LOCAL, True)

    def stop_listening(self):
        self.acceptor.stop_listening()

    def cut_off(self, bint links):
        """Read no more than has already arrived, from accepted connections or from links."""
        cdef int fd = 0
        cdef Channel* channel
        collect_mail(self.wire, &self.spare_letters)  # which may hold newly accepted ones
        self.wire.stopping = True
        while (channel := self.wire.next_channel(&fd)) != NULL:
            if links or (<Endpoint>channel.endpoint).link is None:
                cut_off(self.wire, channel)

    def close_all(self, bint at_once):
        cdef int fd = 0
        cdef Channel* channel
        while (channel := self.wire.next_channel(&fd)) != NULL:
            if at_once:
                give_up(self.wire, channel)
            else:
                self.wire.close(channel, SHUTDOWN, False)

    def close(self):
        """Release everything, dropping whatever connections remain."""
        if self.is_closed:
            return
        self.is_closed = True
        cdef Wire wire = self.wire
        wire.parked = False
        fr_store64(&wire.owner, 0)
        try:
            run_errands(self)
        finally:
            fr_lock(&wire.mailbox.lock)
            wire.mailbox.shut = True
            fr_unlock(&wire.mailbox.lock)
            arena_reset(wire, &self.arena)
            collect_mail(wire, &self.spare_letters)
            self.close_all(True)
            flush_dirty(wire, True)
            tidy(self, wire)
            wire.bell.close()
            wire.poller.close()
            self.watches.by_fd.clear()
            report_mishaps(self)

    def disown(self):
        """In a forked child: let go of the parent's descriptors without disturbing them."""
        cdef int fd = 0
        cdef Wire wire = self.wire
        # Other threads may have held these, and they did not come along.
        fr_mutex_init(&wire.mailbox.lock)
        fr_mutex_init(&wire.queue.lock)
        if self.is_closed:
            return
        self.is_closed = wire.mailbox.shut = True
        wire.owner = 0
        while wire.next_channel(&fd) != NULL:
            fr_close(fd - 1)
        wire.bell.close(True)
        wire.queue.bell.close(True)
        wire.poller.close()


cdef double settle(Loop loop, Wire wire) noexcept nogil:
    """Returns when the next turn is due, at the latest."""
    wire.bell.wake_up()
    wire.now = fr_now()
    measure_lag(loop, wire.now)
    cdef int reads = loop.arena.reads
    arena_reset(wire, &loop.arena)
    collect_mail(wire, &loop.spare_letters)
    if holds_flush(loop, wire, reads):
        return -INFINITY
    flush_dirty(wire, True)
    if heap_earliest(&wire.reviews) <= wire.now:
        review_due(wire)  # only now, or output that was yet to be tried would pass for backed up
        flush_dirty(wire, True)
    wire.hand_over()
    if loop.acceptor.resume_at <= wire.now:
        loop.acceptor.resume()
    tidy_in_a_lull(loop, wire)

    if loop.next_event < loop.event_count or fr_load32(&loop.has_errands) or fr_load32(&loop.interrupted):
        return -INFINITY
    cdef double due = min(heap_earliest(&wire.reviews), loop.acceptor.resume_at)
    if loop.lull.check_at:
        due = min(due, loop.lull.check_at)
    if wire.has_mishaps:
        due = min(due, loop.report_at)
    return min(due, wire.queue.next_due()) if wire.runs_strands else due


cdef inline bint holds_flush(Loop loop, Wire wire, int reads) noexcept nogil:
    # A write to each member of a large group costs far more than another look for input. So while
    # messages keep coming they share one flush, for a small part of the time that it will take.
    if reads == 0 or wire.dirty_count < <uint32_t>(WIDE_FLUSH + 2 * reads) or wire.now >= loop.flush_by:
        loop.flush_by = INFINITY
        return False
    loop.flush_by = min(loop.flush_by, wire.now + min(wire.dirty_count * HOLD_PER_WRITE, LONGEST_HOLD))
    return True


cdef void gather(Loop loop, Wire wire, double due) noexcept nogil:
    if loop.next_event == loop.event_count:
        if wire.is_starved:
            wire.is_starved = False
            fr_sleep(NAP)
        poll(loop, wire, due)
    wire.now = loop.woke_at = fr_now()
    loop.first_event = loop.next_event
    while loop.next_event < loop.event_count and not arena_is_full(&loop.arena):
        gather_event(loop, wire, &wire.poller.events[loop.next_event])
        loop.next_event += 1
    loop.gave_work = loop.gave_work or wire.handed_over
    wire.hand_over()


cdef inline void poll(Loop loop, Wire wire, double due) noexcept nogil:
    cdef double now = fr_now()
    cdef double wait = due - now
    # Replies to the work just handed over come one by one. Napping lets them gather into few writes.
    cdef bint nap = loop.gave_work and not wire.runs_strands and wire.queue.is_busy()
    if wait <= 0 or now < loop.spin_until or not wire.bell.lie_down(nap):
        loop.event_count = wire.poller.wait(0)
    else:
        loop.gave_work = False
        loop.event_count = wire.poller.wait(min(wait, NAP) if nap else wait if wait < INFINITY else -1)
        loop.was_signalled = loop.event_count == 0 and wire.runs_strands
        wire.bell.wake_up()
    loop.next_event = 0
    if loop.event_count < 0:
        loop.poll_error, loop.event_count = -loop.event_count, 0
    elif loop.event_count and loop.busy_poll:
        loop.spin_until = fr_now() + loop.busy_poll


cdef inline void gather_event(Loop loop, Wire wire, Event* event) noexcept nogil:
    cdef Slot* slot = table_find(wire.table, event.fd, event.generation)
    cdef Channel* channel
    if slot == NULL:
        return
    if slot.kind == CHANNEL:
        channel = <Channel*>slot.occupant
        if event.ready & channel.interest & WRITABLE:
            channel.notes &= ~BLOCKED
            wire.mark_dirty(channel)
        if event.ready & channel.interest & READABLE:
            read_channel(wire, &loop.arena, channel)
    elif slot.kind == LISTENER:
        loop.acceptor.accept(<Endpoint>slot.occupant, loop.event_count == 1)
    elif slot.kind == WATCH:
        loop.has_watch_events = True
    else:
        wire.bell.silence()


cdef inline bint needs_python(Loop loop, Wire wire) noexcept nogil:
    return (
        (wire.runs_strands and wire.queue.next_due() <= wire.now)
        or loop.has_watch_events or loop.was_signalled or loop.poll_error
        or fr_load32(&loop.has_errands) or fr_load32(&loop.interrupted)
        or (wire.has_mishaps and loop.report_at <= wire.now)
    )


cdef int handle(Loop loop) except -1:
    cdef Wire wire = loop.wire
    cdef int index, error = loop.poll_error
    loop.was_signalled = loop.poll_error = 0
    pool_release_spent(&wire.pool)
    if error:
        fr_raise(error)
    if loop.has_watch_events:
        loop.has_watch_events = False
        PyErr_CheckSignals()  # or a signal handler's exception would be blamed on a watch
        for index in range(loop.first_event, loop.next_event):
            if not loop.is_closed:
                loop.watches.fire(&wire.poller.events[index])
    if wire.runs_strands and not loop.is_closed:
        fr_store64(&wire.owner, <int64_t>fr_thread_id())
        try:
            loop.runner.run_ready()
        finally:
            fr_store64(&wire.owner, 0)
    if fr_load32(&loop.has_errands) and not loop.is_closed:
        run_errands(loop)
    if wire.has_mishaps and loop.report_at <= wire.now:
        report_mishaps(loop)
    return PyErr_CheckSignals()


cdef int run_errands(Loop loop) except -1:
    fr_exchange32(&loop.has_errands, False)
    while loop.errands:
        loop.wire.now = fr_now()
        loop.errands.popleft()()
    return 0


cdef int report_mishaps(Loop loop) except -1:
    cdef Tally tally
    cdef int mishap
    loop.wire.has_mishaps = False
    loop.report_at = loop.wire.now + REPORT_PERIOD
    for mishap in range(<int>MISHAP_COUNT):
        tally, loop.wire.mishaps[mishap] = loop.wire.mishaps[mishap], Tally(0, 0)
        if tally.count:
            loop.wire.hub.reporter.mishap(mishap, tally.count, tally.detail)
    return 0


cdef inline void measure_lag(Loop loop, double now) noexcept nogil:
    cdef int64_t lag_us = <int64_t>((now - loop.woke_at) * 1e6) if loop.woke_at else 0
    if lag_us >= loop.lag_us or now - loop.lag_at_ms / 1e3 >= LAG_WINDOW:
        fr_store64(&loop.lag_us, lag_us)
        fr_store64(&loop.lag_at_ms, <int64_t>(now * 1e3))


cdef inline void tidy_in_a_lull(Loop loop, Wire wire) noexcept nogil:
    cdef int64_t moved = wire.bytes_in + wire.bytes_out
    cdef int64_t spare = BURST_BYTES if wire.pool.spent != NULL else wire.pool.spare_bytes
    if is_lull(&loop.lull, wire.now, moved, spare):
        tidy(loop, wire)
        fr_trim_heap()
        end_lull(&loop.lull, wire.now, fr_now(), moved)


cdef void tidy(Loop loop, Wire wire) noexcept nogil:
    """Give back the memory that a burst left behind."""
    arena_free(&loop.arena)
    pool_free_spares(&wire.pool)
    if wire.pool.spent != NULL:
        with gil:
            pool_release_spent(&wire.pool)
    buffer_free(&loop.spare_letters)
    mailbox_free_if_empty(&wire.mailbox)
