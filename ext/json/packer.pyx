"""Python values to a tape.

Strings are copied as Python holds them and floats as their bits, so a request that the memo
knows is never escaped, sorted or formatted. Equal tapes are equal JSON.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyObject
from libc.math cimport isfinite
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from ..constants cimport MAX_BYTES, MAX_DEPTH
from .names cimport Names, find_name, is_extra_body
from .numbers cimport put_integer
from ..simd cimport fc_prefetch
from .tape cimport (
    ARRAY, DOUBLE, FALSE_, HEADER, INTEGER, LATIN1, MAX_SMALL, NONE, OBJECT,
    TRUE_, UCS2, UCS4, UTF8, Tag, put_header, put_small,
)
from .workspace cimport Buffer, reserve

from fastcache._base.errors import CYCLE, NOT_FINITE, too_deep, too_large
from fastcache._base.values import integer_digits, is_absent, member_name, plain

cdef extern from "Python.h":
    bint PyUnicode_CheckExact(PyObject* text)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject* text)
    bint PyUnicode_IS_ASCII(PyObject* text)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject* text)
    int PyUnicode_KIND(PyObject* text)
    void* PyUnicode_DATA(PyObject* text)
    Py_ssize_t PySequence_Fast_GET_SIZE(sequence)
    PyObject* PySequence_Fast_GET_ITEM(sequence, Py_ssize_t index)

    ctypedef struct PyASCIIObject:
        pass

cdef enum:
    # Where members may be dropped: in the root, in its extra_body, or nowhere.
    ROOT = 2
    EXTRA_BODY = 1

cdef struct Packer:
    Buffer* tape
    Names* dropped
    size_t characters  # in most strings: enough to refuse a huge value early
    bint may_repeat
    int depth
    PyObject* parents[MAX_DEPTH + 1]


cdef uint8_t* pack(Buffer* tape, uint8_t* out, value, Names* dropped, bint* may_repeat) except NULL:
    """Append the tape of `value` at `out`, and return its end.

    Given `dropped`, the value is a request. Those members are left out of its root and of its
    extra_body, and absent arguments out of its root. `may_repeat` is
    set if an object has names that were not plain str, since 1 and "1" are the same name.
    """
    cdef Packer p
    p.tape, p.dropped = tape, dropped
    p.characters = p.depth = p.may_repeat = 0
    out = pack_value(&p, out, value, value, 0 if dropped == NULL else ROOT)
    may_repeat[0] |= p.may_repeat
    return out


cdef inline bint is_ascii(PyObject* value) noexcept:
    return PyUnicode_CheckExact(value) and PyUnicode_IS_COMPACT_ASCII(value)


cdef inline const uint8_t* ascii_data(PyObject* text) noexcept:
    return <const uint8_t*>(<PyASCIIObject*>text + 1)


cdef inline uint8_t* pack_ascii(Packer* p, uint8_t* out, PyObject* text) except NULL:
    return pack_utf8(p, out, ascii_data(text), PyUnicode_GET_LENGTH(text))


cdef inline uint8_t* pack_utf8(Packer* p, uint8_t* out, const uint8_t* data, size_t size) except NULL:
    if not 3 <= size < 16:
        return pack_bytes(p, out, UTF8, data, size, size)
    out = put_header(reserve(p.tape, out, 0), UTF8, size)
    copy_short(out, data, size + 1)  # with the zero byte that ends a str or a bytes
    return out + size


cdef inline void copy_short(uint8_t* out, const uint8_t* data, size_t size) noexcept:
    """Copy 4 to 16 bytes, as most names are, in moves that overlap and need no branch."""
    cdef size_t second = (size >> 3) << 2 >> (size >> 4), last = size - 4
    memcpy(out, data, 4)
    memcpy(out + second, data + second, 4)
    memcpy(out + last - second, data + last - second, 4)
    memcpy(out + last, data + last, 4)


cdef inline uint8_t* pack_bytes(
    Packer* p, uint8_t* out, Tag tag, const void* data, size_t size, size_t characters
) except NULL:
    p.characters += characters
    if p.characters > MAX_BYTES:
        raise too_large()
    out = put_header(reserve(p.tape, out, HEADER + size), tag, size)
    memcpy(out, data, size)
    return out + size


cdef inline uint8_t* pack_item(Packer* p, uint8_t* out, PyObject* item, int level) except NULL:
    if is_ascii(item):
        return pack_ascii(p, out, item)
    value = <object>item  # a strong reference: converting it may run code that edits its parent
    return pack_value(p, out, value, value, level)


cdef uint8_t* pack_value(Packer* p, uint8_t* out, value, original, int level) except NULL:
    cdef size_t opened
    cdef Tag tag
    out = reserve(p.tape, out, 0)
    if type(value) is not dict and type(value) is not list and type(value) is not tuple:
        return pack_scalar(p, out, value, level)
    p.parents[p.depth] = <PyObject*>original
    if p.depth == MAX_DEPTH:
        refuse_depth(p)
    p.depth += 1
    opened = out - p.tape.start
    if type(value) is dict:
        tag, out = OBJECT, pack_members(p, out + HEADER, value, level)
    else:
        tag, out = ARRAY, pack_items(p, out + HEADER, value)
    p.depth -= 1
    out = reserve(p.tape, out, 0)
    put_header(p.tape.start + opened, tag, out - p.tape.start - opened - HEADER)
    return out


cdef int refuse_depth(Packer* p) except -1:
    cdef int i
    if len({<size_t>p.parents[i] for i in range(MAX_DEPTH + 1)}) <= MAX_DEPTH:
        raise ValueError(CYCLE)
    raise too_deep()


cdef inline uint8_t* pack_items(Packer* p, uint8_t* out, items) except NULL:
    cdef Py_ssize_t i = 0
    with cython.critical_section(items):
        while i < PySequence_Fast_GET_SIZE(items):
            if i + 2 < PySequence_Fast_GET_SIZE(items):
                fc_prefetch(PySequence_Fast_GET_ITEM(items, i + 2))
            out = pack_item(p, out, PySequence_Fast_GET_ITEM(items, i), 0)
            i += 1
    return out


cdef inline uint8_t* pack_members(Packer* p, uint8_t* out, members, int level) except NULL:
    cdef Py_ssize_t position = 0, left
    cdef PyObject* name
    cdef PyObject* item
    with cython.critical_section(members):
        left = len(<dict>members)
        while left and PyDict_Next(members, &position, &name, &item):
            left -= 1
            if not is_ascii(name):
                key, value = <object>name, <object>item  # strong references, as in pack_item
                out = pack_odd_member(p, out, key, value, level)
            elif level:
                out = pack_outer_member(p, out, ascii_data(name), PyUnicode_GET_LENGTH(name), item, level)
            else:
                out = pack_item(p, pack_ascii(p, out, name), item, 0)
    return out


cdef uint8_t* pack_odd_member(Packer* p, uint8_t* out, name, item, int level) except NULL:
    cdef bytes encoded = member_name(name)
    p.may_repeat |= type(name) is not str
    return pack_outer_member(p, out, encoded, len(encoded), <PyObject*>item, level)


cdef uint8_t* pack_outer_member(
    Packer* p, uint8_t* out, const uint8_t* name, size_t size, PyObject* item, int level
) except NULL:
    if level and find_name(p.dropped, name, size) >= 0:
        return out
    cdef size_t before = out - p.tape.start
    cdef int inner = EXTRA_BODY if level == ROOT and is_extra_body(name, size) else 0
    out = pack_utf8(p, out, name, size)
    if level != ROOT or is_built_in(item):
        return pack_item(p, out, item, inner)
    value = <object>item  # a strong reference, as in pack_item
    return p.tape.start + before if is_absent(value) else pack_value(p, out, value, value, inner)


cdef inline bint is_built_in(PyObject* value) noexcept:
    return not value.ob_type.tp_flags & Py_TPFLAGS_HEAPTYPE


cdef uint8_t* pack_scalar(Packer* p, uint8_t* out, value, int level) except NULL:
    cdef long long integer
    cdef int overflow
    cdef double number
    cdef uint8_t* end
    cdef bytes digits
    if type(value) is int:
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        if 0 <= integer <= MAX_SMALL:
            return put_small(out, integer)
        if overflow:
            digits = integer_digits(value)
            return pack_bytes(p, out, INTEGER, <char*>digits, len(digits) + 1, len(digits))
        end = put_integer(out + HEADER, integer)
        end[0] = 0
        put_header(out, INTEGER, end + 1 - out - HEADER)
        return end + 1
    if type(value) is float:
        number = value
        if not isfinite(number):
            raise ValueError(NOT_FINITE)
        if 0 <= number <= MAX_SMALL and number == <uint32_t>number:
            return put_small(out, <uint32_t>number)
        memcpy(put_header(out, DOUBLE, 8), &number, 8)
        return out + HEADER + 8
    if type(value) is str:
        return pack_string(p, out, <PyObject*>value)
    if value is None or value is True or value is False:
        return put_header(out, NONE if value is None else TRUE_ if value is True else FALSE_, 0)
    return pack_value(p, out, plain(value), value, level)


cdef uint8_t* pack_string(Packer* p, uint8_t* out, PyObject* text) except NULL:
    cdef size_t length = PyUnicode_GET_LENGTH(text), width = PyUnicode_KIND(text)
    cdef Tag tag = UCS4 if width == 4 else UCS2 if width == 2 else LATIN1
    if PyUnicode_IS_ASCII(text):
        tag = UTF8
    return pack_bytes(p, out, tag, PyUnicode_DATA(text), length * width, length)
