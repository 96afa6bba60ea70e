from fastreactor.client.cutter cimport Cutter
from fastreactor.client.guard cimport Guard
from fastreactor.framing.codec cimport Message


cdef class Request:
    cdef Message _answer
    cdef object waiter  # a future to settle when the answer comes or the inbox ends, or None
    cdef bint abandoned

    cpdef Message answer(self)  # None so far


cdef class Inbox:
    cdef readonly object kept  # a deque of the messages that wait for `receive`
    cdef object _error
    cdef str server
    cdef Cutter cutter
    cdef object outgoing  # the framing of requests
    cdef bint has_id
    cdef object possible_id  # the last `expect` that was found to fit the framing
    cdef tuple echo_fields
    cdef Guard lock
    cdef dict lines  # a deque of requests for each key
    cdef object backlog_sizes  # a deque, of the newest messages in `kept`
    cdef long long backlog, max_unread

    # Any thread.
    cpdef object key(self, bytes frame, id, expect, dict fields)
    cpdef Request enrol(self, key, waiter)
    cpdef abandon(self, Request request)
    cdef bint give_up(self, Request request) except -1
    cpdef end(self, error)
    cpdef bint ended(self) noexcept
    cpdef object failure(self)

    # One thread at a time.
    cpdef feed(self, bytes data)
    cdef int collect(self) except -1  # sorts the whole messages that `cutter` has
    cpdef feed_eof(self)
    cpdef bint backed_up(self) except -1

    cdef object checked_expect(self, expect)
    cdef list read_back(self, bytes frame, expect)
    cdef object key_of_answer(self, Message message)
    cdef int sort(self) except -1
    cdef int place(self, Message message) except -1
    cdef int keep(self, Message message) except -1
    cdef long long weigh_backlog(self) except -1
    cdef object blame_server(self, error)
