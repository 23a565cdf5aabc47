cimport cython
from libc.stdint cimport int64_t, uint64_t

from .keys cimport Loaded
from .lookup cimport Plan
from .entries cimport Entry, EntryMap
from ..json.workspace cimport Workspace

cdef struct Sighting:
    Loaded loaded
    uint64_t hash
    double now
    int64_t fence  # a request must not enter the memo after a purge that began meanwhile


@cython.final
cdef class Memo:
    cdef EntryMap entries

    cdef Plan recall(self, Workspace work, Sighting* seen, int api, str scope, vary, bytes text)
    cdef int remember(self, Workspace work, Sighting* seen, bytes text, Plan plan, Entry entry) except -1
