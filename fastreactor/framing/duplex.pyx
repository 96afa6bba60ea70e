"""A framing whose two directions differ."""

cimport cython

from fastreactor.framing.codec cimport Call, Draft, Framing, Message


@cython.final
cdef class Duplex(Framing):
    """Duplex(*, receive, send)

    Decodes with `receive` and encodes with `send`. The other end uses `reversed()`.
    """

    cdef readonly Framing receive, send
    cdef Framing replier

    def __cinit__(self, *, Framing receive not None, Framing send not None):
        self.receive = (<Duplex>receive).receive if type(receive) is Duplex else receive
        self.send = (<Duplex>send).send if type(send) is Duplex else send
        self.replier = self.send.answering(self.receive)
        self.has_id, self.max_frame = self.receive.has_id, self.receive.max_frame
        self.field_names = self.send.field_names
        self.echo_fields = tuple([
            name for name in dict.fromkeys(self.receive.echo_fields + self.send.echo_fields)
            if may_have(self.receive, name) and may_have(self.send, name)
        ])

    def __repr__(self):
        return f"Duplex(receive={self.receive!r}, send={self.send!r})"

    def reversed(self):
        """The same protocol as the peer sees it."""
        return Duplex(receive=self.send, send=self.receive)

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        return self.receive.cut(data, size, progress, message)

    cdef object draft(self, Draft* draft, Call* call, Message request):
        return self.replier.draft(draft, call, request)


cdef bint may_have(Framing framing, name) except -1:
    return framing.field_names is None or name in framing.field_names
