# The contract between a framing and whatever moves its bytes. Everything here needs the GIL.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

cdef enum:
    DRAFT_HEADER_ROOM = 256
    MESSAGE_WORDS = 2


ctypedef struct Draft:
    # One outgoing frame, checked but not yet copied anywhere: header, body, trailer.
    char header[DRAFT_HEADER_ROOM]
    Py_ssize_t header_size
    const char* body
    Py_ssize_t body_size
    const char* trailer
    Py_ssize_t trailer_size


ctypedef struct Call:
    # A method's arguments as CPython passes them, which spares `**fields` its dict.
    PyObject** values  # `positional` of them, then one for each name
    Py_ssize_t positional
    PyObject* names  # a tuple, or NULL


cdef class Message:
    cdef object id
    cdef object body

    # The rest belongs to the framing that cut it, which decodes a field only when it is asked for.
    cdef Framing framing
    cdef uint64_t words[MESSAGE_WORDS]  # the start of its header
    cdef object extra  # a longer header as bytes, or a dict of fields that Python code supplied


cdef class Framing:
    cdef readonly bint has_id  # whether the messages that it cuts have one
    cdef readonly tuple field_names  # the keywords that `draft` takes besides `id`; None if not declared
    cdef readonly tuple echo_fields  # those that a reply copies from its request
    cdef readonly Py_ssize_t max_frame

    # Fills `message` from the frame at the start of `data` and returns that frame's size, or returns 0
    # if more bytes are needed. `progress[0]` carries what was learnt of an incomplete frame to the next
    # call; it starts at 0, and is 0 again after a whole frame. The caller may pass the same Message
    # again if nothing else refers to it. A FramingError's text reads on from the peer's name.
    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1

    # Checks `(body, /, id=None, **fields)` and describes its frame. `request` is the message being
    # answered, or None. The result keeps the draft's pointers valid: hold it, and the framing, until
    # they are copied.
    cdef object draft(self, Draft* draft, Call* call, Message request)

    # A short cut past `draft` for the commonest calls: writes the whole frame, and returns its size. If it
    # returns 0 the call is for `draft`, which alone raises. Runs no Python code, and may spoil all the room.
    cdef Py_ssize_t write_directly(self, char* into, Py_ssize_t room, Call* call, Message request) noexcept

    # The fields of a message that this framing cut, without its id.
    cdef dict fields_of(self, Message message)

    # One of them, or KeyError.
    cdef object field_of(self, Message message, name)

    # A framing that drafts as this one does, and is quick to answer what `source` cuts.
    cdef Framing answering(self, Framing source)
