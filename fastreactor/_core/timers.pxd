# Users' timers. They wait in their run queue's heap, and when due become jobs of their strand.

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from fastreactor._core.jobs cimport Job
from fastreactor._core.runqueue cimport RunQueue
from fastreactor._core.strand cimport Strand


ctypedef struct Ticket:
    uint32_t place  # first, so that its address is the ticket's
    PyObject* timer  # a reference, while in the heap


cdef class Timer(Job):
    cdef Ticket ticket
    cdef Strand strand
    cdef double when  # 0 for call_soon
    cdef double interval
    cdef bint is_attached
    cdef bint is_cancelled
    cdef Timer deputy  # if it repeats and was set between runs: the one that ticks for it in this run


cdef class Scheduler:
    cdef Strand strand
    cdef list journal


cdef Timer new_timer(Strand strand, object function, tuple args)

# Any thread. An attached timer is cancelled when its strand closes.
cdef Timer start_timer(Strand strand, object delay, object function, tuple args, bint repeat, bint attached)

# Whoever serves the queue.
cdef int post_due_timers(RunQueue queue) except -1
