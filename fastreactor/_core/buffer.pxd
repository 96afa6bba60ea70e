# Input bytes. A NULL `Buffer*` is an empty buffer, so an idle connection pays for one pointer.
# A function that returns False could not allocate, and has changed nothing.

ctypedef struct Buffer:
    char* start
    char* end
    char* limit  # NULL while the bytes are on loan from a loop's arena
    Py_ssize_t progress  # the framing's notes on the frame at `start`


cdef inline Py_ssize_t buffer_size(Buffer* buffer) noexcept nogil:
    return buffer.end - buffer.start if buffer != NULL else 0


cdef inline Py_ssize_t buffer_footprint(Buffer* buffer) noexcept nogil:
    return buffer.limit - <char*>buffer if buffer != NULL and buffer.limit != NULL else 0


# Makes room for `size` more bytes at `end`. The buffer may move.
cdef bint buffer_reserve(Buffer** buffer, Py_ssize_t size) noexcept nogil

cdef bint buffer_append(Buffer** buffer, const char* data, Py_ssize_t size) noexcept nogil

# Readies a buffer for a long wait: ends its loan, and gives back memory far beyond its content.
cdef bint buffer_keep(Buffer** buffer) noexcept nogil

cdef void buffer_free(Buffer** buffer) noexcept nogil
