"""The one codec behind every `Header` and `Fixed`, driven by a `Layout`."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memmove, memset

from fastreactor.framing.codec cimport DRAFT_HEADER_ROOM, MESSAGE_WORDS, Call, Draft, Framing, Message
from fastreactor.framing.slots cimport (
    MAX_DIGITS, Slot, flip_slot, number_from, read_digits, read_slot, read_varint, write_digits, write_slot,
    write_varint,
)
from fastreactor.framing.steps cimport (
    adopt, bytes_data, first_bytes, given_fields, point_at_body, refill, same_bytes, set_body, size_of,
    tuple_item,
)

from fastreactor.framing import faults

cdef enum:
    WORDS = DRAFT_HEADER_ROOM // 8
    FIELD_ROOM = 64  # one bit of a mask each

cdef enum Notation:  # of the length, as numbered in layout.py
    ABSENT, BINARY, ASCII, VARINT, DIGITS

MAX_HEADER = DRAFT_HEADER_ROOM
MAX_FIELDS = FIELD_ROOM

cdef uint64_t HUGE = 1ULL << 62  # above any max_frame, and safe to add to


cdef class HeaderCodec(Framing):
    cdef Py_ssize_t fixed_size  # of the header, without a variable-width length
    cdef Py_ssize_t word_count, trailer_size
    cdef const char* trailer
    cdef Notation notation
    cdef Slot length
    cdef int64_t uncounted  # a frame's size less its length's value
    cdef uint64_t max_length
    cdef bint counts_itself  # matters only when the length's width varies
    cdef int id_index  # -1 without an id
    cdef uint64_t required, echoed  # one bit per field; the id is echoed
    cdef uint64_t blank[WORDS]  # constants and defaults
    cdef uint64_t constant_mask[WORDS]
    cdef uint64_t echo_mask[WORDS]
    cdef Slot slots[FIELD_ROOM]
    cdef tuple names  # interned, so that a keyword is usually found by identity
    cdef readonly object _layout

    def __cinit__(self, layout):
        self._layout = layout
        self.fixed_size = len(layout.blank)
        self.word_count = (self.fixed_size + 7) // 8
        memcpy(self.blank, <const char*>layout.blank, self.fixed_size)
        memcpy(self.constant_mask, <const char*>layout.constant_mask, self.fixed_size)
        memcpy(self.echo_mask, <const char*>layout.echo_mask, self.fixed_size)
        self.trailer, self.trailer_size = layout.trailer, len(layout.trailer)
        self.max_frame = layout.max_frame
        self.notation, self.length = layout.notation, layout.length._asdict()
        self.uncounted, self.counts_itself = layout.uncounted, layout.counts_itself
        self.max_length = layout.max_length
        self.names = tuple(layout.slots)
        for index, name in enumerate(self.names):
            self.slots[index] = layout.slots[name]._asdict()
            self.required |= (name in layout.required) << index
            self.echoed |= (name in layout.echoed) << index
        self.id_index = self.find(<PyObject*>"id")
        self.has_id = self.id_index >= 0
        self.field_names = tuple([name for name in self.names if name != "id"])
        self.echo_fields = tuple([name for name in self.field_names if name in layout.echoed])

    # Decoding

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        cdef uint64_t words[WORDS]
        cdef uint64_t length = 0, wrong = 0
        cdef Py_ssize_t index, total, width = 0
        cdef const char* header = data
        if self.notation >= VARINT:
            width = self.read_variable_length(data, size, &length)
            if not width:
                return self.check_constants(data, min(size, self.length.offset), 0, size)
        if size < self.word_count * 8 + width or width and self.length.offset < self.fixed_size:
            self.gather(words, data, size, width)
            header = <const char*>words
        for index in range(self.word_count):
            memmove(&words[index], header + index * 8, 8)
            wrong |= (words[index] ^ self.blank[index]) & self.constant_mask[index]
        if wrong:  # or merely yet to come
            self.check_constants(data, min(size - width, self.fixed_size), width, size)

        if self.notation == ASCII:
            self.check_ascii_length(data, size, &length)
        if size < self.length.offset + self.length.size:
            return 0
        if self.notation == BINARY:
            length = read_slot(&self.length, words)
        total = self.frame_size(length, width, data, size)
        if size < total:
            return 0

        if self.trailer_size and not same_bytes(data + total - self.trailer_size, self.trailer,
                                                self.trailer_size):
            raise faults.wrong_trailer(self._layout, data[total - self.trailer_size:total],
                                       first_bytes(data, size))
        self.keep_header(message, words)
        set_body(message, data + self.fixed_size + width, total - self.fixed_size - width - self.trailer_size)
        return total

    @cython.final
    cdef void gather(self, uint64_t* words, const char* data, Py_ssize_t size, Py_ssize_t width) noexcept:
        # The header without its variable-width length, and with zeros for what has not arrived.
        cdef Py_ssize_t before = min(size, self.length.offset if width else self.fixed_size)
        memset(words, 0, self.word_count * 8)
        memcpy(words, data, before)
        memcpy(<char*>words + before, data + before + width, min(size - width, self.fixed_size) - before)

    @cython.final
    cdef int check_constants(self, const char* data, Py_ssize_t count, Py_ssize_t width,
                             Py_ssize_t size) except -1:
        cdef Py_ssize_t offset, at
        for offset in range(count):
            at = offset + (width if offset >= self.length.offset else 0)
            if (data[at] ^ (<char*>self.blank)[offset]) & (<char*>self.constant_mask)[offset]:
                raise faults.wrong_constant(at, <unsigned char>data[at], self._layout.blank[offset],
                                            first_bytes(data, size))
        return 0

    @cython.final
    cdef inline int read_variable_length(self, const char* data, Py_ssize_t size, uint64_t* length) except -1:
        # Returns its width, or 0 if its end has not arrived.
        cdef Py_ssize_t left = size - self.length.offset
        cdef int width
        if left <= 0:
            return 0
        cdef const unsigned char* start = <const unsigned char*>data + self.length.offset
        if self.notation == VARINT:
            width = read_varint(start, left, length)
            if width < 0:
                raise faults.endless_length("varint", first_bytes(data, size))
        else:
            width = read_digits(start, min(left, MAX_DIGITS + 1), length)
            if width == 0:
                raise faults.not_a_digit(start[0], first_bytes(data, size))
            if width > MAX_DIGITS:
                raise faults.endless_length("decimal", first_bytes(data, size))
            if width == left:
                width = 0
        if not width and (length[0] > HUGE or <int64_t>length[0] + self.uncounted > self.max_frame):
            raise faults.too_large(self._layout, length[0], None, first_bytes(data, size))
        return width

    @cython.final
    cdef inline int check_ascii_length(self, const char* data, Py_ssize_t size, uint64_t* length) except -1:
        cdef Py_ssize_t present = min(size - self.length.offset, self.length.size)
        if present <= 0:
            return 0
        cdef const unsigned char* start = <const unsigned char*>data + self.length.offset
        cdef int count = read_digits(start, present, length)
        if count < present:
            raise faults.not_a_digit(start[count], first_bytes(data, size))
        return 0

    @cython.final
    cdef inline Py_ssize_t frame_size(self, uint64_t length, Py_ssize_t width, const char* data,
                                      Py_ssize_t size) except -1:
        cdef Py_ssize_t own = 0 if self.counts_itself else width
        cdef int64_t total = <int64_t>min(length, HUGE) + self.uncounted + own
        if total > self.max_frame:
            raise faults.too_large(self._layout, length, own, first_bytes(data, size))
        if total < self.fixed_size + width + self.trailer_size:
            raise faults.too_small(length, length + self.fixed_size + width + self.trailer_size - total,
                                   first_bytes(data, size))
        return total

    @cython.final
    cdef inline int keep_header(self, Message message, const uint64_t* words) except -1:
        cdef bint adopted = adopt(self, message)
        cdef Py_ssize_t index
        if self.word_count <= MESSAGE_WORDS:
            for index in range(MESSAGE_WORDS):
                if index < self.word_count:
                    message.words[index] = words[index]
        elif not refill(<PyObject*>message.extra, words, self.word_count * 8):
            message.extra = PyBytes_FromStringAndSize(<const char*>words, self.word_count * 8)
        if self.id_index < 0:
            return 0
        cdef const Slot* slot = &self.slots[self.id_index]
        if slot.size > 8:
            message.id = self.value_of(self.id_index, words)
            return 0
        cdef uint64_t bits = read_slot(slot, words)
        if adopted or bits != message.id_bits:
            message.id = self.value_of(self.id_index, words)
            message.id_bits = bits
        return 0

    # Fields

    @cython.final
    cdef inline const uint64_t* words_of(self, Message message) noexcept:
        if self.word_count <= MESSAGE_WORDS:
            return message.words
        return <const uint64_t*>bytes_data(<PyObject*>message.extra)

    @cython.final
    cdef inline int find_interned(self, PyObject* name) noexcept:
        cdef int index
        for index in range(size_of(<PyObject*>self.names)):
            if tuple_item(<PyObject*>self.names, index) == name:
                return index
        return -1

    @cython.final
    cdef inline int find(self, PyObject* name) except -2:
        cdef int index = self.find_interned(name)
        if index < 0 and <object>name in self.names:
            return self.names.index(<object>name)
        return index

    @cython.final
    cdef object value_of(self, int index, const uint64_t* words):
        cdef const Slot* slot = &self.slots[index]
        if slot.opaque:
            return PyBytes_FromStringAndSize(<const char*>words + slot.offset, slot.size)
        return number_from(slot, read_slot(slot, words))

    cdef object field_of(self, Message message, name):
        cdef int index = self.find(<PyObject*>name)
        if index < 0:
            raise KeyError(name)
        return self.value_of(index, self.words_of(message))

    cdef dict fields_of(self, Message message):
        return {name: self.field_of(message, name) for name in self.field_names}

    # Encoding

    cdef object draft(self, Draft* draft, Call* call, Message request):
        keep_alive = point_at_body(draft, call)
        cdef uint64_t* words = <uint64_t*>draft.header
        cdef uint64_t given = 0, copied = 0
        cdef const uint64_t* asked = self.blank
        cdef Py_ssize_t index
        if request is not None and request.framing is self:
            asked, copied = self.words_of(request), self.echoed
        for index in range(self.word_count):
            words[index] = self.blank[index] ^ (self.blank[index] ^ asked[index]) & self.echo_mask[index]
        if call.positional == 2 or call.names:
            self.write_arguments(words, call, &given)
        if request is not None and request.framing is not self:
            self.copy_by_name(words, request, &given)
        if self.required & ~(given | copied):
            raise faults.missing_fields(self, [name for index, name in enumerate(self.names)
                                               if (self.required & ~(given | copied)) >> index & 1])
        draft.trailer, draft.trailer_size = self.trailer, self.trailer_size
        self.write_length(draft)
        return keep_alive

    @cython.final
    cdef int write_arguments(self, uint64_t* words, Call* call, uint64_t* given) except -1:
        cdef Py_ssize_t position
        cdef PyObject* value
        cdef PyObject* name
        cdef int index
        for position in range(1, call.positional + (size_of(call.names) if call.names else 0)):
            if position < call.positional:
                name, index = <PyObject*>"id", self.id_index
            else:
                name = tuple_item(call.names, position - call.positional)
                index = self.find(name)
                if call.positional == 2 and index == self.id_index:
                    given_fields(call)  # refuses a second id
            value = call.values[position]
            if value == <PyObject*>None:
                continue
            if index < 0:
                raise faults.unknown_field(self, <object>name)
            self.write_value(index, words, <object>value)
            given[0] |= 1ULL << index
        return 0

    @cython.final
    cdef inline int write_value(self, int index, uint64_t* words, value) except -1:
        cdef const Slot* slot = &self.slots[index]
        cdef int overflow = 0
        cdef int64_t number
        if slot.opaque:
            if type(value) is not bytes or size_of(<PyObject*>value) != slot.size:
                value = self._layout.checked(self.names[index], value)
            memcpy(<char*>words + slot.offset, bytes_data(<PyObject*>value), slot.size)
            return 0
        if isinstance(value, int):
            number = PyLong_AsLongLongAndOverflow(value, &overflow)
            if 0 <= number and <uint64_t>number <= slot.mask >> slot.is_signed:
                write_slot(slot, words, number)
                return 0
        write_slot(slot, words, self._layout.checked(self.names[index], value))
        return 0

    @cython.final
    cdef int copy_by_name(self, uint64_t* words, Message request, uint64_t* given) except -1:
        # For a request that another framing cut. A field is echoed if either side says so.
        if not PyObject_TypeCheck(request.framing, <PyTypeObject*>HeaderCodec):
            return self.copy_from_any(words, request, given)
        cdef HeaderCodec source = <HeaderCodec>request.framing
        cdef const uint64_t* asked = source.words_of(request)
        cdef const Slot* ours
        cdef const Slot* theirs
        cdef int index, other
        for index in range(size_of(<PyObject*>self.names)):
            other = source.find_interned(tuple_item(<PyObject*>self.names, index))
            if other < 0 or given[0] >> index & 1 or not (self.echoed >> index | source.echoed >> other) & 1:
                continue
            ours, theirs = &self.slots[index], &source.slots[other]
            if ours.mask == theirs.mask and ours.is_signed == theirs.is_signed and not (
                    ours.opaque or theirs.opaque):
                write_slot(ours, words, read_slot(theirs, asked))
            else:
                self.write_value(index, words, source.value_of(other, asked))
            given[0] |= 1ULL << index
        return 0

    @cython.final
    cdef int copy_from_any(self, uint64_t* words, Message request, uint64_t* given) except -1:
        cdef int index
        also = () if request.framing is None else request.framing.echo_fields
        for index, name in enumerate(self.names):
            if not given[0] >> index & 1 and (self.echoed >> index & 1 or name in also) and name in request:
                self.write_value(index, words, request[name])
                given[0] |= 1ULL << index
        return 0

    @cython.final
    cdef inline int write_length(self, Draft* draft) except -1:
        cdef int64_t total = self.fixed_size + draft.body_size + self.trailer_size
        cdef int64_t length = total - self.uncounted
        cdef int width = 0
        cdef uint64_t base = 128 if self.notation == VARINT else 10, limit = base
        cdef unsigned char* out = <unsigned char*>draft.header + self.length.offset
        if self.notation >= VARINT:
            width = 1
            while length + width * self.counts_itself >= <int64_t>limit and limit <= HUGE // 128:
                width, limit = width + 1, limit * base
            length += width * self.counts_itself
        if total + width > self.max_frame or <uint64_t>length > self.max_length:
            raise faults.body_does_not_fit(self._layout, draft.body_size, total + width, length)
        draft.header_size = self.fixed_size + width
        if self.notation == BINARY:
            flip_slot(&self.length, <uint64_t*>draft.header, length)
        elif self.notation == ASCII:
            write_digits(out, self.length.size, length)
        elif width:
            if self.length.offset < self.fixed_size:
                memmove(out + width, out, self.fixed_size - self.length.offset)
            if self.notation == VARINT:
                write_varint(out, width, length)
            else:
                write_digits(out, width, length)
        return 0
