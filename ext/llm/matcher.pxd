cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport strlen

from ..json.names cimport Names, NamesOwner, same_bytes
from ..json.tape cimport HEADER, OBJECT, Node, end_of, size_of, tag_of


cdef struct Rule:
    int op, part_count
    Rule** parts
    Names* words
    uint64_t initials  # of the words, as bits
    void* search  # of a regular expression


@cython.final
cdef class Matcher:
    """Owns a rule. Matching touches no reference count, so threads do not slow each other."""

    cdef Rule rule
    cdef NamesOwner words
    cdef list parts
    cdef object search


cdef Rule* rule_of(pattern) except NULL
cdef int matches(Rule* rule, Node node, Node overrides) except -1


cdef inline Node member(Node node, const char* wanted) noexcept:
    """The value of an object's first member of that name, or NULL."""
    if node == NULL or tag_of(node) != OBJECT:
        return NULL
    cdef Node name = node + HEADER, end = end_of(node)
    cdef size_t size = strlen(wanted)
    while name < end:
        if size_of(name) == size and same_bytes(name + HEADER, <Node>wanted, size):
            return end_of(name)
        name = end_of(end_of(name))
    return NULL
