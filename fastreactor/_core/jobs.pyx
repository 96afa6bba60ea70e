cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

from fastreactor._core.runqueue cimport QUEUED, RUN_AGAIN
from fastreactor._core.strand cimport Extras, extras_of
from fastreactor._cpython cimport HAS_GIL, has_one_owner
from fastreactor._poll.system cimport fr_load8

cdef enum:
    SPENT_SLOTS = 128  # at the front of a line, before they are worth cutting off


cdef class Job(Attachment):
    cdef object run(self):
        function, args, self.function, self.args = self.function, self.args, None, None
        return function(*args)

    cdef int end(self) except -1:
        return 0


@cython.final
cdef class Line:
    # From `start` on, in pairs: a Job and None, or a function and its arguments. A plain Job that nobody
    # else refers to becomes the second kind, so a run of calls allocates nothing for the collector to walk.
    cdef list slots
    cdef Py_ssize_t start
    cdef Job carrier  # stands for a pair of the second kind while it runs

    def __cinit__(self):
        self.slots = []
        self.carrier = Job()


cdef inline Line line_of(Strand strand):
    cdef Extras extras = extras_of(strand, False)
    if extras is None:
        return None
    with cython.critical_section(extras):
        return <Line>extras.jobs


cdef Line add_line(Strand strand):
    cdef Extras extras = extras_of(strand, True)
    line = Line()
    with cython.critical_section(extras):
        if extras.jobs is None:
            extras.jobs = line
        return <Line>extras.jobs


cdef inline bint ends_in_spare_job(list slots) noexcept:
    cdef PyObject* job = PyList_GET_ITEM(slots, len(slots) - 2)
    return (
        PyList_GET_ITEM(slots, len(slots) - 1) == <PyObject*>None and job != <PyObject*>None
        and has_one_owner(job) and (<Job>job).is_plain
    )


cdef int post_job(Strand strand, Job job, bint first) except -1:
    cdef Line line = line_of(strand)
    if line is None:
        line = add_line(strand)
    with cython.critical_section(line):
        if first:
            line.slots[line.start:line.start] = job, None
        else:
            append_pair(line.slots, job)
    # Whoever takes a waiting strand then needs the GIL to count its jobs, and so will see this one.
    if not (HAS_GIL and fr_load8(&strand.channel.run_state) in (QUEUED, RUN_AGAIN)):
        strand.wire.queue.schedule(strand.channel)
    strand.wire.queue.bell.nudge()
    return 0


cdef inline int append_pair(list slots, Job job) except -1:
    slots.append(job)
    try:
        slots.append(None)
    except MemoryError:
        slots.pop()
        raise
    return 0


cdef Py_ssize_t count_jobs(Strand strand) except -1:
    cdef Line line = line_of(strand)
    if line is None:
        return 0
    with cython.critical_section(line):
        return (len(line.slots) - line.start) // 2


cdef Job reclaim_job(Strand strand):
    cdef Line line = line_of(strand)
    cdef Py_ssize_t at
    cdef Job job
    if line is None:
        return None
    with cython.critical_section(line):
        at = len(line.slots) - 2
        if at < 0 or not ends_in_spare_job(line.slots):
            return None
        job = <Job>line.slots[at]
        line.slots[at], line.slots[at + 1] = job.function, job.args
        return job


cdef Job take_job(Strand strand):
    cdef Line line = line_of(strand)
    with cython.critical_section(line):
        return take_first(line) if line.start < len(line.slots) else None


cdef inline Job take_first(Line line):
    cdef list slots = line.slots
    cdef Job job, carrier = line.carrier
    if line.start >= SPENT_SLOTS and 2 * line.start >= len(slots):
        del slots[:line.start]
        line.start = 0
    cdef Py_ssize_t at = line.start
    line.start += 2
    if line.start == len(slots) and ends_in_spare_job(slots):
        job = <Job>slots[at]  # it stays behind, for a call that this one may post
        carrier.function, carrier.args, job.function, job.args = job.function, job.args, None, None
        return carrier
    first, second, slots[at], slots[at + 1] = slots[at], slots[at + 1], None, None
    if second is None:
        return <Job>first
    carrier.function, carrier.args = first, <tuple>second
    return carrier


def discard_jobs(Strand strand not None):
    """Any thread: empty the line."""
    cdef Line line = line_of(strand)
    if line is not None:
        with cython.critical_section(line):
            _dropped, line.slots, line.start = line.slots, [], 0  # freed outside the section
