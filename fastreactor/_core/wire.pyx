cimport cython
from libc.stdlib cimport free

from fastreactor._core.buffer cimport buffer_free
from fastreactor._core.channel cimport ABORT, ANNOUNCED, BROKEN, NOT_CLOSED, RETIRED, WAKE_WAITERS
from fastreactor._core.heap cimport heap_free, heap_set
from fastreactor._core.mailbox cimport LOOK, mailbox_post
from fastreactor._core.outbox cimport pool_free_spares
from fastreactor._core.table cimport CHANNEL, Slot, table_find, table_next
from fastreactor._poll.system cimport fr_lock, fr_mutex_init, fr_store8, fr_thread_id, fr_unlock


@cython.final
cdef class Wire:
    def __cinit__(self, Hub hub not None, RunQueue queue not None):
        fr_mutex_init(&self.mailbox.lock)
        self.hub = hub
        self.bounds = hub.bounds
        self.queue = queue
        self.bell = queue.bell
        self.table = Table()
        self.waiters = {}
        self.lane = len(hub.wires)
        hub.wires.append(self)

    def __dealloc__(self):
        buffer_free(&self.mailbox.letters)
        pool_free_spares(&self.pool)
        heap_free(&self.reviews)
        free(self.dirty)

    def counters(self):
        return {
            "bytes_in": fr_load64(&self.bytes_in),
            "bytes_out": fr_load64(&self.bytes_out),
            "messages_out": fr_load64(&self.messages_out) + fr_load64(&self.mailbox.messages),
            "output_bytes": fr_load64(&self.pool.held),
        }

    def count_progress(self):
        return fr_load64(&self.progress)

    cdef bint set_closed(self, Channel* channel, Reason reason, bint abort) noexcept nogil:
        fr_lock(&self.mailbox.lock)
        cdef bint first = channel.reason == NOT_CLOSED
        if first:
            fr_store8(&channel.reason, reason)
            fr_store8(&channel.refusing, True)
        if abort:
            fr_store8(&channel.wishes, channel.wishes | ABORT)
        fr_unlock(&self.mailbox.lock)
        return first

    cdef void ask(self, Channel* channel, uint8_t wishes) noexcept nogil:
        cdef bint is_owner = fr_load64(&self.owner) == <int64_t>fr_thread_id()
        fr_lock(&self.mailbox.lock)
        fr_store8(&channel.wishes, channel.wishes | wishes)
        if not is_owner and mailbox_post(&self.mailbox, LOOK, token_of(channel), 0) == NULL:
            self.mailbox.missed_a_look = True
        fr_unlock(&self.mailbox.lock)
        if is_owner:
            self.mark_dirty(channel)
        elif wishes & WAKE_WAITERS:
            self.bell.ring()
        else:
            self.bell.nudge()

    cdef Channel* find(self, Token token) noexcept nogil:
        cdef Slot* slot = table_find(self.table, token.fd, token.generation)
        return <Channel*>slot.occupant if slot != NULL else NULL

    cdef Channel* next_channel(self, int* fd) noexcept nogil:
        return <Channel*>table_next(self.table, CHANNEL, fd)

    cdef void mark_dirty(self, Channel* channel) noexcept nogil:
        if channel.dirty or channel.phase == RETIRED:
            return
        channel.dirty = True
        self.dirty[self.dirty_count] = channel
        self.dirty_count += 1
        if self.parked:
            self.bell.ring()

    cdef void schedule(self, Channel* channel) noexcept nogil:
        if channel.notes & ANNOUNCED:
            self.queue.schedule(channel)
            self.handed_over = True

    cdef void hand_over(self) noexcept nogil:
        if self.handed_over:
            self.handed_over = False
            self.queue.bell.ring()

    cdef void set_broken(self, Channel* channel) noexcept nogil:
        channel.notes |= BROKEN
        fr_lock(&self.mailbox.lock)
        fr_store8(&channel.refusing, True)
        fr_unlock(&self.mailbox.lock)

    cdef void close(self, Channel* channel, Reason reason, bint abort) noexcept nogil:
        if self.set_closed(channel, reason, abort):
            self.schedule(channel)
        self.mark_dirty(channel)

    cdef void review_by(self, Channel* channel, double when) noexcept nogil:
        if when < self.reviews.entries[channel.place].when:
            heap_set(&self.reviews, &channel.place, when)

    cdef void tally(self, Mishap mishap, int64_t detail) noexcept nogil:
        cdef Tally* tally = &self.mishaps[<int>mishap]
        tally.count += 1
        tally.detail = detail if mishap == ACCEPT_FAILED else tally.detail + detail
        self.has_mishaps = True
