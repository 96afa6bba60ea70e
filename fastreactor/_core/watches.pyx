cimport cython
from libc.stdint cimport uint32_t

from fastreactor._core.table cimport WATCH, Slot, table_claim, table_find, table_vacate
from fastreactor._poll.poller cimport READABLE, WRITABLE
from fastreactor._poll.system cimport fr_raise


@cython.final
cdef class Watch:
    cdef uint32_t generation
    cdef int interest
    cdef tuple reader
    cdef tuple writer


@cython.final
cdef class Watches:
    def __cinit__(self, Wire wire not None):
        self.wire = wire
        self.by_fd = {}

    cdef bint set(self, int fd, int direction, object callback, tuple args) except -1:
        cdef Watch watch = self.by_fd.get(fd)
        cdef bint had_one = watch is not None and watch.interest & direction
        if callback is None:
            if had_one:
                narrow(self, watch, fd, watch.interest & ~direction)
                store(watch, direction, None)
            return had_one
        if watch is None or not widen(self, watch, fd, direction):
            watch = start(self, fd, direction)
        store(watch, direction, (callback, args))
        return had_one

    cdef int fire(self, Event* event) except -1:
        if event.ready & READABLE:
            call(self, event, READABLE)
        if event.ready & WRITABLE:
            call(self, event, WRITABLE)
        return 0


cdef void store(Watch watch, int direction, tuple call) noexcept:
    if direction == READABLE:
        watch.reader = call
    else:
        watch.writer = call


cdef Watch start(Watches watches, int fd, int direction):
    cdef Watch watch = Watch()
    cdef Slot* slot = table_claim(watches.wire.table, fd, WATCH, <void*>watch)
    if slot == NULL:
        raise ValueError(f"{fd} is not a descriptor that can be watched")
    cdef int error = watches.wire.poller.watch(fd, slot.generation, 0, direction)
    if error:
        table_vacate(watches.wire.table, fd)
        fr_raise(error)
    watch.generation, watch.interest = slot.generation, direction
    watches.by_fd[fd] = watch
    return watch


cdef bint widen(Watches watches, Watch watch, int fd, int direction) except -1:
    """False if the descriptor was closed behind our back, so that this is its next owner."""
    cdef int before = watch.interest
    if before & direction:
        if watches.wire.poller.watch(fd, watch.generation, before, 0):
            return narrow(watches, watch, fd, 0)
        before = 0
    watch.interest |= direction
    return not watches.wire.poller.watch(fd, watch.generation, before, watch.interest) or narrow(
        watches, watch, fd, 0
    )


cdef int narrow(Watches watches, Watch watch, int fd, int interest) except -1:
    # An error only means that the descriptor is closed already.
    watches.wire.poller.watch(fd, watch.generation, watch.interest, interest)
    watch.interest = interest
    if interest == 0:
        table_vacate(watches.wire.table, fd)
        del watches.by_fd[fd]
    return 0


cdef int call(Watches watches, Event* event, int direction) except -1:
    # Looked up afresh, since an earlier callback may have removed it.
    cdef Slot* slot = table_find(watches.wire.table, event.fd, event.generation)
    if slot == NULL or slot.kind != WATCH:
        return 0
    cdef Watch watch = <Watch>slot.occupant
    cdef tuple call = watch.reader if direction == READABLE else watch.writer
    if call is not None:
        try:
            call[0](*<tuple>call[1])
        except Exception as error:
            watches.wire.hub.reporter.callback_failed(call[0], error)
    return 0
