from fastreactor.client.inbox cimport Inbox


cdef class Conversation:
    cdef readonly str server  # its address, for messages
    cdef readonly Inbox inbox
    cdef readonly object tls  # a Tls, or None
    cdef readonly bint closed  # by this end
    cdef readonly bint broken  # by a reset or a TLS error
    cdef object _timeout
    cdef object _write_error

    # Any thread.
    cpdef double patience(self, timeout) except -1
    cpdef object write_error(self)
    cpdef bint end_output(self) except -1
    cdef object fail_writing(self, error)
    cdef int refuse_writes(self, error) except -1

    # One thread at a time for each.
    cpdef bytes seal(self, bytes data)
    cpdef feed(self, bytes data)
    # `feed` without its copy: where `size` bytes can be read to, and then how many were, even if none.
    cdef char* room(self, Py_ssize_t size) except NULL
    cdef int filled(self, const char* room, Py_ssize_t size) except -1
