# Users' timers. They wait in their run queue's heap, and when due become jobs of their strand.

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from fastreactor._core.runqueue cimport RunQueue
from fastreactor._core.strand cimport Attachment, Strand
from fastreactor._cpython cimport has_one_owner


ctypedef struct Ticket:
    uint32_t place  # first, so that its address is the ticket's
    PyObject* timer  # a reference, while in the heap


cdef class Timer(Attachment):
    cdef Ticket ticket
    cdef Strand strand
    cdef double when  # 0 for call_soon
    cdef double interval
    cdef bint is_attached
    cdef bint is_cancelled
    cdef object function  # None once there is nothing left to do
    cdef tuple args
    cdef Timer deputy  # if it repeats and was set between runs: the one that ticks for it in this run

    # The strand only. Returns what the function does, if it has not been cancelled meanwhile.
    cdef object run(self)
    cdef int end(self) except -1


cdef inline bint is_reclaimable(list jobs, Py_ssize_t at) noexcept:
    # Whether that job is a Timer of call_soon that nobody can cancel any more.
    cdef PyObject* job = PyList_GET_ITEM(jobs, at)
    return (
        has_one_owner(job) and type(<object>job) is Timer
        and (<Timer>job).when == 0 and not (<Timer>job).is_cancelled
    )


cdef class Scheduler:
    cdef Strand strand
    cdef list journal


cdef Timer new_timer(Strand strand, object function, tuple args)

# Any thread. An attached timer is cancelled when its strand closes.
cdef Timer start_timer(Strand strand, object delay, object function, tuple args, bint repeat, bint attach)

# Whoever serves the queue.
cdef int post_due_timers(RunQueue queue) except -1
