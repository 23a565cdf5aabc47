from .tape cimport Node


cdef bint is_blank(Node string) noexcept
cdef int parses(Node string) except -1
