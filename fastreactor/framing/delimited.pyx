"""Framings with no header: frames end at a delimiter, or wherever a read did."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memchr, memcpy

from fastreactor.framing.codec cimport DRAFT_HEADER_ROOM, Call, Draft, Framing, Message
from fastreactor.framing.steps cimport adopt, first_bytes, given_fields, point_at_body, same_bytes, set_body

from fastreactor.errors import FramingError
from fastreactor.framing import faults
from fastreactor.framing.fields import DEFAULT_MAX_FRAME, as_call, byte_string, frame_limit, one_of

cdef enum:
    MAX_DELIMITER = 64


cdef inline object point_at_bare_body(Framing framing, Draft* draft, Call* call):
    keep_alive = point_at_body(draft, call)
    if call.positional == 2 or call.names:
        for name in given_fields(call):
            raise faults.unknown_field(framing, name)
    draft.header_size = draft.trailer_size = 0
    draft.trailer = b""
    return keep_alive


cdef class Delimited(Framing):
    """Delimited(delimiter, *, start=b"", max_frame=16 MiB)

    Frames that end in `delimiter` and begin with `start`. Neither is part of the body.
    """

    cdef bytes delimiter, start
    cdef const char* marker
    cdef Py_ssize_t marker_size, start_size

    def __cinit__(self, delimiter, *, start=b"", max_frame=DEFAULT_MAX_FRAME):
        self.delimiter = byte_string("the delimiter", delimiter)
        self.start = byte_string("start", start)
        self.marker, self.marker_size, self.start_size = self.delimiter, len(self.delimiter), len(self.start)
        self.max_frame = frame_limit(max_frame)
        if not 1 <= self.marker_size <= MAX_DELIMITER:
            raise FramingError(f"the delimiter is {self.marker_size} bytes; it must be 1 to {MAX_DELIMITER}")
        if self.start_size > DRAFT_HEADER_ROOM:
            raise FramingError(f"start is {self.start_size:,} bytes; the limit is {DRAFT_HEADER_ROOM}")
        if self.start_size + self.marker_size > self.max_frame:
            raise FramingError(f"max_frame is {self.max_frame}, which is too small for an empty frame")

    def __repr__(self):
        return as_call("Delimited", self.delimiter, start=(self.start, b""),
                       max_frame=(self.max_frame, DEFAULT_MAX_FRAME))

    @cython.final
    cdef inline Py_ssize_t find_end(self, const char* data, Py_ssize_t size, Py_ssize_t searched) noexcept:
        # The offset just past the first delimiter that ends after `searched`, or 0.
        cdef Py_ssize_t lead = self.marker_size - 1, at = max(searched, lead)
        cdef const char* last
        while at < size:
            last = <const char*>memchr(data + at, self.marker[lead], size - at)
            if not last:
                break
            at = last - data + 1
            if same_bytes(last - lead, self.marker, lead):
                return at
        return 0

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        cdef Py_ssize_t offset, skip = self.start_size
        cdef const char* start = self.start
        for offset in range(min(size, skip)):
            if data[offset] != start[offset]:
                raise faults.wrong_constant(offset, <unsigned char>data[offset], self.start[offset],
                                            first_bytes(data, size))
        if size <= skip:
            return 0
        cdef Py_ssize_t end = self.find_end(data + skip, min(size, self.max_frame) - skip, progress[0])
        if not end:
            if size >= self.max_frame:
                raise faults.no_delimiter(self.delimiter, self.max_frame, first_bytes(data, size))
            progress[0] = size - skip
            return 0
        progress[0] = 0
        adopt(self, message)
        set_body(message, data + skip, end - self.marker_size)
        return skip + end

    cdef object draft(self, Draft* draft, Call* call, Message request):
        keep_alive = point_at_bare_body(self, draft, call)
        cdef Py_ssize_t total = self.start_size + draft.body_size + self.marker_size
        if total > self.max_frame:
            raise faults.frame_too_long(draft.body_size, total, self.max_frame)
        cdef Py_ssize_t end = self.find_end(draft.body, draft.body_size, 0)
        if end:
            raise faults.holds_delimiter(self.delimiter, end - self.marker_size)
        # A body ending in "a" would finish the delimiter "aa" one byte early.
        cdef Py_ssize_t overlap
        for overlap in range(1, min(self.marker_size, draft.body_size + 1)):
            if same_bytes(draft.body + draft.body_size - overlap, self.marker, overlap) and same_bytes(
                    self.marker, self.marker + overlap, self.marker_size - overlap):
                raise faults.holds_delimiter(self.delimiter, draft.body_size - overlap)
        if self.start_size:
            memcpy(draft.header, <const char*>self.start, self.start_size)
        draft.header_size = self.start_size
        draft.trailer, draft.trailer_size = self.marker, self.marker_size
        return keep_alive


cdef class Lines(Framing):
    """Lines(*, ending=b"\\n", max_frame=16 MiB)

    Lines that end in LF or CRLF, which is stripped. `ending` is the one to send.
    """

    cdef bint sends_crlf

    def __cinit__(self, *, ending=b"\n", max_frame=DEFAULT_MAX_FRAME):
        one_of("ending", ending, b"\n", b"\r\n")
        self.sends_crlf = ending == b"\r\n"
        self.max_frame = frame_limit(max_frame)
        if len(ending) > self.max_frame:
            raise FramingError(f"max_frame is {self.max_frame}, which is too small for an empty frame")

    def __repr__(self):
        return as_call("Lines", ending=(b"\r\n" if self.sends_crlf else b"\n", b"\n"),
                       max_frame=(self.max_frame, DEFAULT_MAX_FRAME))

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        cdef Py_ssize_t limit = min(size, self.max_frame), searched = min(max(progress[0], 0), limit)
        cdef const char* newline = <const char*>memchr(data + searched, c"\n", limit - searched)
        if not newline:
            if size >= self.max_frame:
                raise faults.no_delimiter(b"\n", self.max_frame, first_bytes(data, size))
            progress[0] = size
            return 0
        progress[0] = 0
        adopt(self, message)
        set_body(message, data, newline - data - (newline > data and (newline - 1)[0] == c"\r"))
        return newline - data + 1

    cdef object draft(self, Draft* draft, Call* call, Message request):
        keep_alive = point_at_bare_body(self, draft, call)
        cdef Py_ssize_t size = draft.body_size
        if size + 1 + self.sends_crlf > self.max_frame:
            raise faults.frame_too_long(size, size + 1 + self.sends_crlf, self.max_frame)
        cdef const char* newline = <const char*>memchr(draft.body, c"\n", size)
        if newline:
            raise faults.holds_delimiter(b"\n", newline - draft.body)
        if not self.sends_crlf and size and draft.body[size - 1] == c"\r":
            raise faults.holds_delimiter(b"\r\n", size - 1)
        draft.trailer = <const char*>b"\r\n" + (not self.sends_crlf)
        draft.trailer_size = 1 + self.sends_crlf
        return keep_alive


@cython.final
cdef class Raw(Framing):
    """No framing: a message is whatever bytes have arrived, and a body is sent as it is."""

    def __cinit__(self):
        self.max_frame = PY_SSIZE_T_MAX

    def __repr__(self):
        return "RAW"

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        adopt(self, message)
        set_body(message, data, size)
        return size

    cdef object draft(self, Draft* draft, Call* call, Message request):
        return point_at_bare_body(self, draft, call)


RAW = Raw()
