"""The poller for macOS."""

cimport cython
from libc.math cimport ceil
from libc.stdint cimport uint32_t, uint64_t, uintptr_t
from posix.fcntl cimport F_SETFD, FD_CLOEXEC, fcntl
from posix.time cimport timespec
from posix.types cimport pid_t
from posix.unistd cimport getpid

from fastreactor._poll.poller cimport MAX_EVENTS, READABLE, WRITABLE, Poller
from fastreactor._poll.system cimport FR_INTERRUPTED, fr_close, fr_last_error, fr_raise


cdef extern from "<sys/event.h>" nogil:
    enum:
        EVFILT_READ, EVFILT_WRITE
        EV_ADD, EV_DELETE, EV_EOF, EV_ERROR
        WORDS "(sizeof(struct kevent) / 8)"
    struct Kevent "kevent":
        uintptr_t ident
        short filter
        unsigned short flags
        void* udata
    void EV_SET(Kevent*, uintptr_t ident, short filter, unsigned short flags, int fflags, int data,
                void* udata)
    int kqueue()
    int kevent(int queue, Kevent* changes, int count, Kevent* events, int room, timespec* timeout)


cdef enum:
    # In seconds. The kernel refuses a time-out that is too long, and a wait may end early.
    LONGEST_WAIT = 24 * 3600
    NANOSECONDS = 1_000_000_000


@cython.final
cdef class Backend(Poller):
    cdef int fd
    cdef pid_t owner
    # One row for each kevent.
    cdef uint64_t[:, ::1] raw

    def __cinit__(self):
        self.fd = -1
        self.owner = getpid()
        self.raw = memoryview(bytearray(MAX_EVENTS * sizeof(Kevent))).cast("Q", (MAX_EVENTS, WORDS))
        self.fd = kqueue()
        if self.fd < 0:
            fr_raise(fr_last_error())
        fcntl(self.fd, F_SETFD, FD_CLOEXEC)

    def __dealloc__(self):
        self.release()

    cdef void release(self) noexcept:
        # A forked child does not inherit the queue, so there the number may be another file's.
        if self.fd >= 0 and getpid() == self.owner:
            fr_close(self.fd)
        self.fd = -1

    cdef int set_filter(self, int fd, uint32_t generation, int direction, int wanted) noexcept nogil:
        cdef Kevent change
        EV_SET(&change, fd, EVFILT_READ if direction == READABLE else EVFILT_WRITE,
               EV_ADD if wanted & direction else EV_DELETE, 0, 0, <void*><uintptr_t>generation)
        return fr_last_error() if kevent(self.fd, &change, 1, NULL, 0, NULL) < 0 else 0

    cdef int watch(self, int fd, uint32_t generation, int before, int after) noexcept nogil:
        # Applied at once rather than with the next wait: an outer loop may be watching `fileno()`.
        cdef int changed = before ^ after
        cdef int error = self.set_filter(fd, generation, READABLE, after) if changed & READABLE else 0
        if not error and changed & WRITABLE:
            error = self.set_filter(fd, generation, WRITABLE, after)
            if error and changed & READABLE:
                self.set_filter(fd, generation, READABLE, before)
        return error

    cdef int wait(self, double timeout) noexcept nogil:
        cdef timespec limit
        cdef Kevent* found
        cdef int count, i
        cdef uint64_t nanoseconds = <uint64_t>ceil(min(max(timeout, 0), <double>LONGEST_WAIT) * NANOSECONDS)
        limit.tv_sec = nanoseconds // NANOSECONDS
        limit.tv_nsec = nanoseconds % NANOSECONDS
        count = kevent(self.fd, NULL, 0, <Kevent*>&self.raw[0, 0], MAX_EVENTS,
                       NULL if timeout < 0 else &limit)
        if count < 0:
            return 0 if fr_last_error() == FR_INTERRUPTED else -fr_last_error()
        for i in range(count):
            found = <Kevent*>&self.raw[i, 0]
            self.events[i].fd = <int>found.ident
            self.events[i].generation = <uint32_t><uintptr_t>found.udata
            if found.flags & (EV_EOF | EV_ERROR):
                self.events[i].ready = READABLE | WRITABLE
            else:
                self.events[i].ready = READABLE if found.filter == EVFILT_READ else WRITABLE
        return count

    def fileno(self):
        return self.fd

    def close(self):
        self.release()
