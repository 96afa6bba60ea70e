cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport INFINITY, floor

from fastreactor._core.heap cimport heap_earliest, heap_remove, heap_set
from fastreactor._core.jobs cimport post_job, reclaim_job
from fastreactor._core.strand cimport attach, detach
from fastreactor._cpython cimport PyMethodDef, install_method
from fastreactor._poll.system cimport fr_lock, fr_now, fr_unlock

cdef enum:
    POSTS_PER_TURN = 1024


@cython.final
cdef class Timer(Job):
    """A call that is yet to be made."""

    def __init__(self):
        raise TypeError("a Timer comes from call_soon, call_later or call_every")

    def cancel(self):
        """Prevent any further call. Safe from any thread, and more than once."""
        if self.strand is not None:
            self.drop(self.strand)
        with cython.critical_section(self):
            deputy = self.deputy
        if deputy is not None:
            deputy.cancel()

    @property
    def cancelled(self):
        return self.is_cancelled

    @property
    def _function(self):
        with cython.critical_section(self):
            return self.function

    def _begin(self, Strand strand not None):
        """Start one from a journal, as a run begins. Returns whether the next run should do so too."""
        with cython.critical_section(self):
            function, args = self.function, self.args
        if function is None or self.when == 0:
            return False
        if self.interval == 0:
            arm(self)
            return False
        deputy = start_timer(strand, self.interval, function, args, True, False)
        with cython.critical_section(self):
            _previous, self.deputy = self.deputy, deputy
            function = self.function
        if function is None:  # cancelled meanwhile
            deputy.cancel()
        return True

    cdef int drop(self, Strand strand) except -1:
        cdef RunQueue queue = self.strand.wire.queue
        fr_lock(&queue.lock)
        cdef bint was_waiting = self.ticket.place != 0
        self.is_cancelled, self.is_plain = True, False
        heap_remove(&queue.timers, &self.ticket.place)
        fr_unlock(&queue.lock)
        if was_waiting:
            Py_DECREF(self)
        return forget(self)

    cdef object run(self):
        with cython.critical_section(self):
            function, args = self.function, self.args
        if self.interval == 0:
            forget(self)
        return None if function is None else function(*args)

    cdef int end(self) except -1:
        if self.interval:
            # On the original grid, so that the rate does not drift; missed ticks are skipped.
            self.when += self.interval * (max(0.0, floor((fr_now() - self.when) / self.interval)) + 1)
            arm(self)
        return 0


cdef class Scheduler:
    """Timers that may be set from any thread, and run one at a time. An exception is logged."""

    def __init__(self):
        # Starting afresh would leave a running loop with nothing that could stop it.
        if self.strand is not None:
            raise TypeError(f"this {type(self).__name__} is already initialised; make a new one")

    def __reduce__(self):
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; make a new one")

    def _schedule_on(self, Strand strand not None, list journal=None):
        """With a `journal`, timers wait there for `_begin`: the collector cannot see into the heap."""
        with cython.critical_section(self):
            _previous = self.strand, self.journal
            self.strand, self.journal = strand, journal

    def call_later(self, delay, function, /, *args):
        """Call `function(*args)` once, no sooner than `delay` seconds from now."""
        return arm_or_note(self, delayed_timer(strand_of(self), delay, function, args, False))

    def call_every(self, interval, function, /, *args):
        """Call `function(*args)` at a fixed rate, skipping ticks that it has missed."""
        return arm_or_note(self, delayed_timer(strand_of(self), interval, function, args, True))


cdef object call_soon_method(Scheduler scheduler, PyObject** values, Py_ssize_t count, PyObject* names):
    if count == 0 or (names != NULL and <tuple>names):
        raise TypeError("call_soon() takes a function and its arguments, all by position")
    cdef Py_ssize_t index
    cdef tuple args = PyTuple_New(count - 1)
    for index in range(1, count):
        Py_INCREF(<object>values[index])
        PyTuple_SET_ITEM(args, index - 1, <object>values[index])
    return arm_or_note(scheduler, call_soon(strand_of(scheduler), <object>values[0], args))


cdef PyMethodDef call_soon_definition
install_method(
    Scheduler, &call_soon_definition, b"call_soon", <void*>call_soon_method,
    b"call_soon($self, function, /, *args)\n--\n\n"
    b"Call `function(*args)` after what has been scheduled so far.",
)


cdef inline Strand strand_of(Scheduler scheduler):
    with cython.critical_section(scheduler):
        strand = scheduler.strand
    if strand is None:
        raise RuntimeError(f"this {type(scheduler).__name__} has not been initialised")
    return strand


cdef inline Timer arm_or_note(Scheduler scheduler, Timer timer):
    with cython.critical_section(scheduler):
        if scheduler.journal is not None:
            note(scheduler.journal, timer)
            return timer
    if timer.when:
        arm(timer)
    return timer


cdef int note(list journal, Timer timer) except -1:
    cdef Timer other
    journal.append(timer)
    if len(journal) & (len(journal) - 1) == 0:  # each time it has doubled
        wanted = [other for other in journal if not other.is_cancelled]
        if 2 * len(wanted) <= len(journal):
            journal[:] = wanted
    return 0


cdef Timer new_timer(Strand strand, object function, tuple args):
    if not callable(function):
        raise TypeError(f"a timer needs something to call, not {function!r}")
    cdef Timer timer = Timer.__new__(Timer)
    timer.strand, timer.function, timer.args = strand, function, args
    timer.ticket.timer = <PyObject*>timer
    return timer


cdef inline int forget(Timer timer) except -1:
    with cython.critical_section(timer):
        function, _args = timer.function, timer.args  # to be freed outside the section
        timer.function = timer.args = None
    if timer.is_attached and function is not None:
        detach(timer.strand, timer)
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


cdef Timer delayed_timer(Strand strand, object delay, object function, tuple args, bint repeat):
    if not isinstance(delay, (int, float)):
        raise TypeError(f"a timer's delay must be a number of seconds, not {delay!r}")
    cdef double seconds = delay
    if seconds != seconds or (repeat and not 0 < seconds < INFINITY):
        raise ValueError(f"a timer's {'interval' if repeat else 'delay'} cannot be {delay!r} seconds")
    cdef Timer timer = new_timer(strand, function, args)
    timer.when = distinct_now(strand.wire.queue) + max(seconds, 0.0)
    timer.interval = seconds if repeat else 0
    return timer


cdef Timer start_timer(Strand strand, object delay, object function, tuple args, bint repeat, bint attached):
    cdef Timer timer = delayed_timer(strand, delay, function, args, repeat)
    timer.is_attached = attached
    if not attached or attach(strand, timer):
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
            post_job(timer.strand, timer, False)
    return 0


cpdef Timer call_soon(Strand strand, function, tuple args, bint first=False):
    cdef Timer timer = <Timer>reclaim_job(strand) if callable(function) else None
    if timer is None:
        timer = new_timer(strand, function, args)
        timer.is_plain = True
    else:
        timer.function, timer.args = function, args
    post_job(strand, timer, first)
    return timer


def end_timers(RunQueue queue not None):
    """Cancel every timer that is not yet due, and any that is set from now on."""
    fr_lock(&queue.lock)
    queue.timers_ended = True
    fr_unlock(&queue.lock)
    while (timer := take_due(queue, INFINITY)) is not None:
        timer.cancel()
