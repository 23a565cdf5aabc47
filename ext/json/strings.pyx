"""Tests on what a string on a tape says, whichever of its five forms it is in."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport Py_UNICODE_ISSPACE
from libc.stdint cimport uint8_t, uint32_t

from .parser cimport read
from .tape cimport HEADER, QUOTED, UTF8, Node, Tag, end_of, size_of, tag_of, unit_at, unit_size
from .workspace cimport Workspace, borrow, give_back, reserve
from .serializer cimport string_of


cdef inline Node unescape(Node at, uint32_t* c) noexcept:
    """Read one of canonical JSON's escapes, which all stand for ASCII. Return its end."""
    if at[1] == b"u":
        c[0] = (at[4] - 48) * 16 + (at[5] - 48 if at[5] <= 57 else at[5] - 87)
        return at + 6
    c[0] = (
        8 if at[1] == b"b" else 9 if at[1] == b"t" else 10 if at[1] == b"n"
        else 12 if at[1] == b"f" else 13 if at[1] == b"r" else at[1]
    )
    return at + 2


cdef bint is_blank(Node string) noexcept:
    cdef Tag tag = tag_of(string)
    cdef Node at = string + HEADER, end = end_of(string)
    cdef uint32_t c = 32
    while at < end and Py_UNICODE_ISSPACE(<Py_UCS4>c):
        c = unit_at(at, unit_size(tag), 0)
        if tag == QUOTED and c == b"\\":
            at = unescape(at, &c)
        elif tag > UTF8 or c < 0x80:
            at += unit_size(tag)
        elif c < 0xE0:
            c, at = (c & 31) << 6 | at[1] & 63, at + 2
        elif c < 0xF0:
            c, at = (c & 15) << 12 | (at[1] & 63) << 6 | at[2] & 63, at + 3
        else:
            return False
    return Py_UNICODE_ISSPACE(<Py_UCS4>c)


cdef int parses(Node string) except -1:
    """Whether the string is JSON text."""
    cdef Workspace work = borrow()
    try:
        read(&work.tape, work.tape.start, utf8_of(work, string))
        return True
    except ValueError:
        return False
    finally:
        give_back(work)


cdef bytes utf8_of(Workspace work, Node string):
    if tag_of(string) != QUOTED:
        return string_of(string).encode()
    cdef Node at = string + HEADER, end = end_of(string)
    cdef uint8_t* out = reserve(&work.text, work.text.start, size_of(string))
    cdef uint32_t c
    while at < end:
        c = at[0]
        at = unescape(at, &c) if c == b"\\" else at + 1
        out[0] = c
        out += 1
    return PyBytes_FromStringAndSize(<char*>work.text.start, out - work.text.start)
