cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp

from .tape cimport HEADER, Node, size_of

cdef struct Word:
    const uint8_t* data
    size_t size

cdef struct Names:
    Word* words
    int count
    uint64_t first_bytes[32]  # by size: a filter that rules out most names in one load


@cython.final
cdef class NamesOwner:
    cdef list encoded
    cdef Names names


cdef inline int find_name(Names* names, const uint8_t* name, size_t size) noexcept:
    """The index of `name`, or -1."""
    cdef int i
    if size and not names.first_bytes[size & 31] >> (name[0] & 63) & 1:
        return -1
    for i in range(names.count):
        if names.words[i].size == size and same_bytes(names.words[i].data, name, size):
            return i
    return -1


cdef inline int find_node(Names* names, Node name) noexcept:
    return find_name(names, name + HEADER, size_of(name))


cdef inline bint same_node(Node a, Node b) noexcept:
    """For two names, or two strings of one form."""
    return size_of(a) == size_of(b) and same_bytes(a + HEADER, b + HEADER, size_of(a))


cdef inline bint same_bytes(const uint8_t* a, const uint8_t* b, size_t size) noexcept:
    if 4 <= size <= 8:
        return memcmp(a, b, 4) == 0 and memcmp(a + size - 4, b + size - 4, 4) == 0
    if 8 < size <= 16:
        return memcmp(a, b, 8) == 0 and memcmp(a + size - 8, b + size - 8, 8) == 0
    return memcmp(a, b, size) == 0


cdef inline bint is_extra_body(const uint8_t* name, size_t size) noexcept:
    return size == 10 and memcmp(name, b"extra_body", 10) == 0
