"""Scratch memory for one call, and the library hashes over it.

A workspace has one user from `borrow` to `give_back`, even while hashlib releases the GIL or a
Mapping's own code calls the cache again.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free, realloc

from ..sync cimport FC_STRIPES, fc_stripe, fc_swap
from .tape cimport MAX_SIZE

import hashlib
import secrets

import xxhash

from fastcache._base.errors import too_large

cdef extern from "Python.h":
    # Calls with borrowed references, so that threads do not contend for reference counts.
    object PyObject_Vectorcall(PyObject* function, PyObject** args, size_t count, PyObject* names)

cdef enum:
    KEPT_BYTES = 1024 * 1024  # a larger buffer is freed after use
    SPACING = 16  # pointers between two threads' slots

cdef object new_sha256 = hashlib.sha256
cdef object xxh3_digest = xxhash.xxh3_64_intdigest
cdef object seed = secrets.randbits(60)
cdef void* idle[FC_STRIPES * SPACING]


@cython.final
cdef class Workspace:
    def __cinit__(self):
        grow(&self.tape, NULL, 4096)
        grow(&self.text, NULL, 4096)
        grow(&self.stack, NULL, 1024)

    def __dealloc__(self):
        free(self.tape.start)
        free(self.text.start)
        free(self.stack.start)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.shown, self.shown_size, 1, flags)

    cdef Workspace showing(self, const uint8_t* data, size_t size):
        """Itself, as a buffer of those bytes."""
        self.shown, self.shown_size = data, size
        return self

    cdef uint64_t xxh3(self, const uint8_t* data, size_t size) except? 0:
        cdef PyObject* args[2]
        args[0], args[1] = <PyObject*>self, <PyObject*>seed
        self.shown, self.shown_size = data, size
        digest = PyObject_Vectorcall(<PyObject*>xxh3_digest, args, 2, NULL)
        return PyLong_AsUnsignedLongLongMask(digest)

    cdef bytes sha256(self, const uint8_t* data, size_t size):
        cdef PyObject* arg = <PyObject*>self
        self.shown, self.shown_size = data, size
        return PyObject_Vectorcall(<PyObject*>new_sha256, &arg, 1, NULL).digest()


cdef uint8_t* grow(Buffer* buffer, uint8_t* cursor, size_t size) except NULL:
    cdef size_t used = cursor - buffer.start
    if used + size > MAX_SIZE:
        raise too_large()
    cdef size_t capacity = min(used + size + used // 2, <size_t>MAX_SIZE)
    cdef uint8_t* start = <uint8_t*>realloc(buffer.start, capacity + SLACK)
    if start == NULL:
        raise MemoryError
    buffer.start, buffer.limit = start, start + capacity
    return start + used


cdef Workspace borrow():
    cdef PyObject* kept = <PyObject*>fc_swap(&idle[fc_stripe() * SPACING], NULL)
    if kept == NULL:
        return Workspace.__new__(Workspace)
    work = <Workspace>kept
    Py_XDECREF(kept)
    return work


cdef void give_back(Workspace work) noexcept:
    if max(
        work.tape.limit - work.tape.start,
        work.text.limit - work.text.start,
        work.stack.limit - work.stack.start,
    ) <= KEPT_BYTES:
        Py_INCREF(work)
        Py_XDECREF(<PyObject*>fc_swap(&idle[fc_stripe() * SPACING], <void*>work))
