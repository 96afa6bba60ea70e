cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport INFINITY, floor

from fastreactor._core.heap cimport heap_earliest, heap_remove, heap_set
from fastreactor._poll.system cimport fr_lock, fr_now, fr_unlock

cdef enum:
    POSTS_PER_TURN = 1024


@cython.final
cdef class Timer(Attachment):
    """A call that is yet to be made."""

    def __cinit__(self, Strand strand not None, function, tuple args not None):
        if not callable(function):
            raise TypeError(f"a timer needs something to call, not {function!r}")
        self.strand = strand
        self.call = (function, args)
        self.ticket.timer = <PyObject*>self

    def cancel(self):
        """Prevent any further call. Safe from any thread, and more than once."""
        self.drop(self.strand)

    @property
    def cancelled(self):
        return self.is_cancelled

    cdef int drop(self, Strand strand) except -1:
        cdef RunQueue queue = self.strand.wire.queue
        fr_lock(&queue.lock)
        cdef bint was_waiting = self.ticket.place != 0
        self.is_cancelled = True
        heap_remove(&queue.timers, &self.ticket.place)
        fr_unlock(&queue.lock)
        if was_waiting:
            Py_DECREF(self)
        return forget(self)

    cdef tuple begin(self):
        with cython.critical_section(self):
            call = self.call
        if self.interval == 0:
            forget(self)
        return call

    cdef int end(self) except -1:
        if self.interval:
            # On the original grid, so that the rate does not drift; missed ticks are skipped.
            self.when += self.interval * (max(0.0, floor((fr_now() - self.when) / self.interval)) + 1)
            arm(self)
        return 0


cdef int forget(Timer timer) except -1:
    with cython.critical_section(timer):
        call, timer.call = timer.call, None
    if timer.is_attached and call is not None:
        timer.strand.detach(timer)
    return 0


cdef int arm(Timer timer) except -1:
    cdef RunQueue queue = timer.strand.wire.queue
    Py_INCREF(timer)
    fr_lock(&queue.lock)
    cdef bint wanted = not (timer.is_cancelled or queue.timers_ended)
    cdef bint armed = wanted and heap_set(&queue.timers, &timer.ticket.place, timer.when)
    cdef bint is_earliest = timer.ticket.place == 1
    fr_unlock(&queue.lock)
    if is_earliest:
        queue.bell.ring()
    if not armed:
        Py_DECREF(timer)
        if wanted:
            raise MemoryError
    return 0


cdef double distinct_now(RunQueue queue) noexcept:
    # No two readings are equal, so timers with one delay fire in the order they were set.
    cdef double now = fr_now()
    fr_lock(&queue.lock)
    now = queue.last_reading = max(now, queue.last_reading + 1e-8)
    fr_unlock(&queue.lock)
    return now


cdef Timer start_timer(Strand strand, object delay, object function, tuple args, bint repeat, bint attach):
    if not isinstance(delay, (int, float)):
        raise TypeError(f"a timer's delay must be a number of seconds, not {delay!r}")
    cdef double seconds = delay
    if seconds != seconds or (repeat and not 0 < seconds < INFINITY):
        raise ValueError(f"a timer's {'interval' if repeat else 'delay'} cannot be {delay!r} seconds")
    cdef Timer timer = Timer.__new__(Timer, strand, function, args)
    timer.when = distinct_now(strand.wire.queue) + max(seconds, 0.0)
    timer.interval = seconds if repeat else 0
    timer.is_attached = attach
    if not attach or strand.attach(timer):
        arm(timer)
    return timer


cdef Timer take_due(RunQueue queue, double now):
    cdef Ticket* ticket = NULL
    fr_lock(&queue.lock)
    if queue.timers.count and heap_earliest(&queue.timers) <= now:
        ticket = <Ticket*>queue.timers.entries[1].place
        heap_remove(&queue.timers, &ticket.place)
    fr_unlock(&queue.lock)
    if ticket == NULL:
        return None
    timer = <Timer>ticket.timer
    Py_DECREF(timer)
    return timer


cdef int post_due_timers(RunQueue queue) except -1:
    cdef double now = fr_now()
    cdef Timer timer
    # One thread at a time, or two could post a strand's timers out of order.
    with cython.critical_section(queue):
        for _ in range(POSTS_PER_TURN):
            timer = take_due(queue, now)
            if timer is None:
                break
            timer.strand.post(timer, False)
    return 0


def call_later(Strand strand not None, delay, function, tuple args, bint repeat):
    return start_timer(strand, delay, function, args, repeat, False)


def call_soon(Strand strand not None, function, tuple args, bint first=False):
    timer = Timer.__new__(Timer, strand, function, args)
    strand.post(timer, first)
    return timer


def end_timers(RunQueue queue not None):
    """Cancel every timer that is not yet due, and any that is set from now on."""
    fr_lock(&queue.lock)
    queue.timers_ended = True
    fr_unlock(&queue.lock)
    while (timer := take_due(queue, INFINITY)) is not None:
        timer.cancel()
