from libc.stdint cimport uint8_t

from .names cimport Names
from .workspace cimport Buffer


cdef uint8_t* pack(Buffer* tape, uint8_t* out, value, Names* dropped, bint* may_repeat) except NULL
