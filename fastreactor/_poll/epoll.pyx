"""The poller for Linux."""

cimport cython
from libc.stdint cimport uint32_t

from fastreactor._poll.poller cimport MAX_EVENTS, READABLE, WRITABLE, Poller
from fastreactor._poll.system cimport FR_INTERRUPTED, fr_close, fr_last_error, fr_milliseconds, fr_raise


cdef extern from "<sys/epoll.h>" nogil:
    enum:
        EPOLLIN, EPOLLOUT, EPOLLERR, EPOLLHUP
        EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL
        EPOLL_CLOEXEC
    struct epoll_event:
        pass
    int epoll_create1(int flags)
    int epoll_ctl(int epoll, int operation, int fd, epoll_event* event)
    int epoll_wait(int epoll, epoll_event* events, int room, int milliseconds)


cdef extern from *:
    # An epoll_event is handled as a row of 32-bit words: the mask, padding on some processors, and two
    # words that the kernel hands back untouched.
    enum:
        WORDS "(sizeof(struct epoll_event) / 4)"
        MASK "0"
        DESCRIPTOR "(sizeof(struct epoll_event) / 4 - 2)"
        GENERATION "(sizeof(struct epoll_event) / 4 - 1)"


@cython.final
cdef class Backend(Poller):
    cdef int fd
    cdef uint32_t[:, ::1] raw

    def __cinit__(self):
        self.fd = -1
        self.raw = memoryview(bytearray(MAX_EVENTS * sizeof(epoll_event))).cast("I", (MAX_EVENTS, WORDS))
        self.fd = epoll_create1(EPOLL_CLOEXEC)
        if self.fd < 0:
            fr_raise(fr_last_error())

    def __dealloc__(self):
        if self.fd >= 0:
            fr_close(self.fd)

    cdef int watch(self, int fd, uint32_t generation, int before, int after) noexcept nogil:
        cdef uint32_t[4] words = [0, 0, 0, 0]
        cdef int operation = EPOLL_CTL_ADD if not before else EPOLL_CTL_MOD if after else EPOLL_CTL_DEL
        words[MASK] = (EPOLLIN if after & READABLE else 0) | (EPOLLOUT if after & WRITABLE else 0)
        words[DESCRIPTOR] = fd
        words[GENERATION] = generation
        return fr_last_error() if epoll_ctl(self.fd, operation, fd, <epoll_event*>words) else 0

    cdef int wait(self, double timeout) noexcept nogil:
        cdef uint32_t mask
        cdef int i
        # The kernel moves what it reports to the back of its ready list, so descriptors take turns.
        cdef int count = epoll_wait(self.fd, <epoll_event*>&self.raw[0, 0], MAX_EVENTS,
                                    fr_milliseconds(timeout))
        if count < 0:
            return 0 if fr_last_error() == FR_INTERRUPTED else -fr_last_error()
        for i in range(count):
            mask = self.raw[i, <int>MASK]
            self.events[i].fd = self.raw[i, <int>DESCRIPTOR]
            self.events[i].generation = self.raw[i, <int>GENERATION]
            self.events[i].ready = ((READABLE if mask & (EPOLLIN | EPOLLERR | EPOLLHUP) else 0)
                                    | (WRITABLE if mask & (EPOLLOUT | EPOLLERR | EPOLLHUP) else 0))
        return count

    def fileno(self):
        return self.fd

    def close(self):
        cdef int fd = self.fd
        self.fd = -1
        if fd >= 0:
            fr_close(fd)
