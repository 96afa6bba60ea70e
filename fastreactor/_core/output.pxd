# Brings each dirty channel's socket into line with its state: writes, closes, sets interest.
# The loop's thread only, while `wire.owner` is 0.

from fastreactor._core.channel cimport Channel
from fastreactor._core.wire cimport Wire

cdef enum:
    # How long a peer beyond max_output may take nothing: if more is piling up, and if not.
    GROWING_GRACE_MS = 100
    STEADY_GRACE_MS = 2000
    # While stopping, a close ends after this much silence if all its output is acknowledged.
    QUIET_MS = 250

# `turn_is_over` is False when a burst may still be growing.
cdef void flush_dirty(Wire wire, bint turn_is_over) noexcept nogil

# From inside a turn, whatever `wire.owner` is. `relieve` does it only if output is piling up.
cdef void flush_early(Wire wire) noexcept nogil
cdef void relieve(Wire wire) noexcept nogil

# Whether the peer has taken backed-up output from the kernel since the last look.
cdef bint sample_progress(Wire wire, Channel* channel) noexcept nogil

# Aborts, and counts unsent output as lost.
cdef void give_up(Wire wire, Channel* channel) noexcept nogil
