"""The patterns of fastcache._patterns, evaluated on a tape."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t
from libc.string cimport strlen

from .names cimport Names, Word, find_node, same_bytes
from .numbers cimport number_of
from .tape cimport (
    ARRAY, FALSE_, HEADER, NONE, OBJECT, TRUE_, Node, after, end_of, is_number, is_string, size_of,
    tag_of, unit_at, unit_size,
)

cdef extern from "Python.h":
    PyObject* PyTuple_GET_ITEM(PyObject* parts, Py_ssize_t index)

cdef enum:  # in the order of fastcache._patterns.Op
    PRESENT, FILLED, FALSE, ZERO, NOT_NEGATIVE, ONE_OF, STARTS, HAS, SOME, ANYWHERE, ANY, ALL, NOT


@cython.final
cdef class Matcher:
    def __cinit__(self, pattern):
        self.op = pattern.op
        self.words = Names(pattern.words)
        self.parts = tuple([Matcher(each) for each in pattern.parts])


cdef inline int part_matches(Matcher m, Py_ssize_t index, Node node, Node overrides) except -1:
    return matches(<Matcher>PyTuple_GET_ITEM(<PyObject*>m.parts, index), node, overrides)


cdef int matches(Matcher m, Node node, Node overrides) except -1:
    """`overrides` is NULL, or an object whose members replace those of `node`."""
    cdef Py_ssize_t i
    cdef Node item
    if m.op == HAS:
        if overrides != NULL and has(m, overrides, NULL):
            return True
        return tag_of(node) == OBJECT and has(m, node, overrides)
    if m.op == ANY or m.op == ALL:
        for i in range(len(m.parts)):
            if part_matches(m, i, node, overrides) == (m.op == ANY):
                return m.op == ANY
        return m.op == ALL
    if m.op == NOT:
        return not part_matches(m, 0, node, overrides)
    if m.op == SOME:
        item = node + HEADER
        while tag_of(node) == ARRAY and item < end_of(node):
            if part_matches(m, 0, item, NULL):
                return True
            item = after(item)
        return False
    if m.op == ANYWHERE:
        return anywhere(m, node)
    if m.op == ONE_OF or m.op == STARTS:
        return is_string(node) and has_word(m.words, node, m.op == ONE_OF)
    if m.op == FILLED:
        if is_number(node):
            return number_of(node) != 0
        return tag_of(node) == TRUE_ or size_of(node) > 0
    if m.op == ZERO:
        return is_number(node) and number_of(node) == 0
    if m.op == NOT_NEGATIVE:
        return is_number(node) and number_of(node) >= 0
    return tag_of(node) == FALSE_ if m.op == FALSE else m.op == PRESENT


cdef inline int has(Matcher m, Node node, Node overrides) except -1:
    cdef Node value, name = node + HEADER, end = end_of(node)
    cdef int index
    while name < end:
        value = end_of(name)
        index = find_node(m.words, name)
        if (
            index >= 0 and tag_of(value) != NONE
            and (overrides == NULL or member(overrides, <char*>m.words.words[index].data) == NULL)
            and part_matches(m, index, value, NULL)
        ):
            return True
        name = after(value)
    return False


cdef int anywhere(Matcher m, Node node) except -1:
    if tag_of(node) < ARRAY:
        return False
    cdef Node name = NULL, value = node + HEADER, end = end_of(node)
    cdef int index
    while value < end:
        if tag_of(node) == OBJECT:
            name, value = value, end_of(value)
            index = find_node(m.words, name)
            if index >= 0 and tag_of(value) != NONE and part_matches(m, index, value, NULL):
                return True
        if tag_of(value) >= ARRAY and anywhere(m, value):
            return True
        value = after(value)
    return False


cdef bint has_word(Names words, Node node, bint whole) noexcept:
    """Whether a string is, or starts with, one of the words, in any case and after any spaces."""
    cdef size_t i, width = unit_size(tag_of(node)), length = size_of(node) >> (width >> 1)
    cdef Node data = node + HEADER
    cdef uint32_t c
    cdef Word word
    while length and unit_at(data, width, 0) == 32:
        data += width
        length -= 1
    for word in words.words[:words.count]:
        if word.size == length or word.size < length and not whole:
            for i in range(word.size):
                c = unit_at(data, width, i)
                if (c + 32 if 65 <= c <= 90 else c) != word.data[i]:
                    break
            else:
                return True
    return False


cdef Node member(Node node, const char* wanted) noexcept:
    """The value of an object's first member of that name, or NULL."""
    if node == NULL or tag_of(node) != OBJECT:
        return NULL
    cdef Node name = node + HEADER, end = end_of(node)
    cdef size_t size = strlen(wanted)
    while name < end:
        if size_of(name) == size and same_bytes(name + HEADER, <Node>wanted, size):
            return end_of(name)
        name = after(end_of(name))
    return NULL
