# Numbers inside a header. A field is a shift and a mask of eight bytes, whatever its size.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy


cdef extern from "Python.h":
    const bint PY_BIG_ENDIAN
    long long as_int64 "PyLong_AsLongLongAndOverflow"(object integer, int* overflow) noexcept


ctypedef struct Slot:
    int offset  # in bytes, counting a variable-width length as no bytes
    int size
    int window  # offset of the eight bytes that hold it; aligned if possible, so stores forward to loads
    int low_bit  # within the window, taken as one integer
    uint64_t mask  # of the value
    bint big_endian
    bint is_signed
    bint opaque  # bytes rather than a number


cdef enum:
    MAX_VARINT = 10
    MAX_DIGITS = 18


cdef inline uint64_t swapped(uint64_t word) noexcept:
    # Compilers turn this into one instruction.
    word = (word & 0x00FF00FF00FF00FFULL) << 8 | (word >> 8) & 0x00FF00FF00FF00FFULL
    word = (word & 0x0000FFFF0000FFFFULL) << 16 | (word >> 16) & 0x0000FFFF0000FFFFULL
    return word << 32 | word >> 32


cdef inline uint64_t load(const void* base, Py_ssize_t offset) noexcept:
    cdef uint64_t word
    memcpy(&word, <const char*>base + offset, 8)
    return word


cdef inline void store(void* base, Py_ssize_t offset, uint64_t word) noexcept:
    memcpy(<char*>base + offset, &word, 8)


cdef inline uint64_t in_order(const Slot* slot, uint64_t word) noexcept:
    return word if slot.big_endian == PY_BIG_ENDIAN else swapped(word)


cdef inline uint64_t read_slot(const Slot* slot, const void* header) noexcept:
    return in_order(slot, load(header, slot.window)) >> slot.low_bit & slot.mask


cdef inline void flip_slot(const Slot* slot, void* header, uint64_t bits) noexcept:
    # Writes `bits` into a slot that holds zero.
    store(header, slot.window, load(header, slot.window) ^ in_order(slot, bits << slot.low_bit))


cdef inline void write_slot(const Slot* slot, void* header, uint64_t bits) noexcept:
    flip_slot(slot, header, read_slot(slot, header) ^ bits)


cdef inline bint write_plain_number(const Slot* slot, void* header, value) noexcept:
    # False, having written nothing, unless it is an int from zero to the slot's largest.
    cdef int overflow = 0
    if slot.opaque or not isinstance(value, int):
        return False
    cdef int64_t number = as_int64(value, &overflow)
    if number < 0 or <uint64_t>number > slot.mask >> slot.is_signed:
        return False
    write_slot(slot, header, number)
    return True


cdef inline object number_from(const Slot* slot, uint64_t bits):
    if slot.is_signed and bits > slot.mask >> 1:
        return <int64_t>(bits | ~slot.mask)
    return bits


cdef inline int read_varint(const unsigned char* data, Py_ssize_t size, uint64_t* value) noexcept:
    # Returns the width, 0 if the end is yet to come (`value` is then a lower bound), or -1 if it never will.
    cdef int index
    value[0] = 0
    for index in range(min(size, MAX_VARINT)):
        if index == MAX_VARINT - 1 and data[index] > 1:
            return -1
        value[0] |= <uint64_t>(data[index] & 0x7F) << (7 * index)
        if data[index] < 0x80:
            return index + 1
    return 0


cdef inline void write_varint(unsigned char* out, int width, uint64_t value) noexcept:
    cdef int index
    for index in range(width - 1):
        out[index] = <unsigned char>(value | 0x80)
        value >>= 7
    out[width - 1] = <unsigned char>value


cdef inline int read_digits(const unsigned char* data, Py_ssize_t size, uint64_t* value) noexcept:
    # Returns how many of the first `size` bytes are decimal digits.
    cdef int count = 0
    cdef uint64_t total = 0
    while count < size and c"0" <= data[count] <= c"9":
        total = total * 10 + (data[count] - c"0")
        count += 1
    value[0] = total
    return count


cdef inline void write_digits(unsigned char* out, int width, uint64_t value) noexcept:
    while width:
        width -= 1
        out[width] = <unsigned char>(c"0" + value % 10)
        value //= 10
