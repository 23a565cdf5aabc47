cimport cython
from libc.stdint cimport uint32_t

from .entries cimport EntryMap
from .memo cimport Sighting
from ..json.workspace cimport Workspace


@cython.final
cdef class Prefixes:
    cdef EntryMap entries
    cdef uint32_t* notes

    cdef bytes digest(self, Workspace work, Sighting* seen, str scope, double ttl)
