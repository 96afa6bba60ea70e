"""The one codec behind every `Header` and `Fixed`, driven by a `Layout`."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memmove, memset

from fastreactor._cpython cimport copy_bytes
from fastreactor.framing.codec cimport DRAFT_HEADER_ROOM, MESSAGE_WORDS, Call, Draft, Framing, Message
from fastreactor.framing.slots cimport (
    MAX_DIGITS, Slot, flip_slot, load, number_from, read_digits, read_slot, read_varint, store,
    write_digits, write_plain_number, write_slot, write_varint,
)
from fastreactor.framing.steps cimport (
    adopt, bytes_data, first_bytes, given_fields, is_bytes, point_at_body, refill, same_bytes, set_body,
    size_of, tuple_item,
)

from fastreactor.framing import faults

cdef enum:
    WORDS = DRAFT_HEADER_ROOM // 8
    FIELD_ROOM = 64  # one bit of a mask each
    SHORT_HEADER_ROOM = 8 * MESSAGE_WORDS + MAX_DIGITS
    PADDED = DRAFT_HEADER_ROOM + 32  # room for any `reach`

cdef enum Notation:  # of the length, as numbered in layout.py
    ABSENT, BINARY, ASCII, VARINT, DIGITS

MAX_HEADER = DRAFT_HEADER_ROOM
MAX_FIELDS = FIELD_ROOM

cdef extern from *:
    const uint64_t HUGE "(1ULL << 62)"  # above any max_frame, and safe to add to


ctypedef struct Echo:
    # A field that a reply takes from a request of another layout.
    unsigned char ours, theirs
    bint alike  # every value of theirs fits ours, bit for bit


cdef class HeaderCodec(Framing):
    cdef Py_ssize_t fixed_size  # of the header, without a variable-width length
    cdef Py_ssize_t word_count  # at least MESSAGE_WORDS
    cdef Py_ssize_t reach  # bytes that `cut` loads before it knows the frame's size
    cdef Py_ssize_t trailer_size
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
    cdef uint64_t before_length[WORDS]
    cdef uint64_t id_mask[MESSAGE_WORDS]
    cdef bint id_is_far  # beyond `id_mask`
    cdef Slot slots[FIELD_ROOM]
    cdef tuple names  # interned, so that a keyword is usually found by identity
    cdef readonly object _layout

    # Only in a copy made by `answering`.
    cdef HeaderCodec original, partner
    cdef Echo echoes[FIELD_ROOM]
    cdef int echo_count

    def __cinit__(self, layout):
        self._layout = layout
        self.fixed_size = len(layout.blank)
        self.word_count = max((self.fixed_size + 7) // 8, <int>MESSAGE_WORDS)
        memcpy(self.blank, <const char*>layout.blank, self.fixed_size)
        memcpy(self.constant_mask, <const char*>layout.constant_mask, self.fixed_size)
        memcpy(self.echo_mask, <const char*>layout.echo_mask, self.fixed_size)
        self.trailer, self.trailer_size = layout.trailer, len(layout.trailer)
        self.max_frame = layout.max_frame
        self.notation, self.length = layout.notation, layout.length._asdict()
        self.uncounted, self.counts_itself = layout.uncounted, layout.counts_itself
        self.max_length = layout.max_length
        self.reach = self.word_count * 8 + (MAX_DIGITS if self.notation >= VARINT else 0)
        memset(self.before_length, 0xFF, self.length.offset)
        id_mask = layout.id_mask + bytes(sizeof(self.id_mask))
        memcpy(self.id_mask, <const char*>id_mask, sizeof(self.id_mask))
        self.id_is_far = any(id_mask[sizeof(self.id_mask):])
        self.names = tuple(layout.slots)
        for index, name in enumerate(self.names):
            self.slots[index] = layout.slots[name]._asdict()
            self.required |= (name in layout.required) << index
            self.echoed |= (name in layout.echoed) << index
        self.id_index = self.find(<PyObject*>"id")
        self.has_id = self.id_index >= 0
        self.field_names = tuple([name for name in self.names if name != "id"])
        self.echo_fields = tuple([name for name in self.field_names if name in layout.echoed])

    cdef Framing answering(self, Framing source):
        if source is self or not PyObject_TypeCheck(source, <PyTypeObject*>HeaderCodec):
            return self
        cdef HeaderCodec copy = HeaderCodec(self._layout)
        copy.original, copy.partner = self, source
        copy.echo_count = self.match_fields(copy.partner, copy.echoes)
        return copy

    # Decoding

    cdef Py_ssize_t cut(self, const char* data, Py_ssize_t size, Py_ssize_t* progress,
                        Message message) except -1:
        # Constant arguments have the compiler make a lean copy of `cut_as` for each common shape.
        if self.word_count > MESSAGE_WORDS or size < self.reach:
            return self.cut_any(data, size, message)
        if self.notation == BINARY:
            return self.cut_as(BINARY, MESSAGE_WORDS, data, data, size, message)
        return self.cut_as(self.notation, MESSAGE_WORDS, data, data, size, message)

    @cython.final
    cdef Py_ssize_t cut_any(self, const char* data, Py_ssize_t size, Message message) except -1:
        cdef char padded[PADDED]
        cdef const char* head = data
        if size < self.reach:
            memset(padded, 0, self.reach)
            head = <const char*>memcpy(padded, data, size)
        return self.cut_as(self.notation, self.word_count, head, data, size, message)

    @cython.final
    cdef inline Py_ssize_t cut_as(self, Notation notation, Py_ssize_t word_count, const char* head,
                                  const char* data, Py_ssize_t size, Message message) except -1:
        # `head` starts as `data` does, and has `reach` bytes.
        cdef uint64_t words[WORDS]  # the header, closed up over a variable-width length
        cdef uint64_t length = 0, wrong = 0
        cdef Py_ssize_t index, total, width = 0
        if notation >= VARINT:
            width = self.read_variable_length(data, size, &length)
            if not width:
                return self.check_constants(data, min(size, self.length.offset), 0, size)
        for index in range(word_count):
            words[index] = load(head, index * 8 + width)
            if width:
                words[index] ^= (words[index] ^ load(head, index * 8)) & self.before_length[index]
            wrong |= (words[index] ^ self.blank[index]) & self.constant_mask[index]
        if wrong:  # or merely yet to come
            self.check_constants(data, min(size - width, self.fixed_size), width, size)
        if notation == ASCII:
            self.read_ascii_length(data, size, &length)
        if head != data and size < self.length.offset + self.length.size:
            return 0
        if notation == BINARY:
            length = read_slot(&self.length, head)

        total = <int64_t>min(length, HUGE) + self.uncounted + (0 if self.counts_itself else width)
        cdef Py_ssize_t body_size = total - self.fixed_size - width - self.trailer_size
        if total > self.max_frame or body_size < 0:
            return self.refuse_length(length, width, body_size, data, size)
        if size < total:
            return 0
        if not same_bytes(data + total - self.trailer_size, self.trailer, self.trailer_size):
            return self.refuse_trailer(data, total)
        self.keep_header(message, words, word_count)
        set_body(message, data + self.fixed_size + width, body_size)
        return total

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
        if left <= 0:
            return 0
        cdef const unsigned char* start = <const unsigned char*>data + self.length.offset
        cdef int width
        if self.notation == VARINT:
            width = read_varint(start, left, length)
        else:
            width = read_digits(start, min(left, MAX_DIGITS + 1), length)
            if width == 0:
                return self.refuse_digit(start[0], data, size)
            width = -1 if width > MAX_DIGITS else 0 if width == left else width
        return width if width > 0 else self.check_unfinished_length(length[0], width < 0, data, size)

    @cython.final
    cdef inline int read_ascii_length(self, const char* data, Py_ssize_t size, uint64_t* length) except -1:
        cdef Py_ssize_t present = min(size - self.length.offset, self.length.size)
        if present <= 0:
            return 0
        cdef const unsigned char* start = <const unsigned char*>data + self.length.offset
        cdef int count = read_digits(start, present, length)
        return self.refuse_digit(start[count], data, size) if count < present else 0

    @cython.final
    cdef inline int keep_header(self, Message message, const uint64_t* words,
                                Py_ssize_t word_count) except -1:
        cdef uint64_t new_id = adopt(self, message) | self.id_is_far
        cdef Py_ssize_t index
        for index in range(MESSAGE_WORDS):
            new_id |= (message.words[index] ^ words[index]) & self.id_mask[index]
            message.words[index] = words[index]
        if word_count > MESSAGE_WORDS and not refill(<PyObject*>message.extra, words, word_count * 8):
            message.extra = PyBytes_FromStringAndSize(<const char*>words, word_count * 8)
        if new_id and self.has_id:
            message.id = self.value_of(self.id_index, self.words_of(message))
        return 0

    @cython.final
    cdef int check_unfinished_length(self, uint64_t so_far, bint endless, const char* data,
                                     Py_ssize_t size) except -1:
        if endless:
            raise faults.endless_length(self._layout, first_bytes(data, size))
        if <int64_t>min(so_far, HUGE) + self.uncounted > self.max_frame:
            raise faults.too_large(self._layout, so_far, None, first_bytes(data, size))
        return 0

    @cython.final
    cdef int refuse_length(self, uint64_t length, Py_ssize_t width, Py_ssize_t body_size, const char* data,
                           Py_ssize_t size) except -1:
        if body_size < 0:
            raise faults.too_small(length, length - body_size, first_bytes(data, size))
        raise faults.too_large(self._layout, length, 0 if self.counts_itself else width,
                               first_bytes(data, size))

    @cython.final
    cdef int refuse_digit(self, unsigned char byte, const char* data, Py_ssize_t size) except -1:
        raise faults.not_a_digit(byte, first_bytes(data, size))

    @cython.final
    cdef int refuse_trailer(self, const char* data, Py_ssize_t size) except -1:
        raise faults.wrong_trailer(self._layout, data[size - self.trailer_size:size], first_bytes(data, size))

    # Fields

    @cython.final
    cdef inline const uint64_t* words_of(self, Message message) noexcept:
        if self.word_count <= MESSAGE_WORDS:
            return message.words
        return <const uint64_t*>bytes_data(<PyObject*>message.extra)

    @cython.final
    cdef inline int find(self, PyObject* name) except -2:
        cdef int index = self.find_identical(name)
        return index if index >= 0 else self.find_equal(<object>name)

    @cython.final
    cdef inline int find_identical(self, PyObject* name) noexcept:
        cdef int index
        for index in range(size_of(<PyObject*>self.names)):
            if tuple_item(<PyObject*>self.names, index) == name:
                return index
        return -1

    @cython.final
    cdef int find_equal(self, name) except -2:
        return self.names.index(name) if name in self.names else -1

    @cython.final
    cdef inline object value_of(self, int index, const uint64_t* words):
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
        cdef bint is_reply = request is not None, is_ours = is_reply and request.framing is self
        cdef const uint64_t* asked = self.words_of(request) if is_ours else <uint64_t*>self.blank
        cdef uint64_t given = self.echoed if is_ours else 0
        self.start_header(words, asked, self.word_count)
        if call.positional == 2 or call.names:
            self.write_arguments(words, call, &given)
        if is_reply and not is_ours:
            if request.framing is self.partner and self.partner is not None:
                self.copy_echoes(words, request, self.echoes, self.echo_count, &given)
            else:
                self.copy_by_name(words, request, &given)
        if self.required & ~given:
            self.refuse_missing(self.required & ~given)
        draft.trailer, draft.trailer_size = self.trailer, self.trailer_size
        draft.header_size = self.write_length(self.notation, draft.header, draft.body_size)
        if draft.header_size < 0:
            self.refuse_body(draft.body_size)
        return keep_alive

    cdef Py_ssize_t write_directly(self, char* into, Py_ssize_t room, Call* call, Message request) noexcept:
        cdef bint is_reply = request is not None
        cdef PyObject* body = call.values[0] if call.positional else <PyObject*>None
        if not is_bytes(body) or size_of(body) + self.trailer_size + SHORT_HEADER_ROOM > room:
            return 0
        if self.word_count > MESSAGE_WORDS or (is_reply and request.framing is not self):
            return 0
        cdef uint64_t given = self.echoed if is_reply else 0
        self.start_header(into, <uint64_t*>request.words if is_reply else self.blank, MESSAGE_WORDS)
        if (call.positional > 1 or call.names) and not self.write_plain_arguments(into, call, &given):
            return 0
        cdef Py_ssize_t size = (
            self.write_length(BINARY, into, size_of(body)) if self.notation == BINARY
            else self.write_length(self.notation, into, size_of(body))
        )
        if size < 0 or self.required & ~given:
            return 0
        copy_bytes(into + size, bytes_data(body), size_of(body))
        size += size_of(body)
        if self.trailer_size:
            copy_bytes(into + size, self.trailer, self.trailer_size)
        return size + self.trailer_size

    @cython.final
    cdef inline void start_header(self, void* header, const uint64_t* asked, Py_ssize_t word_count) noexcept:
        cdef Py_ssize_t index
        cdef const uint64_t* blank = self.blank
        for index in range(word_count):
            store(header, index * 8, blank[index] ^ (blank[index] ^ asked[index]) & self.echo_mask[index])

    @cython.final
    cdef bint write_plain_arguments(self, char* header, Call* call, uint64_t* given) noexcept:
        cdef Py_ssize_t position, count = size_of(call.names) if call.names else 0
        cdef int index = self.id_index
        if count + call.positional > 2 and call.positional > 1:
            return False
        for position in range(1, call.positional + count):
            if count:
                index = self.find_identical(tuple_item(call.names, position - 1))
            if index < 0 or not write_plain_number(&self.slots[index], header, <object>call.values[position]):
                return False
            given[0] |= 1ULL << index
        return True

    @cython.final
    cdef int refuse_missing(self, uint64_t missing) except -1:
        names = [name for index, name in enumerate(self.names) if missing >> index & 1]
        raise faults.missing_fields(self.original or self, names)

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
                raise faults.unknown_field(self.original or self, <object>name)
            self.write_value(index, words, <object>value)
            given[0] |= 1ULL << index
        return 0

    @cython.final
    cdef inline int write_value(self, int index, uint64_t* words, value) except -1:
        if write_plain_number(&self.slots[index], words, value):
            return 0
        return self.write_unusual_value(index, words, value)

    @cython.final
    cdef int write_unusual_value(self, int index, uint64_t* words, value) except -1:
        cdef const Slot* slot = &self.slots[index]
        if not (slot.opaque and type(value) is bytes and size_of(<PyObject*>value) == slot.size):
            value = self._layout.checked(self.names[index], value)
        if slot.opaque:
            memcpy(<char*>words + slot.offset, bytes_data(<PyObject*>value), slot.size)
        else:
            write_slot(slot, words, value)
        return 0

    @cython.final
    cdef int match_fields(self, HeaderCodec source, Echo* echoes) except -1:
        # Finds the fields that both have and either echoes, and returns how many there are.
        cdef int index, other, count = 0
        cdef const Slot* ours
        cdef const Slot* theirs
        for index in range(len(self.names)):
            other = source.find(tuple_item(<PyObject*>self.names, index))
            if other >= 0 and (self.echoed >> index | source.echoed >> other) & 1:
                ours, theirs = &self.slots[index], &source.slots[other]
                echoes[count] = Echo(index, other, not (ours.opaque or theirs.opaque) and (
                    ours.mask == theirs.mask and ours.is_signed == theirs.is_signed))
                count += 1
        return count

    @cython.final
    cdef inline int copy_echoes(self, uint64_t* words, Message request, const Echo* echoes, int count,
                                uint64_t* given) except -1:
        cdef const uint64_t* asked = (<HeaderCodec>request.framing).words_of(request)
        cdef const Slot* theirs = (<HeaderCodec>request.framing).slots
        cdef Echo echo
        for echo in echoes[:count]:
            if given[0] >> echo.ours & 1:
                continue
            given[0] |= 1ULL << echo.ours
            if echo.alike:
                write_slot(&self.slots[echo.ours], words, read_slot(&theirs[echo.theirs], asked))
            else:
                self.convert_echo(words, request, echo)
        return 0

    @cython.final
    cdef int convert_echo(self, uint64_t* words, Message request, Echo echo) except -1:
        cdef HeaderCodec source = request.framing
        return self.write_value(echo.ours, words, source.value_of(echo.theirs, source.words_of(request)))

    @cython.final
    cdef int copy_by_name(self, uint64_t* words, Message request, uint64_t* given) except -1:
        # For a request of any other framing, or of none.
        cdef int index
        also = () if request.framing is None else request.framing.echo_fields
        for index, name in enumerate(self.names):
            if not given[0] >> index & 1 and (self.echoed >> index & 1 or name in also) and name in request:
                self.write_value(index, words, request[name])
                given[0] |= 1ULL << index
        return 0

    @cython.final
    cdef inline int64_t length_for(self, Notation notation, Py_ssize_t body_size, int* width) noexcept:
        cdef int64_t length = self.fixed_size + body_size + self.trailer_size - self.uncounted
        cdef int64_t beyond = 1  # the first length that is too wide
        width[0] = 0
        while notation >= VARINT and (not width[0] or length >= beyond):
            width[0], length = width[0] + 1, length + self.counts_itself
            beyond *= 128 if notation == VARINT else 10
        return length

    @cython.final
    cdef inline Py_ssize_t write_length(self, Notation notation, char* header, Py_ssize_t body_size) noexcept:
        # Returns the header's size, or -1 if the body does not fit.
        cdef int width
        cdef int64_t length = self.length_for(notation, body_size, &width)
        cdef Py_ssize_t size = self.fixed_size + width
        if size + body_size + self.trailer_size > self.max_frame or <uint64_t>length > self.max_length:
            return -1
        if notation == BINARY:
            flip_slot(&self.length, header, length)
            return size
        cdef unsigned char* out = <unsigned char*>header + self.length.offset
        if width and self.length.offset < self.fixed_size:
            memmove(out + width, out, self.fixed_size - self.length.offset)
        if notation == VARINT:
            write_varint(out, width, length)
        else:
            write_digits(out, width or self.length.size, length)
        return size

    @cython.final
    cdef int refuse_body(self, Py_ssize_t size) except -1:
        cdef int width
        cdef int64_t length = self.length_for(self.notation, size, &width)
        total = self.fixed_size + width + size + self.trailer_size
        raise faults.body_does_not_fit(self._layout, size, total, length)
