cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from fastreactor._core.channel cimport Channel
from fastreactor._core.timers cimport post_due_timers
from fastreactor._core.wire cimport Wire
from fastreactor._poll.system cimport (
    fr_coarse_ms, fr_exchange32, fr_load32, fr_load64, fr_now, fr_wait_readable,
)


@cython.final
cdef class Runner:
    def __cinit__(self, Hub hub not None, RunQueue queue not None):
        self.hub = hub
        self.queue = queue
        self.slice = Slice(hub, queue)

    cdef int run_ready(self) except -1:
        cdef uint32_t tick = fr_coarse_ms()
        cdef int64_t left
        cdef Channel* channel
        self.busy = True
        try:
            post_due_timers(self.queue)
            left = fr_load64(&self.queue.length)
            while left and (channel := self.queue.take()) != NULL:
                if self.driver is None:
                    run_slice(self.slice, channel)
                else:
                    drive_slice(self, channel)
                left -= 1
                if fr_coarse_ms() != tick:
                    break
        finally:
            self.busy = False
            release_message(self.slice)
        return 0

    def turn(self):
        """Run what is ready, for a thread that waits on the bell elsewhere. Returns how long it may."""
        self.queue.bell.wake_up()
        self.run_ready()
        rouse_loops(self.hub)
        cdef double wait = self.queue.next_due() - fr_now()
        return wait if wait > 0 and self.queue.bell.lie_down(False) else 0.0

    def work(self, lead):
        """Serve the queue until halted. Any number of threads may, sharing the lock `lead`.

        Only the holder of `lead` waits on the bell, and it lets go once it has work and the GIL. So
        a pool whose handlers never block runs them nearly all on one thread, with no GIL to fight over.
        """
        cdef Slice slice = Slice(self.hub, self.queue)
        cdef Channel* channel
        cdef uint32_t tick
        while True:
            with lead:
                channel = wait_for_work(self)
            if channel == NULL:
                return
            tick = fr_coarse_ms()
            while channel != NULL:
                run_slice(slice, channel)
                if fr_coarse_ms() != tick:
                    tick = fr_coarse_ms()
                    post_due_timers(self.queue)
                channel = NULL if fr_load32(&self.halted) else self.queue.take()
            rouse_loops(self.hub)
            release_message(slice)

    def halt(self):
        fr_exchange32(&self.halted, True)
        self.queue.bell.ring()


cdef Channel* wait_for_work(Runner runner) except? NULL:
    cdef RunQueue queue = runner.queue
    cdef Channel* channel
    cdef double wait
    while True:
        queue.bell.wake_up()
        if fr_load32(&runner.halted):
            return NULL
        post_due_timers(queue)
        channel = queue.take()
        if channel != NULL:
            return channel
        with nogil:
            wait = queue.next_due() - fr_now()
            if wait > 0 and queue.bell.lie_down(False):
                fr_wait_readable(queue.bell.read_fd, wait if wait < INFINITY else -1)
                queue.bell.silence()


cdef int run_slice(Slice slice, Channel* channel) except -1:
    try:
        if slice.begin(channel):
            coroutine = slice.advance()
            while coroutine is not None:
                coroutine.close()
                coroutine = slice.fail(TypeError(
                    "it returned a coroutine, which nothing here can await: that needs an inline server "
                    "with an `async def` handler registered before it starts, or `await server.serve()`"
                ))
    except BaseException as error:  # from outside any callback, such as an interrupt while logging
        slice.hub.reporter.fatal(error)
        if slice.channel != NULL:
            slice.queue.schedule(channel)
    finally:
        slice.end()
    return 0


cdef int drive_slice(Runner runner, Channel* channel) except -1:
    cdef Slice slice = runner.slice
    if slice.begin(channel):
        runner.driver(slice)
    if slice.channel != NULL:
        runner.slice = Slice(runner.hub, runner.queue)
        slice.warn_if_slow()
        slice.was_suspended = True
    return 0


cdef inline void release_message(Slice slice) noexcept:
    # A large body should not outlive its handler just because the server has gone quiet.
    slice.message = None


cdef int rouse_loops(Hub hub) except -1:
    for wire in hub.wires:
        (<Wire>wire).bell.rouse()
    return 0
