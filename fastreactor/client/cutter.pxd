# One thread at a time. Unlike a Decoder, it lets a socket read straight into its memory.

from fastreactor._core.buffer cimport Buffer
from fastreactor.framing.codec cimport Framing, Message


cdef class Cutter:
    cdef Framing framing
    cdef Buffer* held
    cdef Buffer loan  # what `held` points to while frames are cut straight out of `lender`
    cdef bytes lender
    cdef bint shares_spare

    cdef int feed(self, bytes data) except -1

    # Where the next `size` bytes can be put. Then say how many were, even if none.
    cdef char* room(self, Py_ssize_t size) except NULL
    cdef void filled(self, Py_ssize_t size) noexcept

    # None if more bytes are needed. A FramingError's text reads on from the peer's name.
    cdef Message take(self)
    # Raises FramingError if any bytes have not been taken.
    cdef int check_empty(self) except -1

    # Any thread. Its client has closed, so the spare buffer need not be kept for it.
    cdef void retire(self) noexcept

    cdef void let_go_if_empty(self) noexcept
