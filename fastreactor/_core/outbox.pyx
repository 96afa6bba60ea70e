from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from fastreactor._poll.system cimport FR_MAX_SLICES, fr_slice_set

cdef enum:
    MAX_SPARE_BYTES = 32 << 20
    MAX_OFFER = 8 << 20  # more than a socket's buffer takes at once


cdef inline Py_ssize_t capacity_of(int size_class) noexcept nogil:
    return SMALLEST_SEGMENT << 2 * size_class


cdef inline void account(Pool* pool, int64_t change) noexcept nogil:
    fr_store64(&pool.held, pool.held + change)


cdef inline void link(Outbox* outbox, Segment* segment) noexcept nogil:
    if outbox.tail == NULL:
        segment.next = segment
    else:
        segment.next, outbox.tail.next = outbox.tail.next, segment
    outbox.tail = segment


cdef bint add_segment(Pool* pool, Outbox* outbox, Py_ssize_t wanted) noexcept nogil:
    cdef int size_class = 0
    if outbox.tail != NULL and outbox.tail.blob == NULL:
        wanted = max(wanted, <Py_ssize_t>(outbox.size // 4))
    while size_class < SIZE_CLASSES - 1 and capacity_of(size_class) < wanted:
        size_class += 1
    cdef Py_ssize_t capacity = capacity_of(size_class)
    cdef Segment* segment = pool.spare[size_class]
    if segment != NULL:
        pool.spare[size_class] = segment.next
        pool.spare_bytes -= capacity
    else:
        segment = <Segment*>malloc(sizeof(Segment) + capacity)
        if segment == NULL:
            return False
    segment.start = segment.end = <char*>(segment + 1)
    segment.limit = segment.start + capacity
    segment.blob = NULL
    segment.size_class = size_class
    account(pool, capacity)
    link(outbox, segment)
    return True


cdef void recycle(Pool* pool, Segment* segment) noexcept nogil:
    if segment.blob != NULL:
        blob_release(pool, segment.blob)
        account(pool, -<int64_t>sizeof(Segment))
        free(segment)
        return
    cdef Py_ssize_t capacity = capacity_of(segment.size_class)
    account(pool, -capacity)
    if pool.spare_bytes >= MAX_SPARE_BYTES:
        free(segment)
        return
    segment.next = pool.spare[segment.size_class]
    pool.spare[segment.size_class] = segment
    pool.spare_bytes += capacity


cdef bint outbox_append(Pool* pool, Outbox* outbox, const char* data, Py_ssize_t size,
                        Py_ssize_t following) noexcept nogil:
    cdef Py_ssize_t piece
    while size > 0:
        if outbox.tail == NULL or outbox.tail.end == outbox.tail.limit:
            if not add_segment(pool, outbox, size + following):
                return False
        piece = min(size, outbox.tail.limit - outbox.tail.end)
        memcpy(outbox_claim(outbox, piece), data, piece)
        data += piece
        size -= piece
    return True


cdef bint outbox_share(Pool* pool, Outbox* outbox, Blob* blob) noexcept nogil:
    cdef Segment* segment = <Segment*>malloc(sizeof(Segment))
    if segment == NULL:
        return False
    blob.references += 1
    segment.blob = blob
    segment.start = blob.data
    segment.end = segment.limit = segment.start + blob.size
    account(pool, sizeof(Segment))
    link(outbox, segment)
    fr_store64(&outbox.size, outbox.size + blob.size)
    return True


cdef int outbox_slices(Outbox* outbox, fr_slice* slices, Py_ssize_t* size) noexcept nogil:
    cdef Segment* segment = outbox.tail.next if outbox.tail != NULL else NULL
    cdef Py_ssize_t piece
    cdef int count = 0
    size[0] = 0
    while segment != NULL and count < FR_MAX_SLICES and size[0] < MAX_OFFER:
        piece = min(segment.end - segment.start, MAX_OFFER - size[0])
        fr_slice_set(&slices[count], segment.start, piece)
        size[0] += piece
        count += 1
        segment = segment.next if segment != outbox.tail else NULL
    return count


cdef void outbox_consume(Pool* pool, Outbox* outbox, int64_t size) noexcept nogil:
    cdef Segment* first
    fr_store64(&outbox.size, outbox.size - size)
    while outbox.tail != NULL:
        first = outbox.tail.next
        if size < first.end - first.start:
            first.start += size
            return
        size -= first.end - first.start
        if first == outbox.tail:
            outbox.tail = NULL
        else:
            outbox.tail.next = first.next
        recycle(pool, first)


cdef Blob* blob_new(Pool* pool, const char* data, Py_ssize_t size) noexcept nogil:
    cdef Blob* blob = <Blob*>malloc(sizeof(Blob) + size)
    if blob != NULL:
        blob[0] = Blob(1, <char*>(blob + 1), size, NULL, NULL)
        memcpy(blob.data, data, size)
        account(pool, size)
    return blob


cdef Blob* blob_borrow(Pool* pool, bytes owner) noexcept:
    cdef Blob* blob = <Blob*>malloc(sizeof(Blob))
    if blob != NULL:
        Py_INCREF(owner)
        blob[0] = Blob(1, <char*>owner, len(owner), <PyObject*>owner, NULL)
        account(pool, blob.size)
    return blob


cdef void blob_release(Pool* pool, Blob* blob) noexcept nogil:
    blob.references -= 1
    if blob.references:
        return
    account(pool, -blob.size)
    if blob.owner == NULL:
        free(blob)
    else:
        blob.next_spent, pool.spent = pool.spent, blob


cdef void pool_release_spent(Pool* pool) noexcept:
    cdef Blob* blob
    while pool.spent != NULL:
        blob, pool.spent = pool.spent, pool.spent.next_spent
        Py_XDECREF(blob.owner)
        free(blob)


cdef void pool_free_spares(Pool* pool) noexcept nogil:
    cdef Segment* segment
    cdef int size_class
    for size_class in range(SIZE_CLASSES):
        while pool.spare[size_class] != NULL:
            segment = pool.spare[size_class]
            pool.spare[size_class] = segment.next
            free(segment)
    pool.spare_bytes = 0
