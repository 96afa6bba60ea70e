# What the hot paths need of CPython and Cython does not offer.
#
# Cython makes attributes into properties, which the interpreter cannot specialise into one load, and
# builds a dict for every call of a method that takes `**fields`. So those are installed by hand.

from cpython.object cimport PyObject, PyTypeObject
from libc.string cimport memcpy


cdef extern from "structmember.h":
    """
    /* Cython's error handling makes a small function look too big to inline. */
    #if defined(__GNUC__)
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    #if defined(Py_GIL_DISABLED)
    #define FR_HAS_GIL 0
    #else
    #define FR_HAS_GIL 1
    #endif
    #if FR_HAS_GIL
    #define fr_has_one_owner(object) (Py_REFCNT(object) == 1)
    #elif PY_VERSION_HEX >= 0x030E0000
    #define fr_has_one_owner(object) PyUnstable_Object_IsUniquelyReferenced(object)
    #else
    #define fr_has_one_owner(object) 0
    #endif
    """
    const bint HAS_GIL "FR_HAS_GIL"
    enum:
        T_OBJECT_EX, READONLY, METH_FASTCALL, METH_KEYWORDS

    ctypedef struct PyMemberDef:
        const char* name
        int type
        Py_ssize_t offset
        int flags
        const char* doc

    ctypedef struct PyMethodDef:
        const char* ml_name
        void* ml_meth
        int ml_flags
        const char* ml_doc

    object PyDescr_NewMember(PyTypeObject* owner, PyMemberDef* member)
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* method)
    void PyType_Modified(PyTypeObject* owner)
    bint has_one_owner "fr_has_one_owner"(PyObject* value) noexcept


cdef inline int install(owner, const char* name, descriptor) except -1:
    (<dict>(<PyTypeObject*>owner).tp_dict)[name.decode()] = descriptor
    PyType_Modified(<PyTypeObject*>owner)
    return 0


# `storage` must last as long as the class does.
cdef inline int install_member(owner, PyMemberDef* storage, const char* name, Py_ssize_t offset,
                               int flags) except -1:
    storage[0] = PyMemberDef(name, T_OBJECT_EX, offset, flags, NULL)
    return install(owner, name, PyDescr_NewMember(<PyTypeObject*>owner, storage))


# `function` takes (self, PyObject** values, Py_ssize_t positional, PyObject* names).
cdef inline int install_method(owner, PyMethodDef* storage, const char* name, void* function,
                               const char* doc) except -1:
    storage[0] = PyMethodDef(name, function, METH_FASTCALL | METH_KEYWORDS, doc)
    return install(owner, name, PyDescr_NewMethod(<PyTypeObject*>owner, storage))


cdef inline void copy_bytes(char* into, const char* data, Py_ssize_t size) noexcept nogil:
    # A short copy is two overlapping moves of a constant size, which cost less than calling memcpy.
    if size > 128:
        memcpy(into, data, size)
    elif size > 64:
        copy_ends(into, data, size, 64)
    elif size > 32:
        copy_ends(into, data, size, 32)
    elif size >= 16:
        copy_ends(into, data, size, 16)
    elif size >= 8:
        copy_ends(into, data, size, 8)
    elif size >= 4:
        copy_ends(into, data, size, 4)
    elif size:
        into[0], into[size >> 1], into[size - 1] = data[0], data[size >> 1], data[size - 1]


cdef inline void copy_ends(char* into, const char* data, Py_ssize_t size, Py_ssize_t piece) noexcept nogil:
    memcpy(into, data, piece)
    memcpy(into + size - piece, data + size - piece, piece)
