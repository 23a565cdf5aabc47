"""A small fixed set of member names, searched without making Python objects."""

cimport cython
from libc.stdlib cimport calloc, free


@cython.final
cdef class Names:
    def __cinit__(self, names):
        cdef bytes name
        self.encoded = [text.encode() for text in names]
        self.words = <Word*>calloc(len(self.encoded) + 1, sizeof(Word))
        if self.words == NULL:
            raise MemoryError
        for name in self.encoded:
            self.words[self.count] = Word(name, len(name))
            self.first_bytes[len(name) & 31] |= 1ULL << (self.words[self.count].data[0] & 63)
            self.count += 1

    def __dealloc__(self):
        free(self.words)
