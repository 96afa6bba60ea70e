# Unsent output: a chain of segments. All of this belongs to one loop's thread, except that any
# thread may load `Outbox.size` and `Pool.held`.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from fastreactor._poll.system cimport fr_slice, fr_store64

cdef enum:
    SIZE_CLASSES = 4
    SMALLEST_SEGMENT = 4096


cdef struct Blob:
    # Bytes that outboxes point to: a copy that follows this header, or the content of `owner`.
    Py_ssize_t references
    char* data
    Py_ssize_t size
    PyObject* owner  # a reference to a bytes object, or NULL
    Blob* next_spent


cdef struct Segment:
    Segment* next
    char* start
    char* end
    char* limit
    Blob* blob  # NULL when the bytes follow this header
    int size_class


ctypedef struct Outbox:
    Segment* tail  # the chain is a ring, so the next is the first
    int64_t size


ctypedef struct Pool:
    # Spare segments: freeing them every turn would have the allocator unmap and refault its heap.
    Segment* spare[SIZE_CLASSES]
    int64_t spare_bytes
    int64_t held  # memory in outboxes, each blob counted once
    Blob* spent  # sent, and waiting for the GIL to let go of their owners


cdef inline void outbox_extend(Outbox* outbox, Py_ssize_t size) noexcept nogil:
    # Takes in bytes that lie in the last segment's room.
    outbox.tail.end += size
    fr_store64(&outbox.size, outbox.size + size)


cdef inline char* outbox_claim(Outbox* outbox, Py_ssize_t size) noexcept nogil:
    # The next `size` bytes, for the caller to fill, or NULL if the last segment lacks the room.
    cdef Segment* tail = outbox.tail
    if tail == NULL or tail.limit - tail.end < size:
        return NULL
    cdef char* room = tail.end
    outbox_extend(outbox, size)
    return room


# `following` more bytes are about to be appended too. False means that memory ran out, perhaps midway.
cdef bint outbox_append(Pool* pool, Outbox* outbox, const char* data, Py_ssize_t size,
                        Py_ssize_t following) noexcept nogil
cdef bint outbox_share(Pool* pool, Outbox* outbox, Blob* blob) noexcept nogil

# Describes the first bytes in at most FR_MAX_SLICES slices. Returns their number, and sets `size`.
cdef int outbox_slices(Outbox* outbox, fr_slice* slices, Py_ssize_t* size) noexcept nogil
cdef void outbox_consume(Pool* pool, Outbox* outbox, int64_t size) noexcept nogil

# The caller holds one reference. NULL if memory ran out.
cdef Blob* blob_new(Pool* pool, const char* data, Py_ssize_t size) noexcept nogil
cdef Blob* blob_borrow(Pool* pool, bytes owner) noexcept
cdef void blob_release(Pool* pool, Blob* blob) noexcept nogil

cdef void pool_release_spent(Pool* pool) noexcept
cdef void pool_free_spares(Pool* pool) noexcept nogil
