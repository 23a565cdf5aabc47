"""A small fixed set of member names, searched without touching Python objects."""

cimport cython
from libc.stdlib cimport calloc, free


@cython.final
cdef class NamesOwner:
    def __cinit__(self, texts):
        cdef Names* names = &self.names
        cdef bytes name
        self.encoded = [text.encode() for text in texts]
        names.words = <Word*>calloc(len(self.encoded) + 1, sizeof(Word))
        if names.words == NULL:
            raise MemoryError
        for name in self.encoded:
            names.words[names.count] = Word(name, len(name))
            names.first_bytes[len(name) & 31] |= 1ULL << (names.words[names.count].data[0] & 63)
            names.count += 1

    def __dealloc__(self):
        free(self.names.words)
