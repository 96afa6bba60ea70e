# Serves a run queue with the GIL: from a loop's turn, from a pool's threads, or from asyncio.

from libc.stdint cimport uint32_t

from fastreactor._core.hub cimport Hub
from fastreactor._core.runqueue cimport RunQueue
from fastreactor._core.slice cimport Slice


cdef class Runner:
    cdef Hub hub
    cdef readonly RunQueue queue
    # On asyncio: takes over each Slice, and ends it now or later. Else None.
    cdef public object driver
    cdef Slice slice  # for `run_ready`
    cdef uint32_t halted
    cdef readonly bint busy  # inside `run_ready`

    # One thread only. Gives a slice to each strand that is ready now, until the coarse clock moves.
    cdef int run_ready(self) except -1
