# Decides when a loop gives memory back. Trimming a large heap stalls the loop, so that waits until
# traffic has fallen away, and never happens while it is steady, however light.

from libc.stdint cimport int64_t

cdef enum:
    BURST_BYTES = 1 << 20
    FALL = 8  # a lull moves at most this fraction of what the busiest period did
    PERIOD_MS = 300
    REST = 200  # after a trim, in multiples of the time that it took


ctypedef struct Lull:
    double check_at  # 0 while there is nothing to give back
    double resting_until
    int64_t moved_when_tidied
    int64_t moved_when_checked
    int64_t busiest


cdef inline bint is_lull(Lull* lull, double now, int64_t moved, int64_t spare) noexcept nogil:
    # `moved` is all the bytes read and written so far, and `spare` is the memory that is known to be idle.
    if lull.check_at > now or (not lull.check_at and moved - lull.moved_when_tidied + spare < BURST_BYTES):
        return False
    cdef int64_t recent = moved - lull.moved_when_checked
    if lull.check_at and recent <= lull.busiest // FALL and now >= lull.resting_until:
        return True
    lull.busiest = max(lull.busiest, recent) if lull.check_at else 0
    lull.moved_when_checked = moved
    lull.check_at = now + PERIOD_MS / 1000.0
    return False


cdef inline void end_lull(Lull* lull, double began, double now, int64_t moved) noexcept nogil:
    lull[0] = Lull(0, now + REST * (now - began), moved, moved, 0)
