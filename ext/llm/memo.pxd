cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .keys cimport Loaded
from .lookup cimport Plan
from .entries cimport Entry, EntryMap
from ..json.workspace cimport Workspace

cdef enum:
    SIZE_WORDS = 2048

cdef struct Sighting:
    Loaded loaded
    uint64_t hash  # or 0, if it has not been needed
    double now
    int64_t fence  # a request must not enter the memo after a purge that began meanwhile


@cython.final
cdef class Memo:
    cdef EntryMap entries
    cdef uint32_t sizes[SIZE_WORDS]  # a bit for the size of each request that it has been given
    cdef uint32_t sizes_set

    cdef Plan recall(self, Workspace work, Sighting* seen, int api, str scope, vary, bytes text)
    cdef int remember(
        self, Workspace work, Sighting* seen, vary, bytes text, Plan plan, Entry entry
    ) except -1
