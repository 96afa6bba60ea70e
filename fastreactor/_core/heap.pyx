from libc.stdlib cimport free, realloc


cdef inline void put(Heap* heap, size_t at, Deadline entry) noexcept nogil:
    heap.entries[at] = entry
    entry.place[0] = <uint32_t>at


cdef void sift(Heap* heap, size_t at, Deadline entry) noexcept nogil:
    cdef size_t child
    while at > 1 and entry.when < heap.entries[at // 2].when:
        put(heap, at, heap.entries[at // 2])
        at //= 2
    while 2 * at <= heap.count:
        child = 2 * at
        if child < heap.count and heap.entries[child + 1].when < heap.entries[child].when:
            child += 1
        if heap.entries[child].when >= entry.when:
            break
        put(heap, at, heap.entries[child])
        at = child
    put(heap, at, entry)


cdef bint resize(Heap* heap, uint32_t capacity) noexcept nogil:
    cdef Deadline* entries = <Deadline*>realloc(heap.entries, (<size_t>capacity + 1) * sizeof(Deadline))
    if entries == NULL:
        return False
    heap.entries, heap.capacity = entries, capacity
    return True


cdef bint heap_set(Heap* heap, uint32_t* place, double when) noexcept nogil:
    if place[0] == 0:
        if heap.count == heap.capacity and not resize(heap, max(64, 2 * heap.capacity)):
            return False
        heap.count += 1
        place[0] = heap.count
    sift(heap, place[0], Deadline(when, place))
    return True


cdef void heap_remove(Heap* heap, uint32_t* place) noexcept nogil:
    cdef uint32_t at = place[0]
    if at == 0:
        return
    place[0] = 0
    heap.count -= 1
    if at <= heap.count:
        sift(heap, at, heap.entries[heap.count + 1])


cdef void heap_free(Heap* heap) noexcept nogil:
    free(heap.entries)
    heap.entries = NULL
    heap.count = heap.capacity = 0
