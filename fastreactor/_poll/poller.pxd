# The contract that every poller keeps. Only the thread that owns a poller calls it.
#
# Readiness is level-triggered and may be spurious. An error or a hang-up is reported as both READABLE
# and WRITABLE, whatever was asked for: the next read or write finds out which it was.

from libc.stdint cimport uint32_t

cdef enum:
    READABLE = 1
    WRITABLE = 2
    MAX_EVENTS = 1024


ctypedef struct Event:
    int fd
    uint32_t generation
    int ready


cdef class Poller:
    # What the last `wait` found. A descriptor may appear more than once.
    cdef Event* events

    # Changes what `fd` is watched for, from `before` to `after`, which differ; 0 is "not registered".
    # Deregister before closing. Returns 0 or the system's error code.
    cdef int watch(self, int fd, uint32_t generation, int before, int after) noexcept nogil

    # Waits at most `timeout` seconds (for ever if negative), never rounding it down. Returns the number
    # of events, 0 if a signal interrupted, or minus the system's error code. When more than MAX_EVENTS
    # are ready, successive calls take turns among them.
    cdef int wait(self, double timeout) noexcept nogil

    # From Python: `fileno()`, a descriptor that is readable while events wait, or -1 if there is none;
    # and `close()`, which is idempotent and only closes descriptors, so a forked child may call it.
