# Users' timers. They wait in their run queue's heap, and when due become jobs of their strand.

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from fastreactor._core.runqueue cimport RunQueue
from fastreactor._core.strand cimport Attachment, Strand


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

    # The strand only. Returns what the function does, if it has not been cancelled meanwhile.
    cdef object run(self)
    cdef int end(self) except -1


cdef Timer new_timer(Strand strand, object function, tuple args)

# Any thread. An attached timer is cancelled when its strand closes.
cdef Timer start_timer(Strand strand, object delay, object function, tuple args, bint repeat, bint attach)

# Whoever serves the queue.
cdef int post_due_timers(RunQueue queue) except -1
