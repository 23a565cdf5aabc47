from .tape cimport Node
from .workspace cimport Workspace


cdef bint is_blank(Node string) noexcept
cdef bytes utf8_of(Workspace work, Node string)
cdef int parses(Node string) except -1
