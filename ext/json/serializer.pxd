from libc.stdint cimport uint8_t

from .names cimport Names
from .tape cimport Node
from .workspace cimport Buffer, Workspace

cdef enum:
    KEEP_PROPERTIES = 1  # an object under "properties" keeps its written order
    CHECK_NAMES = 2  # names may repeat, even there
    AS_WRITTEN = 4  # every object keeps its order, and every number its digits


cdef uint8_t* write(Workspace work, uint8_t* out, Node node, int flags, Names* stripped) except NULL
cdef int check_names(Buffer* stack, Node node) except -1
cdef str string_of(Node node)
