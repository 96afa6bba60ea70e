# One event loop. A turn has three steps, and only the last needs the GIL:
#
#   settle   collect mail, enforce deadlines, write and close; decide how long to wait
#   gather   poll, accept and read
#   handle   run strands, watches and errands
#
# A loop whose strands run elsewhere goes round the first two without ever taking the GIL.

from libc.stdint cimport int64_t, uint32_t

from fastreactor._core.acceptor cimport Acceptor
from fastreactor._core.buffer cimport Buffer
from fastreactor._core.intake cimport Arena
from fastreactor._core.lull cimport Lull
from fastreactor._core.runner cimport Runner
from fastreactor._core.watches cimport Watches
from fastreactor._core.wire cimport Wire


cdef class Loop:
    cdef Wire wire
    cdef Runner runner  # None unless strands run on this thread
    cdef Acceptor acceptor
    cdef Watches watches
    cdef Arena arena
    cdef Buffer* spare_letters

    # The poller's last events: `next_event` is the first that has not been gathered.
    cdef int event_count
    cdef int first_event
    cdef int next_event
    cdef bint has_watch_events
    cdef bint gave_work  # since the last sleep
    cdef bint was_signalled
    cdef int poll_error

    cdef double busy_poll
    cdef double spin_until
    cdef double flush_by
    cdef double report_at
    cdef Lull lull
    cdef double woke_at
    cdef int64_t lag_us
    cdef int64_t lag_at_ms

    # Any thread.
    cdef object errands
    cdef uint32_t has_errands
    cdef uint32_t interrupted
    cdef bint is_closed
