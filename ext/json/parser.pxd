from libc.stdint cimport uint8_t

from .workspace cimport Buffer


cdef bytes as_bytes(text)
cdef uint8_t* read(Buffer* tape, uint8_t* out, bytes text) except NULL
cdef uint8_t* skim(Buffer* tape, bytes text) except NULL
cdef uint8_t* read_padded(Buffer* tape, uint8_t* out, uint8_t* text, size_t size) except NULL


cdef inline bint is_text(value) noexcept:
    return not isinstance(value, dict) and isinstance(value, (bytes, str, bytearray, memoryview))
