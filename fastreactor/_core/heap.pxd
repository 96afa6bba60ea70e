# A heap of deadlines. An item is known by its `place`, a field of its own in which the heap keeps
# its position, so moving or removing it needs no search. A place is 0 while outside the heap.

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t


ctypedef struct Deadline:
    double when
    uint32_t* place


ctypedef struct Heap:
    Deadline* entries  # from index 1
    uint32_t count
    uint32_t capacity


cdef inline double heap_earliest(Heap* heap) noexcept nogil:
    return heap.entries[1].when if heap.count else INFINITY


# Adds or moves an item. Only adding can fail, for lack of memory.
cdef bint heap_set(Heap* heap, uint32_t* place, double when) noexcept nogil
cdef void heap_remove(Heap* heap, uint32_t* place) noexcept nogil
cdef void heap_free(Heap* heap) noexcept nogil
