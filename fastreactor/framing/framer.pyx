"""A framing written in Python, for formats that cannot be declared."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX

from fastreactor.framing.codec cimport Call, Draft, Framing, Message
from fastreactor.framing.steps cimport adopt, first_bytes, given_fields, point_at_body

from fastreactor.errors import FramingError
from fastreactor.framing import faults
from fastreactor.framing.fields import DEFAULT_MAX_FRAME, as_call, field_name, frame_limit

cdef enum:
    # `measure` gets a copy, so it never holds the engine's memory. The copy starts small, so that a
    # buffer of many frames takes linear time, and is capped, so that a frame in many pieces does.
    FIRST_WINDOW = 256
    LAST_WINDOW = 65536


@cython.final
cdef class Framer(Framing):
    """Framer(*, measure, unpack, pack, has_id=True, echo_fields=(), max_frame=16 MiB)

    `measure(data, state)` sees the first bytes of a frame, and state 0. It returns the frame's size as
    soon as it can tell, None to see more, or `(skip, state)` to be called again `skip` bytes further on.
    `unpack(frame)` returns a Message. `pack(body, id=..., **fields)` returns a frame's bytes.
    All three are shared between connections and threads, so they must keep nothing between calls.
    """

    cdef object measure, unpack, pack

    def __cinit__(self, *, measure, unpack, pack, bint has_id=True, echo_fields=(),
                  max_frame=DEFAULT_MAX_FRAME):
        for name, function in ("measure", measure), ("unpack", unpack), ("pack", pack):
            if not callable(function):
                raise TypeError(f"{name} must be callable, not {type(function).__name__}")
        if isinstance(echo_fields, str):
            raise TypeError(f"echo_fields must be a tuple of names: ({echo_fields!r},)")
        self.measure, self.unpack, self.pack = measure, unpack, pack
        self.has_id, self.field_names, self.max_frame = has_id, None, frame_limit(max_frame)
        self.echo_fields = tuple([field_name(name) for name in echo_fields if name != "id"])

    def __repr__(self):
        return as_call("Framer", measure=(self.measure, None), unpack=(self.unpack, None),
                       pack=(self.pack, None), has_id=(self.has_id, True), echo_fields=(self.echo_fields, ()),
                       max_frame=(self.max_frame, DEFAULT_MAX_FRAME))

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        # `progress` is minus the frame's size once that is known. Until then it holds where to go on
        # measuring, and the state to do so with.
        cdef Message parsed
        try:
            while progress[0] >= 0:
                if not self.measure_further(data, size, progress):
                    return 0
            if size < -progress[0]:
                return 0
            result = self.unpack(data[:-progress[0]])
            if not isinstance(result, Message) or (<Message>result).body is None:
                raise TypeError(f"unpack must return a Message, not {type(result).__name__}")
            parsed = result
            hash(parsed.id)  # it is about to be routed by
        except Exception as error:
            raise faults.framer_refused(error, first_bytes(data, size)) from error
        adopt(self, message)
        message.id, message.body = parsed.id, parsed.body
        message.extra = parsed.extra if type(parsed.extra) is dict else parsed.fields  # never changed
        size, progress[0] = -progress[0], 0
        return size

    cdef bint measure_further(self, const char* data, Py_ssize_t size, Py_ssize_t* progress) except -1:
        # False if more bytes are needed.
        cdef Py_ssize_t span = self.max_frame + 1, window = FIRST_WINDOW
        cdef Py_ssize_t at = progress[0] % span, state = progress[0] // span
        cdef Py_ssize_t left = min(size, self.max_frame) - at
        while left > 0:
            answer = self.measure(data[at:at + min(left, window)], state)
            if answer is not None:
                progress[0] = self.progress_after(at, answer)
                return True
            if min(left, window) == LAST_WINDOW:
                raise FramingError(f"measure could not tell its size from {LAST_WINDOW:,} bytes")
            if left <= window:
                break
            window *= 16
        if size >= self.max_frame:
            raise FramingError(f"it does not end within max_frame, which is {self.max_frame:,} bytes")
        return False

    cdef Py_ssize_t progress_after(self, Py_ssize_t at, answer) except? -1:
        if type(answer) is int and 1 <= answer <= self.max_frame - at:
            return -(at + <Py_ssize_t>answer)
        cdef bint goes_on = isinstance(answer, tuple)
        step, state = answer if goes_on else (answer, 0)
        if type(step) is not int or not isinstance(state, int):
            raise TypeError(f"measure must return a size, None or (skip, state), not {answer!r}")
        if step < 1:
            raise FramingError(f"measure returned {answer!r}, but each step must take at least one byte")
        if at + step + goes_on > self.max_frame:
            raise FramingError(f"it has {'over ' if goes_on else ''}{at + step:,} bytes; "
                               f"max_frame is {self.max_frame:,}")
        cdef Py_ssize_t states = PY_SSIZE_T_MAX // (self.max_frame + 1)
        if not 0 <= state < states:
            raise FramingError(f"measure's state is {state:,}; this max_frame allows 0 to {states - 1:,}")
        return state * (self.max_frame + 1) + at + step

    cdef object draft(self, Draft* draft, Call* call, Message request):
        body = point_at_body(draft, call)
        cdef dict fields = given_fields(call)
        if request is not None:
            if self.has_id and request.id is not None:
                fields.setdefault("id", request.id)
            for name in self.echo_fields:
                if name not in fields and name in request:
                    fields[name] = request[name]
        frame = self.pack(body if type(body) is bytes else body.tobytes(), **fields)
        if not isinstance(frame, (bytes, bytearray, memoryview)):
            raise TypeError(f"pack must return bytes, not {type(frame).__name__}")
        cdef bytes whole = frame if type(frame) is bytes else memoryview(frame).tobytes()
        if len(whole) > self.max_frame:
            raise faults.frame_too_long(draft.body_size, len(whole), self.max_frame)
        draft.header_size = draft.trailer_size = 0
        draft.body, draft.body_size, draft.trailer = whole, len(whole), b""
        return whole
