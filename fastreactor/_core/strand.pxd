# A sequence of callbacks that never overlap: one connection's, or the server's timers and hooks.

from fastreactor._core.buffer cimport Buffer
from fastreactor._core.channel cimport Channel
from fastreactor._core.wire cimport Wire


cdef class Extras:
    # What most connections never need, so that they do not pay for it.
    cdef object jobs  # a deque of Timers that are due, or None
    cdef dict attachments
    cdef object context


cdef class Strand:
    cdef Channel* channel  # one reference
    cdef Wire wire
    cdef Extras extras
    cdef Buffer* pending  # for the thread that runs it: input taken from the inbox and not yet handled

    # Any thread.
    cdef Extras get_extras(self, bint create)
    cdef int post(self, object job, bint first) except -1
    # False, having dropped it, if the strand is closed.
    cdef bint attach(self, Attachment attachment) except -1
    cdef int detach(self, Attachment attachment) except -1
    cdef list attachments(self)


cdef class Attachment:
    # Something that ends when its connection closes. Both may be called on any thread, and again.
    cdef int drop(self, Strand strand) except -1
    cdef int framing_changed(self) except -1
