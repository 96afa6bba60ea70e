"""What every framing has in common: its messages, `encode`, and a decoder that needs no socket."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from libc.string cimport memcpy

from fastreactor._cpython cimport (
    READONLY, PyMemberDef, PyMethodDef, has_one_owner, install_member, install_method,
)
from fastreactor.framing.steps cimport bytes_data, is_bytes, size_of

import sys
from functools import partial

from fastreactor.errors import FramingError
from fastreactor.framing import faults


@cython.no_gc
@cython.freelist(4096)
cdef class Message:
    """Message(body, /, id=None, **fields)

    One frame: `body`, `id` (None where the framing has none) and `message["field"]`.
    """

    def __init__(self, body, /, id=None, **fields):
        if self.body is not None:
            raise TypeError("a Message cannot be changed")
        self.body = body if type(body) is bytes else memoryview(body).tobytes()
        self.id = id
        self.extra = fields

    @property
    def fields(self):
        """A new dict of the header's named fields, apart from `id`."""
        if type(self.extra) is dict:
            return dict(self.extra)
        return {} if self.framing is None else self.framing.fields_of(self)

    def __getitem__(self, name):
        if self.framing is not None and type(self.extra) is not dict and name != "id":
            return self.framing.field_of(self, name)
        if name == "id" and self.id is not None:
            return self.id
        return self.fields[name]

    def __contains__(self, name):
        return self.id is not None if name == "id" else name in self.fields

    def __reduce__(self):
        return partial(Message, self.body, self.id, **self.fields), ()

    def __repr__(self):
        body = self.body or b""
        parts = [repr(body) if len(body) <= 64 else f"{body[:48]!r}... ({len(body):,} bytes)"]
        if self.id is not None:
            parts.append(f"id={self.id!r}")
        parts += [f"{name}={value!r}" for name, value in self.fields.items()]
        return f"Message({', '.join(parts)})"


cdef class Framing:
    """How a byte stream is cut into messages, and how messages are written to one."""

    def __cinit__(self):
        if type(self) is Framing:
            raise TypeError("Framing is abstract: describe one with Header, Delimited or Framer")
        self.field_names = self.echo_fields = ()

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        raise NotImplementedError("a framing written in Python is a Framer, not a subclass of Framing")

    cdef object draft(self, Draft* draft, Call* call, Message request):
        raise NotImplementedError("a framing written in Python is a Framer, not a subclass of Framing")

    cdef Py_ssize_t write_directly(self, char* into, Py_ssize_t room, Call* call, Message request) noexcept:
        return 0

    cdef dict fields_of(self, Message message):
        return {}

    cdef object field_of(self, Message message, name):
        raise KeyError(name)

    cdef Framing answering(self, Framing source):
        return self

    def decoder(self):
        """A new `Decoder` for one stream."""
        return Decoder(self)

    def __copy__(self):
        return self  # it is immutable

    def __deepcopy__(self, memo, /):
        return self


cdef object encode(Framing framing, PyObject** values, Py_ssize_t positional, PyObject* names):
    cdef Draft draft
    cdef Call call = Call(values, positional, names)
    _keep_alive = framing.draft(&draft, &call, None)
    frame = PyBytes_FromStringAndSize(NULL, draft.header_size + draft.body_size + draft.trailer_size)
    cdef char* out = PyBytes_AS_STRING(frame)
    memcpy(out, draft.header, draft.header_size)
    memcpy(out + draft.header_size, draft.body, draft.body_size)
    memcpy(out + draft.header_size + draft.body_size, draft.trailer, draft.trailer_size)
    return frame


@cython.final
cdef class Decoder:
    """Cuts one stream into messages. Iterating takes the whole ones that have been fed so far."""

    cdef Framing _framing
    cdef object store  # the caller's own bytes, or a bytearray once pieces have to be joined
    cdef Py_ssize_t start, progress
    cdef Message older, newer  # a `for` loop still holds the last message when it asks for the next
    cdef bint cutting  # a Framer's code is running, and could call back or let another thread in
    cdef bint failed

    def __cinit__(self, Framing framing not None):
        self._framing = framing
        self.store = b""

    @property
    def framing(self):
        """Setting it takes effect from the next message taken, even one already fed."""
        with cython.critical_section(self):
            return self._framing

    @framing.setter
    def framing(self, Framing framing not None):
        with cython.critical_section(self):
            self.check_idle()
            if self.failed:
                raise FramingError("this decoder has met a bad frame; make a new one")
            self._framing, self.progress = framing, 0

    @property
    def buffered(self):
        """Bytes fed and not yet taken as messages."""
        with cython.critical_section(self):
            return size_of(<PyObject*>self.store) - self.start

    def feed(self, data not None, /):
        """Takes `data` at once, and returns an iterator over the whole messages not yet taken."""
        cdef const unsigned char[::1] view = data if type(data) is bytes else memoryview(data).cast("B")
        with cython.critical_section(self):
            self.check_idle()
            if self.failed or view.shape[0] == 0:
                return self
            if type(data) is bytes and self.start == size_of(<PyObject*>self.store):
                self.store, self.start = data, 0
            else:
                self.append(&view[0], view.shape[0])
        return self

    def eof(self):
        """Raises FramingError unless what was fed ends between two frames. Takes no messages."""
        cdef Py_ssize_t start, taken = 1, progress = 0
        cdef Message scratch = Message.__new__(Message)
        with cython.critical_section(self):
            self.check_idle()
            start = self.start
            while taken and start < size_of(<PyObject*>self.store):
                taken = self.cut_at(start, &progress, scratch)
                start += taken
            rest = self.store[start:]
        if rest:
            raise faults.unfinished(bytes(rest[:16]), len(rest))

    def __iter__(self):
        return self

    def __next__(self):
        cdef Py_ssize_t taken
        cdef Message message
        with cython.critical_section(self):
            self.check_idle()
            if self.start == size_of(<PyObject*>self.store):
                self.store, self.start = b"", 0
                self.older = self.newer = None
                raise StopIteration
            if self.older is not None and has_one_owner(<PyObject*>self.older):
                message = self.older
            else:
                message = Message.__new__(Message)
            taken = self.cut_at(self.start, &self.progress, message)
            if not taken:
                raise StopIteration
            self.start += taken
            self.older, self.newer = self.newer, message
            return message

    cdef inline int check_idle(self) except -1:
        if self.cutting:
            raise RuntimeError("this decoder is in the middle of cutting a frame")
        return 0

    cdef int append(self, const unsigned char* data, Py_ssize_t size) except -1:
        if type(self.store) is bytes:
            self.store = bytearray(memoryview(self.store)[self.start:])
        else:
            del self.store[:self.start]
        self.start = 0
        cdef Py_ssize_t held = len(self.store)
        PyByteArray_Resize(self.store, held + size)
        memcpy(PyByteArray_AS_STRING(self.store) + held, data, size)
        return 0

    cdef inline Py_ssize_t cut_at(self, Py_ssize_t start, Py_ssize_t* progress, Message message) except -1:
        cdef PyObject* store = <PyObject*>self.store
        cdef const char* data = bytes_data(store) if is_bytes(store) else PyByteArray_AS_STRING(self.store)
        cdef Py_ssize_t taken = -1
        self.cutting = True
        try:
            taken = self._framing.cut(data + start, size_of(store) - start, progress, message)
        finally:  # unlike `except`, costs nothing when all is well
            self.cutting = False
            if taken < 0:
                self.note_failure(sys.exception())
        return taken

    cdef int note_failure(self, error) except -1:
        if isinstance(error, FramingError):
            self.failed = True  # nothing after a bad frame can be trusted, so stop collecting it
            error.args = (f"the stream {error}",)
        return 0


cdef PyMemberDef id_member, body_member
cdef PyMethodDef encode_method

# Message has no C methods, so its attributes follow the object's head in the order of codec.pxd.
install_member(Message, &id_member, b"id", sizeof(PyObject), READONLY)
install_member(Message, &body_member, b"body", sizeof(PyObject) + sizeof(PyObject*), READONLY)
install_method(
    Framing, &encode_method, b"encode", <void*>encode,
    b"encode($self, body, /, id=None, **fields)\n--\n\nThe bytes of one frame.",
)
