cimport cython

from .names cimport Names
from .tape cimport Node


@cython.final
cdef class Matcher:
    cdef int op
    cdef Names words
    cdef tuple parts


cdef int matches(Matcher matcher, Node node, Node overrides) except -1
cdef Node member(Node node, const char* name) noexcept
