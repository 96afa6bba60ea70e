from collections import deque

cimport cython
from cpython.object cimport PyObject

from fastreactor._core.buffer cimport buffer_free
from fastreactor._core.channel cimport RETIRED, channel_new, channel_release
from fastreactor._poll.system cimport fr_add32, fr_address, fr_load8

cdef object PUT_FIRST = deque.appendleft, PUT_LAST = deque.append  # looked up once


@cython.final
cdef class Extras:
    def __cinit__(self):
        self.attachments = {}


cdef class Strand:
    def __cinit__(self, Wire wire not None):
        self.wire = wire

    def __dealloc__(self):
        buffer_free(&self.pending)
        if self.channel != NULL:
            channel_release(self.channel)

    cdef Extras get_extras(self, bint create):
        cdef Extras extras
        with cython.critical_section(self):
            extras = self.extras
        if extras is not None or not create:
            return extras
        extras = Extras()
        with cython.critical_section(self):
            if self.extras is None:
                self.extras = extras
            return self.extras

    cdef int post(self, object job, bint first) except -1:
        cdef Extras extras = self.get_extras(True)
        cdef object jobs
        with cython.critical_section(self):
            jobs = extras.jobs
        if jobs is None:
            jobs = deque()
            with cython.critical_section(self):
                if extras.jobs is None:
                    extras.jobs = jobs
                jobs = extras.jobs
        (PUT_FIRST if first else PUT_LAST)(jobs, job)
        self.wire.queue.schedule(self.channel)
        self.wire.queue.bell.ring()
        return 0

    cdef bint attach(self, Attachment attachment) except -1:
        # A close marks the channel and then looks here; this does the reverse, so one sees the other.
        self.get_extras(True).attachments[attachment] = None
        fr_add32(&self.channel.references, 0)  # as a fence
        if fr_load8(&self.channel.reason):
            attachment.drop(self)
            return False
        return True

    cdef int detach(self, Attachment attachment) except -1:
        cdef Extras extras = self.get_extras(False)
        if extras is not None:
            extras.attachments.pop(attachment, None)
        return 0

    cdef list attachments(self):
        fr_add32(&self.channel.references, 0)  # as a fence
        cdef Extras extras = self.get_extras(False)
        return [] if extras is None else list(extras.attachments.copy())


cdef class Attachment:
    cdef int drop(self, Strand strand) except -1:
        return strand.detach(self)

    cdef int framing_changed(self) except -1:
        return 0


def strand_without_socket(Wire wire not None):
    """The strand for timers and hooks. The caller keeps it alive for as long as the queue is served."""
    cdef fr_address nowhere
    nowhere.size = nowhere.port = 0
    cdef Strand strand = Strand(wire)
    strand.channel = channel_new(-1, &nowhere, &nowhere)
    if strand.channel == NULL:
        raise MemoryError
    strand.channel.phase = RETIRED
    strand.channel.strand = <PyObject*>strand
    return strand
