# The event table: what each descriptor of one loop is. Only that loop's thread uses it.
#
# A directory points to pages that never move, so look-up is O(1) and growth copies nothing. Each use of
# a slot has its own generation. Events and letters carry it, and so never reach the next occupant.

from libc.stdint cimport uint32_t, uintptr_t

cdef enum:
    PAGE_BITS = 10
    PAGE_SLOTS = 1 << PAGE_BITS
    MAX_PAGES = 1 << 16

cdef enum Kind:
    VACANT
    CHANNEL
    LISTENER
    WATCH
    BELL


ctypedef struct Slot:
    void* occupant
    uint32_t generation
    Kind kind


cdef class Table:
    cdef uintptr_t[::1] directory
    cdef int end  # above every descriptor that has had a slot


# Starts a new generation. NULL if memory ran out or `fd` is out of range.
cdef Slot* table_claim(Table table, int fd, Kind kind, void* occupant) noexcept nogil
cdef void table_vacate(Table table, int fd) noexcept nogil

# NULL unless the slot is occupied, and by that generation.
cdef Slot* table_find(Table table, int fd, uint32_t generation) noexcept nogil

# The first occupant of that kind at `fd[0]` or above, or NULL. Moves `fd[0]` past it.
cdef void* table_next(Table table, Kind kind, int* fd) noexcept nogil
