# The steps that every framing's `cut` and `draft` share. Inline, as they run once per message.

from cpython.buffer cimport PyBuffer_IsContiguous, PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject

from fastreactor._cpython cimport copy_bytes
from fastreactor.framing.codec cimport Call, Draft, Framing, Message


cdef extern from *:
    """
    /* Whether a bytes object has no other owner; if so it forgets its hash and may be overwritten.
       CPython changes such strings in place too: see _PyBytes_Resize. */
    _Py_COMP_DIAG_PUSH
    _Py_COMP_DIAG_IGNORE_DEPR_DECLS
    static inline int fr_reclaim_bytes(PyObject *bytes) {
    #if !defined(Py_GIL_DISABLED)
        if (Py_REFCNT(bytes) != 1) return 0;
    #elif PY_VERSION_HEX >= 0x030E0000
        if (!PyUnstable_Object_IsUniquelyReferenced(bytes)) return 0;
    #else
        return 0;
    #endif
        ((PyBytesObject *)bytes)->ob_shash = -1;
        return 1;
    }
    _Py_COMP_DIAG_POP
    """
    bint reclaim_bytes "fr_reclaim_bytes"(PyObject* string) noexcept
    bint is_bytes "PyBytes_CheckExact"(PyObject* value) noexcept
    char* bytes_data "PyBytes_AS_STRING"(PyObject* string) noexcept
    Py_ssize_t size_of "Py_SIZE"(PyObject* sized) noexcept
    PyObject* tuple_item "PyTuple_GET_ITEM"(PyObject* items, Py_ssize_t index) noexcept


cdef inline bint refill(PyObject* old, const void* data, Py_ssize_t size) noexcept:
    # Overwrites a reused message's bytes if nobody could tell, which saves freeing and allocating them.
    if is_bytes(old) and size_of(old) == size and reclaim_bytes(old):
        copy_bytes(bytes_data(old), <const char*>data, size)
        return True
    return False


cdef inline int set_body(Message message, const char* data, Py_ssize_t size) except -1:
    if not refill(<PyObject*>message.body, data, size):
        message.body = PyBytes_FromStringAndSize(data, size)
    return 0


cdef inline bint adopt(Framing framing, Message message) noexcept:
    # Clears what another framing left in a reused message. False if there was nothing to clear.
    if message.framing is framing:
        return False
    message.framing = framing
    message.id = None
    message.extra = None
    return True


cdef inline object point_at_buffer(Draft* draft, Call* call):
    if not 1 <= call.positional <= 2:
        raise TypeError(f"expected (body, /, id=None, **fields), got {call.positional} positional arguments")
    body = <object>call.values[0]
    if not PyObject_CheckBuffer(body):
        advice = "; encode the text first" if isinstance(body, str) else ""
        raise TypeError(f"a body must be bytes or another buffer, not {type(body).__name__}{advice}")
    view = PyMemoryView_FromObject(body)
    cdef Py_buffer* buffer = PyMemoryView_GET_BUFFER(view)
    if not PyBuffer_IsContiguous(buffer, c"C"):
        raise TypeError("a body must be contiguous; copy it with bytes() first")
    draft.body = <const char*>buffer.buf
    draft.body_size = buffer.len
    return view


cdef inline object point_at_body(Draft* draft, Call* call):
    # Returns what keeps `draft.body` alive.
    if not (1 <= call.positional <= 2 and is_bytes(call.values[0])):
        return point_at_buffer(draft, call)
    cdef PyObject* body = call.values[0]
    draft.body = bytes_data(body)
    draft.body_size = size_of(body)
    return <object>body


cdef inline dict given_fields(Call* call):
    # The id and the fields of a call by name, for cold paths. None stands for leaving one out.
    cdef Py_ssize_t index
    given = {}
    if call.positional == 2 and call.values[1] != <PyObject*>None:
        given["id"] = <object>call.values[1]
    for index in range(size_of(call.names) if call.names else 0):
        name = <object>tuple_item(call.names, index)
        if call.positional == 2 and name == "id":
            raise TypeError("got two values for id")
        if call.values[call.positional + index] != <PyObject*>None:
            given[name] = <object>call.values[call.positional + index]
    return given


cdef inline bytes first_bytes(const char* data, Py_ssize_t size):
    # Enough of a bad frame to show and to recognise.
    return PyBytes_FromStringAndSize(data, min(size, 16))


cdef inline bint same_bytes(const char* left, const char* right, Py_ssize_t size) noexcept:
    # Quicker than calling memcmp for the byte or two of a trailer or delimiter.
    cdef Py_ssize_t index
    for index in range(size):
        if left[index] != right[index]:
            return False
    return True
