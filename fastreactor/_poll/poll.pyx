"""The poller for every platform: poll, or WSAPoll on Windows. A wait costs time for each descriptor."""

cimport cython
from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free, realloc

from fastreactor._poll.poller cimport MAX_EVENTS, READABLE, WRITABLE, Poller
from fastreactor._poll.system cimport (
    FR_BAD_DESCRIPTOR, FR_INTERRUPTED, FR_NO_MEMORY, fr_last_error, fr_milliseconds
)


cdef extern from "platform.h" nogil:
    enum:
        POLLIN "FR_POLLIN"
        POLLOUT, POLLERR, POLLHUP, POLLNVAL
    struct pollfd:
        int fd
        short events
        short revents
    int fr_poll(pollfd* watched, unsigned int count, int milliseconds)


cdef enum:
    PAGE_BITS = 10
    PAGE_SIZE = 1 << PAGE_BITS
    FAILED = POLLERR | POLLHUP | POLLNVAL


@cython.final
cdef class Backend(Poller):
    # Dense and parallel, in no order: a removal moves the last entry into the gap.
    cdef pollfd* watched
    cdef uint32_t* generations
    cdef int count, capacity
    # By descriptor, its position plus one, or 0. In pages, since Windows handles are not dense.
    cdef int** pages
    cdef int page_count
    # Where the next scan starts, so that descriptors take turns.
    cdef int cursor

    def __dealloc__(self):
        cdef int i
        for i in range(self.page_count):
            free(self.pages[i])
        free(self.pages)
        free(self.watched)
        free(self.generations)

    cdef int* place_of(self, int fd) noexcept nogil:
        """Where the position of `fd` is kept, or NULL when out of memory."""
        cdef int page = fd >> PAGE_BITS
        cdef int** pages
        if page >= self.page_count:
            pages = <int**>realloc(self.pages, 2 * (page + 1) * sizeof(int*))
            if pages is NULL:
                return NULL
            self.pages = pages
            while self.page_count < 2 * (page + 1):
                pages[self.page_count] = NULL
                self.page_count += 1
        if self.pages[page] is NULL:
            self.pages[page] = <int*>calloc(PAGE_SIZE, sizeof(int))
            if self.pages[page] is NULL:
                return NULL
        return &self.pages[page][fd & (PAGE_SIZE - 1)]

    cdef bint grow(self) noexcept nogil:
        cdef int capacity = max(64, 2 * self.capacity)
        cdef void* grown = realloc(self.watched, capacity * sizeof(pollfd))
        if grown is NULL:
            return False
        self.watched = <pollfd*>grown
        grown = realloc(self.generations, capacity * sizeof(uint32_t))
        if grown is NULL:
            return False
        self.generations = <uint32_t*>grown
        self.capacity = capacity
        return True

    cdef void remove(self, int* place) noexcept nogil:
        cdef int position = place[0] - 1
        self.count -= 1
        self.watched[position] = self.watched[self.count]
        self.generations[position] = self.generations[self.count]
        self.place_of(<int>self.watched[position].fd)[0] = position + 1
        place[0] = 0

    cdef int watch(self, int fd, uint32_t generation, int before, int after) noexcept nogil:
        if fd < 0:
            return FR_BAD_DESCRIPTOR
        cdef int* place = self.place_of(fd)
        if place is NULL:
            return FR_NO_MEMORY
        if not place[0]:
            if before:
                return FR_BAD_DESCRIPTOR
            if self.count == self.capacity and not self.grow():
                return FR_NO_MEMORY
            self.count += 1
            place[0] = self.count
        cdef pollfd* entry = &self.watched[place[0] - 1]
        entry.fd = fd
        entry.events = (POLLIN if after & READABLE else 0) | (POLLOUT if after & WRITABLE else 0)
        self.generations[place[0] - 1] = generation
        if not after:
            self.remove(place)
        return 0

    cdef int wait(self, double timeout) noexcept nogil:
        cdef int found = fr_poll(self.watched, self.count, fr_milliseconds(timeout))
        if found < 0:
            return 0 if fr_last_error() == FR_INTERRUPTED else -fr_last_error()
        return self.collect(min(found, <int>MAX_EVENTS))

    cdef int collect(self, int wanted) noexcept nogil:
        cdef int taken = 0, unseen = self.count, position = self.cursor
        cdef short mask
        while taken < wanted and unseen:
            if position >= self.count:
                position = 0
            mask = self.watched[position].revents
            if mask:
                self.events[taken].fd = <int>self.watched[position].fd
                self.events[taken].generation = self.generations[position]
                self.events[taken].ready = ((READABLE if mask & (POLLIN | FAILED) else 0)
                                            | (WRITABLE if mask & (POLLOUT | FAILED) else 0))
                taken += 1
            position += 1
            unseen -= 1
        self.cursor = position
        return taken
