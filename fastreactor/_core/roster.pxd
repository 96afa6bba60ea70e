# The server's open connections, and the limits that concern all of them. For their strands to call.

from fastreactor._core.channel cimport Channel
from fastreactor._core.connection cimport Connection
from fastreactor._core.hub cimport Hub

cdef enum Stage:  # Channel.stage: how far its strand has come
    UNMET
    CONNECTING  # has a Connection; on_connect is next
    CONNECTED
    LEAVING  # on_close has begun
    GONE


# Makes the channel's Connection. None if it is refused, and then no handler ever hears of it.
cdef Connection enter(Hub hub, Channel* channel)
# Before on_close: releases all that the connection holds. Returns its CloseReason.
cdef object wind_down(Connection conn)
# After on_close.
cdef int leave(Connection conn) except -1

# Records the memory that an incomplete frame holds, and enforces the total.
cdef int hold_partial(Connection conn, Py_ssize_t size) except -1
