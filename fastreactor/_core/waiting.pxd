# Back-pressure for threads and coroutines. The loop wakes them itself: the connection's strand
# cannot, as the waiter may be what is running on it.

from fastreactor._core.strand cimport Strand


cdef bint wait_for_room(Strand strand, object timeout) except -1
# A coroutine.
cdef object await_room(Strand strand)
