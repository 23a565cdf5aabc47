cimport cython
from libc.stdint cimport uint8_t, uint64_t

cdef enum:
    SLACK = 256  # bytes past a buffer's limit that may be read and written without asking

cdef struct Buffer:
    uint8_t* start
    uint8_t* limit


@cython.final
cdef class Workspace:
    cdef Buffer tape, text, stack
    cdef const uint8_t* shown
    cdef size_t shown_size, text_size

    cdef Workspace showing(self, const uint8_t* data, size_t size)
    cdef uint64_t xxh3(self, const uint8_t* data, size_t size) except? 0
    cdef bytes sha256(self, const uint8_t* data, size_t size)


cdef Workspace borrow()
cdef void give_back(Workspace work) noexcept
cdef uint8_t* grow(Buffer* buffer, uint8_t* cursor, size_t size) except NULL


cdef inline uint8_t* reserve(Buffer* buffer, uint8_t* cursor, size_t size) except NULL:
    """Make room at `cursor`. The buffer may move, so use the cursor that is returned."""
    if <Py_ssize_t>size > buffer.limit - cursor:
        return grow(buffer, cursor, size)
    return cursor
