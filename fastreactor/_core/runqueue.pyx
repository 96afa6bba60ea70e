cimport cython
from libc.math cimport INFINITY

from fastreactor._core.buffer cimport buffer_append, buffer_free, buffer_keep, buffer_size
from fastreactor._core.channel cimport channel_release, channel_retain, stamp_of
from fastreactor._core.heap cimport heap_earliest, heap_free
from fastreactor._poll.system cimport (
    fr_load64, fr_lock, fr_mutex_init, fr_now, fr_store8, fr_store32, fr_store64, fr_unlock,
)


cdef inline void bump(int64_t* counter, int64_t change) noexcept nogil:
    fr_store64(counter, counter[0] + change)


cdef inline void push(RunQueue queue, Channel* channel) noexcept nogil:
    fr_store8(&channel.run_state, QUEUED)
    channel.next_ready = NULL
    if queue.head == NULL:
        queue.head = channel
    else:
        queue.tail.next_ready = channel
    queue.tail = channel
    bump(&queue.length, 1)


cdef inline void schedule_locked(RunQueue queue, Channel* channel) noexcept nogil:
    if channel.run_state == RESTING:
        channel_retain(channel)
        push(queue, channel)
    elif channel.run_state == RUNNING:
        fr_store8(&channel.run_state, RUN_AGAIN)


@cython.final
cdef class RunQueue:
    def __cinit__(self):
        fr_mutex_init(&self.lock)
        self.bell = Bell()

    def __dealloc__(self):
        cdef Channel* channel
        while self.head != NULL:
            channel, self.head = self.head, self.head.next_ready
            channel_release(channel)
        heap_free(&self.timers)

    def counters(self):
        return {"queue_depth": fr_load64(&self.length), "queue_bytes": fr_load64(&self.input_bytes)}

    def count_unsettled(self):
        return fr_load64(&self.unsettled)

    cdef void schedule(self, Channel* channel) noexcept nogil:
        fr_lock(&self.lock)
        schedule_locked(self, channel)
        fr_unlock(&self.lock)

    cdef bint deliver(self, Channel* channel, Buffer* bytes, bint lend) noexcept nogil:
        cdef bint delivered = True
        fr_lock(&self.lock)
        if lend and channel.inbox == NULL:
            channel.inbox = bytes
        else:
            delivered = buffer_append(&channel.inbox, bytes.start, buffer_size(bytes))
        if delivered:
            bump(&self.input_bytes, buffer_size(bytes))
            fr_store8(&channel.handling, True)
            schedule_locked(self, channel)
        fr_unlock(&self.lock)
        return delivered

    cdef bint end_loan(self, Channel* channel) noexcept nogil:
        # Loans happen only where the loop's own thread runs the strands, so peeking is safe.
        if channel.inbox == NULL or channel.inbox.limit != NULL:
            return True
        fr_lock(&self.lock)
        cdef bint kept = buffer_keep(&channel.inbox)
        if not kept:
            bump(&self.input_bytes, -buffer_size(channel.inbox))
            channel.inbox = NULL
        fr_unlock(&self.lock)
        return kept

    cdef void end_input(self, Channel* channel, Reason reason) noexcept nogil:
        fr_lock(&self.lock)
        fr_store8(&channel.input_end, reason)
        schedule_locked(self, channel)
        fr_unlock(&self.lock)

    cdef bint throttle(self, Channel* channel, int64_t high_water, int64_t max_queue) noexcept nogil:
        fr_lock(&self.lock)
        cdef Py_ssize_t waiting = buffer_size(channel.inbox)
        cdef bint full = waiting >= high_water or (waiting > 0 and self.input_bytes >= max_queue)
        fr_store8(&channel.throttled, full)
        fr_unlock(&self.lock)
        return full

    cdef void set_unsettled(self, Channel* channel, bint unsettled) noexcept nogil:
        fr_lock(&self.lock)
        bump(&self.unsettled, unsettled - channel.unsettled)
        fr_store8(&channel.unsettled, unsettled)
        fr_unlock(&self.lock)

    cdef Channel* take(self) noexcept nogil:
        fr_lock(&self.lock)
        cdef Channel* channel = self.head
        if channel != NULL:
            self.head = channel.next_ready
            fr_store8(&channel.run_state, RUNNING)
            bump(&self.running, 1)
            bump(&self.length, -1)
        fr_unlock(&self.lock)
        return channel

    cdef void finish(self, Channel* channel) noexcept nogil:
        fr_lock(&self.lock)
        cdef bint again = channel.run_state == RUN_AGAIN
        if again:
            push(self, channel)
        else:
            fr_store8(&channel.run_state, RESTING)
        bump(&self.running, -1)
        fr_unlock(&self.lock)
        if again:
            self.bell.ring()
        else:
            channel_release(channel)

    cdef Intake take_input(self, Channel* channel, Buffer** taken) noexcept nogil:
        cdef Intake intake
        fr_lock(&self.lock)
        taken[0], channel.inbox = channel.inbox, NULL
        intake = Intake(taken[0] != NULL, channel.throttled, channel.input_end)
        bump(&self.input_bytes, -buffer_size(taken[0]))
        fr_store8(&channel.throttled, False)
        if channel.handling and not intake.got_bytes:
            # The time that handlers took is not the peer's idleness.
            fr_store32(&channel.heard_at, stamp_of(fr_now()))
            fr_store8(&channel.handling, False)
        fr_unlock(&self.lock)
        return intake

    cdef Py_ssize_t discard_input(self, Channel* channel) noexcept nogil:
        cdef Buffer* taken
        self.take_input(channel, &taken)
        cdef Py_ssize_t size = buffer_size(taken)
        buffer_free(&taken)
        return size

    cdef double next_due(self) noexcept nogil:
        fr_lock(&self.lock)
        cdef double due = -INFINITY if self.head != NULL else heap_earliest(&self.timers)
        fr_unlock(&self.lock)
        return due

    cdef bint is_busy(self) noexcept nogil:
        return fr_load64(&self.length) + fr_load64(&self.running) > 0
