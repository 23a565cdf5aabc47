# References that are gathered under a lock and released after it, since that may run finalisers.

from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from .shard cimport Item

cdef struct Trash:
    PyObject** references
    size_t count, capacity
    PyObject* first[16]


cdef inline void open_trash(Trash* trash) noexcept:
    trash.references, trash.count, trash.capacity = trash.first, 0, 16


cdef inline int make_room(Trash* trash, size_t items) noexcept:
    cdef size_t capacity = 2 * (trash.count + items)
    cdef bint inline = trash.references == trash.first
    if trash.count + 2 * items <= trash.capacity:
        return True
    grown = <PyObject**>realloc(NULL if inline else trash.references, capacity * sizeof(PyObject*))
    if grown == NULL:
        return False
    if inline:
        memcpy(grown, trash.first, sizeof(trash.first))
    trash.references, trash.capacity = grown, capacity
    return True


cdef inline void throw_away(Trash* trash, Item* item) noexcept:
    trash.references[trash.count] = item.key
    trash.references[trash.count + 1] = item.value
    trash.count += 2


cdef inline void empty_trash(Trash* trash) noexcept:
    cdef size_t i
    for i in range(trash.count):
        Py_XDECREF(trash.references[i])
    if trash.references != trash.first:
        free(trash.references)
