# Time-outs and heartbeats. The loop's thread only.
#
# A message costs one stored timestamp. Each channel has one entry in a heap, for the earliest moment
# at which any of its deadlines could pass; only then are the timestamps read.

from fastreactor._core.wire cimport Wire

cdef void review_due(Wire wire) noexcept nogil
