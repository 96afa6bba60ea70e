cimport cython
from cpython.object cimport PyObject

from fastreactor._core.buffer cimport buffer_free
from fastreactor._core.channel cimport RETIRED, channel_new, channel_release
from fastreactor._cpython cimport HAS_GIL
from fastreactor._poll.system cimport fr_add32, fr_address, fr_load8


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


cdef bint attach(Strand strand, Attachment attachment) except -1:
    # A close marks the channel and then looks here; this does the reverse, so one sees the other.
    extras_of(strand, True).attachments[attachment] = None
    fence(strand)
    if fr_load8(&strand.channel.reason):
        attachment.drop(strand)
        return False
    return True


cdef int detach(Strand strand, Attachment attachment) except -1:
    cdef Extras extras = extras_of(strand, False)
    if extras is not None:
        extras.attachments.pop(attachment, None)
    return 0


cdef list attachments_of(Strand strand):
    fence(strand)
    cdef Extras extras = extras_of(strand, False)
    return [] if extras is None else list(extras.attachments.copy())


cdef Extras add_extras(Strand strand):
    extras = Extras()
    with cython.critical_section(strand):
        if strand.extras is None:
            strand.extras = extras
        return strand.extras


cdef inline void fence(Strand strand) noexcept:
    if not HAS_GIL:
        fr_add32(&strand.channel.references, 0)


cdef class Attachment:
    cdef int drop(self, Strand strand) except -1:
        return detach(strand, self)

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
