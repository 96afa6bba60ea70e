# A sequence of callbacks that never overlap: one connection's, or the server's timers and hooks.

cimport cython

from fastreactor._core.buffer cimport Buffer
from fastreactor._core.channel cimport Channel
from fastreactor._core.wire cimport Wire


cdef class Strand


cdef class Attachment:
    # Something that ends when its connection closes. Both may be called on any thread, and again.
    cdef int drop(self, Strand strand) except -1
    cdef int framing_changed(self) except -1


cdef class Extras:
    # What most connections never need, so that they do not pay for it.
    cdef object jobs  # kept by jobs.pyx
    cdef dict attachments
    cdef object context


cdef class Strand:
    cdef Channel* channel  # one reference
    cdef Wire wire
    cdef Extras extras
    cdef Buffer* pending  # for the thread that runs it: input taken from the inbox and not yet handled


# Any thread. They are not methods, as a table of those would cost every connection a pointer.
cdef bint attach(Strand strand, Attachment attachment) except -1  # False, having dropped it, if closed
cdef int detach(Strand strand, Attachment attachment) except -1
cdef list attachments_of(Strand strand)


cdef inline Extras extras_of(Strand strand, bint create):
    with cython.critical_section(strand):
        extras = strand.extras
    return add_extras(strand) if create and extras is None else extras


cdef Extras add_extras(Strand strand)
