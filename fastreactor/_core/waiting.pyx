import threading

cimport cython

from fastreactor._core.channel cimport WAKE_WAITERS
from fastreactor._core.wire cimport Wire, buffered_of
from fastreactor._poll.system cimport fr_load8, fr_now


cdef inline bint is_open(Strand strand) noexcept:
    return not fr_load8(&strand.channel.refusing)


cdef bint has_room(Strand strand) noexcept:
    return buffered_of(strand.channel) <= strand.wire.bounds.output_high_water


cdef bint subscribe(Strand strand, object wake) except -1:
    """Whether to wait for `wake` to be called."""
    cdef list fresh = []
    cdef Wire wire = strand.wire
    key = <size_t>strand.channel
    with cython.critical_section(wire):
        (<list>wire.waiters.setdefault(key, fresh)).append(wake)
    strand.wire.ask(strand.channel, WAKE_WAITERS)
    return is_open(strand)


cdef int unsubscribe(Strand strand, object wake) except -1:
    cdef Wire wire = strand.wire
    key = <size_t>strand.channel
    with cython.critical_section(wire):
        waiters = <list>wire.waiters.get(key, [])
        if wake in waiters:
            waiters.remove(wake)
            if not waiters:
                del wire.waiters[key]
    return 0


cdef bint wait_for_room(Strand strand, object timeout) except -1:
    if threading.get_ident() in strand.wire.hub.loop_threads:
        raise RuntimeError(
            "wait_writable() would block the loop that has to do the writing; "
            "use on_drain, `await conn.drain()`, or another thread"
        )
    cdef double deadline = fr_now() + (threading.TIMEOUT_MAX if timeout is None else timeout)
    while is_open(strand) and not has_room(strand):
        woken = threading.Event()
        wake = woken.set
        try:
            if subscribe(strand, wake) and not woken.wait(min(deadline - fr_now(), threading.TIMEOUT_MAX)):
                raise TimeoutError(f"the peer's output was still backed up after {timeout} s")
        finally:
            unsubscribe(strand, wake)
    return is_open(strand)


async def drain(Strand strand):
    if is_open(strand) and has_room(strand):
        return True
    import asyncio

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake():
        if not loop.is_closed():
            loop.call_soon_threadsafe(woken.set)

    while is_open(strand) and not has_room(strand):
        woken.clear()
        try:
            if subscribe(strand, wake):
                await woken.wait()
        finally:
            unsubscribe(strand, wake)
    return is_open(strand)


cdef object await_room(Strand strand):
    return drain(strand)
