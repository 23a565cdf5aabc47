from libc.stdint cimport uint8_t

from .names cimport Names
from .tape cimport Node
from .workspace cimport Workspace

cdef enum:
    KEEP_PROPERTIES = 1  # an object under "properties" keeps its written order
    CHECK_NAMES = 2  # names may repeat, even there


cdef uint8_t* write(Workspace work, uint8_t* out, Node node, int flags, Names* stripped) except NULL
cdef str string_of(Node node)
