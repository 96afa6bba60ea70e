cimport cython
from libc.stdlib cimport calloc, free


@cython.final
cdef class Table:
    def __cinit__(self):
        # calloc leaves the directory's unused part untouched, so it costs no memory.
        cdef uintptr_t* pages = <uintptr_t*>calloc(MAX_PAGES, sizeof(uintptr_t))
        if pages == NULL:
            raise MemoryError
        self.directory = <uintptr_t[:MAX_PAGES]>pages

    def __dealloc__(self):
        cdef int page
        for page in range(self.end >> PAGE_BITS):
            free(<void*>self.directory[page])
        free(&self.directory[0])


cdef inline Slot* slot_of(Table table, int fd) noexcept nogil:
    if not 0 <= fd < table.end:
        return NULL
    cdef Slot* page = <Slot*>table.directory[fd >> PAGE_BITS]
    return page + (fd & (PAGE_SLOTS - 1)) if page != NULL else NULL


cdef Slot* table_claim(Table table, int fd, Kind kind, void* occupant) noexcept nogil:
    if not 0 <= fd < MAX_PAGES * PAGE_SLOTS:
        return NULL
    cdef int page = fd >> PAGE_BITS
    if table.directory[page] == 0:
        table.directory[page] = <uintptr_t>calloc(PAGE_SLOTS, sizeof(Slot))
        table.end = max(table.end, (page + 1) << PAGE_BITS)
    cdef Slot* slot = slot_of(table, fd)
    if slot != NULL:
        slot.generation += 1
        slot.kind = kind
        slot.occupant = occupant
    return slot


cdef void table_vacate(Table table, int fd) noexcept nogil:
    cdef Slot* slot = slot_of(table, fd)
    if slot != NULL:
        slot.kind = VACANT


cdef Slot* table_find(Table table, int fd, uint32_t generation) noexcept nogil:
    cdef Slot* slot = slot_of(table, fd)
    if slot == NULL or slot.kind == VACANT or slot.generation != generation:
        return NULL
    return slot


cdef void* table_next(Table table, Kind kind, int* fd) noexcept nogil:
    cdef Slot* slot
    while fd[0] < table.end:
        slot = slot_of(table, fd[0])
        if slot == NULL:
            fd[0] |= PAGE_SLOTS - 1
        fd[0] += 1
        if slot != NULL and slot.kind == kind:
            return slot.occupant
    return NULL
